"""The `corridor` built-in: cars, buses and pedestrians on an arterial and its side streets."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from xml.etree.ElementTree import Element

from rightofway.scenario.builders.arterial import Arterial
from rightofway.scenario.builders.layout import ARMS, get_exit_arm
from rightofway.scenario.builders.options import Corridor
from rightofway.scenario.sumo_files import (
    ADDITIONAL_FILE,
    MIN_RATE_PER_H,
    ROUTES_FILE,
    create_car_flow,
    create_element,
    format_poisson_period,
    write_xml,
)

Route = tuple[str, list[str], float]  # name, edges and flow in veh/h

DIRECTION_BY_ARM = {"W": "eastbound", "E": "westbound"}  # by the arm that traffic comes from
LOCAL_TRIP_BLOCKS = 2  # blocks travelled by a car that turns onto the arterial
DWELL_S = 20
WALK_DISTANCE_M = 30  # along the sidewalk, before and after the crossing


def write_corridor(options: Corridor, directory: Path) -> None:
    arterial = Arterial(options.signals, options.spacing_m)
    arterial.build_layout().write_network(directory)
    demand = [*_iter_car_flows(options, arterial), *_iter_pedestrian_flows(options, arterial)]
    if options.bus_headway_s:
        stops = {arm: _create_bus_stops(arterial, arm) for arm in DIRECTION_BY_ARM}
        write_xml(directory / ADDITIONAL_FILE, "additional", [*stops["W"], *stops["E"]])
        demand.append(create_element("vType", id="bus", vClass="bus"))
        demand += [_create_bus_flow(options, arterial, arm, stops[arm]) for arm in DIRECTION_BY_ARM]
    if options.emergency_headway_s:
        demand += _iter_emergency_flows(options, arterial)
    write_xml(directory / ROUTES_FILE, "routes", demand)


def _iter_car_flows(options: Corridor, arterial: Arterial) -> Iterator[Element]:
    routes = [
        route for arm in DIRECTION_BY_ARM for route in _iter_arterial_routes(options, arterial, arm)
    ]
    for signal, arm in product(range(options.signals), "NS"):
        edges = [
            *arterial.get_approach_edges(signal, arm),
            arterial.get_exit_edge(signal, get_exit_arm(arm, "T")),
        ]
        routes.append(
            (f"{arterial.get_signal_id(signal)}{arm}.across", edges, options.side_street_veh_h)
        )
    for name, edges, veh_h in routes:
        if veh_h >= MIN_RATE_PER_H:
            yield create_car_flow(
                name, edges, begin=0, end=options.seconds, period=format_poisson_period(veh_h)
            )


def _iter_arterial_routes(options: Corridor, arterial: Arterial, arm: str) -> Iterator[Route]:
    """Yield one direction's routes. Entering and exiting flows balance on every block."""
    signals = arterial.list_signals_from(arm)
    turning_veh_h = options.arterial_veh_h * options.turn_share
    through_veh_h = options.arterial_veh_h - LOCAL_TRIP_BLOCKS * turning_veh_h
    yield DIRECTION_BY_ARM[arm], arterial.get_through_route(arm), through_veh_h
    # Local trips that would start or end outside the corridor use its boundary edges.
    for entry_index in range(-LOCAL_TRIP_BLOCKS, len(signals)):
        exit_index = entry_index + LOCAL_TRIP_BLOCKS
        passed_signals = signals[max(entry_index + 1, 0) : exit_index + 1]
        arterial_edges = [
            edge for signal in passed_signals for edge in arterial.get_approach_edges(signal, arm)
        ]
        starts = (
            [arterial.get_approach_edges(signals[entry_index], side) for side in "NS"]
            if entry_index >= 0
            else [[]]
        )
        if exit_index < len(signals):
            ends = [arterial.get_exit_edge(signals[exit_index], side) for side in "NS"]
        else:
            ends = [arterial.get_exit_edge(signals[-1], get_exit_arm(arm, "T"))]
        trips = [[*start, *arterial_edges, end] for start, end in product(starts, ends)]
        for index, edges in enumerate(trips):
            name = f"{DIRECTION_BY_ARM[arm]}.local{exit_index}{'abcd'[index]}"
            yield name, edges, turning_veh_h / len(trips)


def _iter_pedestrian_flows(options: Corridor, arterial: Arterial) -> Iterator[Element]:
    """Yield flows across each arm of each signal, equal in both directions."""
    flow_per_h = options.pedestrians_h / (2 * len(ARMS))
    if flow_per_h < MIN_RATE_PER_H:
        return
    for signal, arm in product(range(options.signals), ARMS):
        sides = [
            (arterial.get_approach_edges(signal, arm)[-1], -WALK_DISTANCE_M),
            (arterial.get_exit_edge(signal, arm), WALK_DISTANCE_M),
        ]
        for suffix, ((start, start_m), (end, end_m)) in zip(
            "ab", (sides, sides[::-1]), strict=True
        ):
            yield create_element(
                "personFlow",
                create_element("walk", from_=start, to=end, arrivalPos=end_m),
                id=f"{arterial.get_signal_id(signal)}{arm}.walk_{suffix}",
                begin=0,
                end=options.seconds,
                period=format_poisson_period(flow_per_h),
                departPos=start_m,
            )


def _create_bus_stops(arterial: Arterial, arm: str) -> list[Element]:
    """Create a far-side stop at each signal, with space for cars to queue behind the bus."""
    return [
        create_element(
            "busStop",
            id=f"{arterial.get_signal_id(signal)}.{DIRECTION_BY_ARM[arm]}",
            lane=f"{arterial.get_exit_edge(signal, get_exit_arm(arm, 'T'))}_1",
            startPos=45,
            endPos=65,
        )
        for signal in arterial.list_signals_from(arm)
    ]


def _create_bus_flow(
    options: Corridor, arterial: Arterial, arm: str, stops: list[Element]
) -> Element:
    return create_element(
        "flow",
        create_element("route", edges=arterial.get_through_route(arm)),
        *(create_element("stop", busStop=stop.attrib["id"], duration=DWELL_S) for stop in stops),
        id=f"bus.{DIRECTION_BY_ARM[arm]}",
        type="bus",
        begin=0,
        end=options.seconds,
        period=options.bus_headway_s,
        departSpeed="max",
        personNumber=options.bus_passengers,
    )


def _iter_emergency_flows(options: Corridor, arterial: Arterial) -> Iterator[Element]:
    """Yield flows without a bluelight device, which therefore queue and obey signals."""
    yield create_element("vType", id="emergency", vClass="emergency")
    headway_s = options.emergency_headway_s
    for index, arm in enumerate(DIRECTION_BY_ARM):
        begin_s = headway_s // 2 + index * headway_s  # at time 0 the network is still empty
        if begin_s < options.seconds:
            timing = {"begin": begin_s, "end": options.seconds, "period": 2 * headway_s}
            name = f"emergency.{DIRECTION_BY_ARM[arm]}"
            yield create_car_flow(name, arterial.get_through_route(arm), type="emergency", **timing)
