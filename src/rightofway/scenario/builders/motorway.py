"""The `motorway` built-in: one carriageway with metered on-ramps, through a peak hour."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from rightofway.scenario.builders.layout import NetworkLayout, Phase
from rightofway.scenario.builders.road_options import Motorway
from rightofway.scenario.sumo_files import (
    MIN_RATE_PER_H,
    ROUTES_FILE,
    create_element,
    write_xml,
)

_FIRST_MERGE_M, _MERGE_LENGTH_M, _FINAL_SEGMENT_M = 1200, 250, 500
_SPEED_M_S, _MAIN_Y, _LANE_WIDTH_M = 30.56, 70, 3.2
_PERIOD_S = 300
# (time_s, mainline share of the peak flow, ramp share of the peak flow)
_PROFILE = (0, 0.7, 0.5), (600, 1, 1), (2400, 1, 1), (3000, 0.6, 0.4), (3600, 0.6, 0.4)
# SUMO's default car has no capacity drop, without which metering has no benefit.
_CAR_ATTRIBUTES = {
    "accel": 1.2,
    "decel": 7,
    "sigma": 0.5,
    "speedDev": 0.05,
    "lcAssertive": 3,
    "lcKeepRight": 0,
    "startupDelay": 2,
}


def write_motorway(options: Motorway, directory: Path) -> dict[str, object]:
    _build_layout(options).write_network(directory)
    traffic = sorted(
        _iter_traffic(options),
        key=lambda element: float(element.get("begin") or element.attrib["depart"]),
    )
    car = create_element("vType", id="car", tau=options.headway_s, **_CAR_ATTRIBUTES)
    write_xml(directory / ROUTES_FILE, "routes", [car, *_iter_routes(options), *traffic])
    return {"extrapolate-departpos": "true", "collision.mingap-factor": 0}


def _build_layout(options: Motorway) -> NetworkLayout:
    layout = NetworkLayout()
    lanes = options.lanes
    mainline_attributes = {"speed": _SPEED_M_S, "priority": 3}
    kerb_y = _MAIN_Y - _LANE_WIDTH_M * lanes
    layout.add_node("s", 0, _MAIN_Y)
    previous_node = "s"
    for ramp in range(options.ramps):
        x = _FIRST_MERGE_M + ramp * options.spacing_m
        origin_node, meter_node = f"o{ramp}", f"t{ramp}"
        merge_start, merge_end = f"a{ramp}", f"b{ramp}"
        mainline_edge, merge_edge = f"m{ramp}", f"x{ramp}"
        storage_edge, acceleration_edge = f"r{ramp}", f"q{ramp}"
        nose = [
            f"{x + dx},{y:g}"
            for dx, y in ((-2, _MAIN_Y), (2, _MAIN_Y), (2, kerb_y - 3.4), (-2, kerb_y - 3.4))
        ]
        layout.add_node(merge_start, x, _MAIN_Y, shape=nose)
        layout.add_node(merge_end, x + _MERGE_LENGTH_M, _MAIN_Y)
        layout.add_node(origin_node, x - 620, kerb_y - 60.4)
        layout.add_node(meter_node, x - 150, kerb_y - 15.4, "traffic_light")
        if ramp and options.exit_share:
            previous_node = _add_off_ramp(layout, options, ramp, previous_node)
            mainline_edge = f"{mainline_edge}.on"
        layout.add_edge(mainline_edge, previous_node, merge_start, lanes, **mainline_attributes)
        no_exit_lane = create_element("lane", index=1, changeRight="emergency")
        layout.add_edge(
            merge_edge,
            merge_start,
            merge_end,
            lanes + 1,
            create_element("lane", index=0, acceleration=1),
            no_exit_lane,
            **mainline_attributes,
        )
        layout.add_edge(storage_edge, origin_node, meter_node, 1, speed=16.7, priority=1)
        bend = [f"{x - 150},{kerb_y - 15.4:g}", f"{x - 30},{kerb_y - 0.9:g}", f"{x},{kerb_y:g}"]
        layout.add_edge(
            acceleration_edge, meter_node, merge_start, 1, speed=25, priority=1, shape=bend
        )
        layout.add_program(
            meter_node,
            [layout.add_connection(storage_edge, 0, acceleration_edge, 0)],
            ["on"],
            [Phase(3600, {"on": "G"})],
        )
        layout.add_connection(acceleration_edge, 0, merge_edge, 0)
        for lane in range(lanes):
            layout.add_connection(mainline_edge, lane, merge_edge, lane + 1)
            layout.add_connection(merge_edge, lane + 1, f"m{ramp + 1}", lane)
        previous_node = merge_end
    layout.add_node("e", x + _MERGE_LENGTH_M + _FINAL_SEGMENT_M, _MAIN_Y)
    layout.add_edge(f"m{options.ramps}", previous_node, "e", lanes, **mainline_attributes)
    return layout


def _add_off_ramp(layout: NetworkLayout, options: Motorway, ramp: int, start: str) -> str:
    """Add an off-ramp from the kerb lane, 150 m before the next merge. Return its node."""
    x, node, end = _FIRST_MERGE_M + ramp * options.spacing_m - 150, f"d{ramp}", f"f{ramp}"
    layout.add_node(node, x, _MAIN_Y)
    layout.add_node(end, x + 140, _MAIN_Y - 60)
    layout.add_edge(f"m{ramp}", start, node, options.lanes, speed=_SPEED_M_S, priority=3)
    layout.add_edge(f"off{ramp}", node, end, 1, speed=25, priority=1)
    layout.add_connection(f"m{ramp}", 0, f"off{ramp}", 0)
    for lane in range(options.lanes):
        layout.add_connection(f"m{ramp}", lane, f"m{ramp}.on", lane)
    return node


def _iter_routes(options: Motorway) -> Iterator[Element]:
    share = options.exit_share
    origins = {"main": (["m0"], 0)} | {
        f"ramp{index}": ([f"r{index}", f"q{index}"], index) for index in range(options.ramps)
    }
    for name, (edges, first) in origins.items():
        routes, remaining_share = [], 1.0
        for ramp in range(first + 1, options.ramps + 1):
            edges = [*edges, f"x{ramp - 1}", f"m{ramp}"]
            if share and ramp < options.ramps:
                exit_attributes = {
                    "edges": [*edges, f"off{ramp}"],
                    "probability": remaining_share * share,
                }
                routes.append(create_element("route", id=f"{name}.off{ramp}", **exit_attributes))
                edges, remaining_share = [*edges, f"m{ramp}.on"], remaining_share * (1 - share)
        if routes:
            routes.append(
                create_element(
                    "route", id=f"{name}.through", edges=edges, probability=remaining_share
                )
            )
        yield (
            create_element("routeDistribution", *routes, id=name)
            if routes
            else create_element("route", id=name, edges=edges)
        )


def _iter_traffic(options: Motorway) -> Iterator[Element]:
    departure = {"type": "car", "departLane": "free", "departSpeed": "avg"}
    for begin_s in range(0, _PROFILE[-1][0], _PERIOD_S):
        main, ramps = _interpolate_profile(begin_s + _PERIOD_S / 2)
        flows = {"main": main * options.mainline_veh_h}
        flows |= {f"ramp{ramp}": ramps * options.ramp_veh_h for ramp in range(options.ramps)}
        span = {"begin": begin_s, "end": begin_s + _PERIOD_S}
        for name, veh_h in flows.items():
            if veh_h >= 1e3 * MIN_RATE_PER_H:
                period = f"exp({veh_h / 3600:.4f})"
                yield create_element(
                    "flow", id=f"{name}_{begin_s}", route=name, period=period, **span, **departure
                )
    if options.incident_s is not None:
        edge = f"m{options.ramps - 1}"
        stop = create_element(
            "stop", lane=f"{edge}_0", endPos=300, duration=options.incident_lasts_s
        )
        yield create_element(
            "vehicle",
            create_element("route", edges=edge),
            stop,
            id="incident",
            depart=options.incident_s,
            **departure | {"departLane": 0},
        )


def _interpolate_profile(time_s: float) -> tuple[float, float]:
    next_index = next(index for index, point in enumerate(_PROFILE) if point[0] > time_s)
    (first_s, *first), (last_s, *last) = _PROFILE[next_index - 1 : next_index + 1]
    fraction = (time_s - first_s) / (last_s - first_s)
    return first[0] + fraction * (last[0] - first[0]), first[1] + fraction * (last[1] - first[1])
