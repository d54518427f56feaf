"""The `highway` and `ring` built-ins: one-way loops on which all vehicles depart at time 0."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rightofway.scenario.builders.layout import NetworkLayout
from rightofway.scenario.builders.road_options import RING_JAM_SPACING_M, Highway, Ring
from rightofway.scenario.sumo_files import (
    ADDITIONAL_FILE,
    ROUTES_FILE,
    create_element,
    create_settings_element,
    write_xml,
)

_SPEED_LIMIT_M_S, _MAX_SPEED_M_S = 30.0, 45.0
_MAX_EDGE_LENGTH_M, _MIN_EDGE_COUNT, _SEGMENTS_PER_EDGE = 250.0, 4, 12
_FIRST_POSITION_M = 10.0
_FREE_FLOW_SPACING_M = 33.0  # at a smaller spacing, the departure speed is reduced
_RING_WARM_UP_S, _INITIAL_GAP_M = 300, 20.0


def write_highway(options: Highway, directory: Path) -> None:
    braking = {"decel": options.decel_m_s2} if options.decel_m_s2 != Highway.decel_m_s2 else {}
    driver = {"sigma": 0.8, "accel": options.accel_m_s2, "speedDev": options.speed_spread}
    types = [
        create_element("vType", id="car", **driver, **braking),
        create_element("vType", id="lorry", vClass="truck", sigma=0.8, maxSpeed=22),
    ]
    spacing_m = options.length_m * options.lanes / options.vehicles
    departure = (
        {}
        if spacing_m >= _FREE_FLOW_SPACING_M
        else {"departSpeed": round(max(spacing_m - 10, 0) / 2, 1)}
    )

    def get_attributes(index: int) -> dict[str, Any]:
        truck_counts = (
            math.ceil(count * options.lorry_share - 1e-9) for count in (index, index + 1)
        )
        type_id = "lorry" if len(set(truck_counts)) > 1 else "car"
        return {"type": type_id, "departLane": index % options.lanes} | departure

    _write_loop(options, options.lanes, types, get_attributes, directory)
    if options.learning_share != 1:
        write_xml(
            directory / ADDITIONAL_FILE,
            "additional",
            [create_settings_element(share=options.learning_share)],
        )


def write_ring(options: Ring, directory: Path) -> dict[str, object]:
    car = create_element(
        "vType", id="car", carFollowModel="IDM", accel=1, decel=1.5, tau=1, minGap=2
    )
    # SUMO's IDM is deterministic, so an uneven initial spacing triggers the waves.
    free_length_m = options.length_m - options.vehicles * RING_JAM_SPACING_M
    spread = 1 - min(_INITIAL_GAP_M, free_length_m) / options.length_m
    _write_loop(options, 1, [car], lambda _: {"type": "car", "departSpeed": 0}, directory, spread)
    settings = create_settings_element(
        share=options.learners / options.vehicles, warm_up_s=_RING_WARM_UP_S
    )
    write_xml(directory / ADDITIONAL_FILE, "additional", [settings])
    return {"step-length": 0.1}


def _write_loop(
    options: Highway | Ring,
    lane_count: int,
    types: list[Any],
    get_attributes: Callable[[int], dict[str, Any]],
    directory: Path,
    spread: float = 1.0,
) -> None:
    """Write the loop, with vehicles evenly spaced over the fraction `spread` of its length."""
    length_m = options.length_m
    edge_count = max(math.ceil(length_m / _MAX_EDGE_LENGTH_M), _MIN_EDGE_COUNT)
    _build_layout(length_m, edge_count, lane_count).write_network(directory, "--no-internal-links")
    route_edge_count = math.ceil(options.seconds * _MAX_SPEED_M_S * edge_count / length_m)
    laps = (
        {"repeat": -(-route_edge_count // edge_count) - 1} if route_edge_count > edge_count else {}
    )
    routes = [
        create_element(
            "route",
            id=f"from{first_edge}",
            edges=[
                f"e{(first_edge + offset) % edge_count}"
                for offset in range(min(edge_count, route_edge_count + 1))
            ],
            **laps,
        )
        for first_edge in range(edge_count)
    ]
    vehicles = []
    for index in range(options.vehicles):
        distance_m = (_FIRST_POSITION_M + index * spread * length_m / options.vehicles) % length_m
        edge, position_m = divmod(distance_m, length_m / edge_count)
        departure = {"route": f"from{int(edge) % edge_count}", "departPos": f"{position_m:.1f}"}
        vehicles.append(
            create_element(
                "vehicle",
                id=f"v{index}",
                depart=0,
                insertionChecks="none",
                **departure,
                **get_attributes(index),
            )
        )
    write_xml(directory / ROUTES_FILE, "routes", [*types, *routes, *vehicles])


def _build_layout(length_m: float, edge_count: int, lane_count: int) -> NetworkLayout:
    layout, radius_m = NetworkLayout(), length_m / math.tau

    def compute_point(edge_position: float) -> tuple[float, float]:
        angle = edge_position / edge_count * math.tau
        return round(radius_m * math.cos(angle), 2), round(radius_m * math.sin(angle), 2)

    for edge in range(edge_count):
        layout.add_node(f"n{edge}", *compute_point(edge))
        shape = [
            "{},{}".format(*compute_point(edge + segment / _SEGMENTS_PER_EDGE))
            for segment in range(_SEGMENTS_PER_EDGE + 1)
        ]
        attributes = {"speed": _SPEED_LIMIT_M_S, "length": length_m / edge_count, "shape": shape}
        layout.add_edge(
            f"e{edge}", f"n{edge}", f"n{(edge + 1) % edge_count}", lane_count, **attributes
        )
    return layout
