"""Lays out the detectors that SUMO builds for a program, and assigns them to its phases."""

from collections import defaultdict
from typing import Any, NamedTuple

from rightofway.engine.twin.signal_programs.approaches import (
    UNMOTORISED_MASK,
    Approaches,
    get_class_mask,
)
from rightofway.engine.twin.signal_programs.branches import find_branch_targets
from rightofway.scenario.network import CROSSING
from rightofway.scenario.signal_programs.program import NO_DETECTOR, Phase, Program

_CAR_SPACING_M, _BICYCLE_SPACING_M, _BICYCLE_SPEED_M_S = 7.5, 2.1, 20 / 3.6
_VULNERABLE_MASK = UNMOTORISED_MASK | get_class_mask("wheelchair", "scooter")


class DetectorLayout(NamedTuple):
    """`served` and `unserved` list, for each phase, indices into the `DETECTOR` `rows`."""

    rows: list[dict[str, Any]]
    served: dict[int, list[int]]
    unserved: dict[int, list[int]]


def create_empty_layout() -> DetectorLayout:
    return DetectorLayout([], defaultdict(list), defaultdict(list))


def build_nema_layout(
    approaches: Approaches, program: Program, states: list[str]
) -> DetectorLayout:
    """Stop-line zones. A zone calls each phase that protects a link of its lane."""
    layout = create_empty_layout()
    parameters = dict(program.parameters)
    network = approaches.network
    for lane, links in approaches.get_vehicle_lanes(program.signal).items():
        is_left_only = bytes(network.links["turn"][network.get_links_from(lane)]) == b"l"
        key = "detector-length-leftTurnLane" if is_left_only else "detector-length"
        zone = _add_zone(layout, approaches, lane, float(parameters.get(key, 20)))
        for index, state in enumerate(states):
            if any(state[head] == "G" for head in network.links["head"][links]):
                layout.served[index] += zone
    return layout


def build_delay_based_layout(approaches: Approaches, program: Program) -> DetectorLayout:
    layout, range_m = create_empty_layout(), dict(program.parameters).get("detectorRange", 100)
    for lane, links in approaches.get_vehicle_lanes(program.signal).items():
        zone = _add_zone(layout, approaches, lane, float(range_m))
        for index, phase in enumerate(program.phases):
            greens = [phase.state[head] in "Gg" for head in approaches.network.links["head"][links]]
            layout.served[index] += zone if any(greens) else []
            layout.unserved[index] += [] if all(greens) else zone
    return layout


def build_actuated_layout(approaches: Approaches, program: Program) -> DetectorLayout:
    """Induction loops for the phases that vary or that a branch leads to, and push buttons."""
    network = approaches.network
    layout = create_empty_layout()
    parameters = dict(program.parameters)
    targets = find_branch_targets(program)
    phases = {
        index: phase
        for index, phase in enumerate(program.phases)
        if phase.min_s != phase.max_s or index in targets
    }
    links_by_lane, loops = approaches.get_vehicle_lanes(program.signal), {}
    for lane, links in links_by_lane.items():
        min_greens_s = [
            phase.min_s if phase.min_s != phase.max_s else 0.0
            for phase in phases.values()
            if any(phase.state[head] in "Gg" for head in network.links["head"][links])
        ]
        if min_greens_s and parameters.get(network.lane_ids[lane]) != NO_DETECTOR:
            loops[lane] = len(layout.rows)
            layout.rows.append(_create_loop(approaches, parameters, lane, min(min_greens_s)))
    for index, phase in phases.items():
        free_links = _find_free_links(approaches, program, phase, links_by_lane)
        for lane, loop in loops.items():
            links = links_by_lane[lane]
            if layout.rows[loop]["jam_threshold_s"] > 0:
                is_usable = any(phase.state[head] in "Gg" for head in network.links["head"][links])
            else:  # a vehicle held at this stop line or the next would extend the green
                lane_links = network.links[links]
                next_lanes = lane_links["to_lane"][lane_links["turn"] != ord("t")].tolist()
                is_usable = free_links.issuperset(links) and all(
                    free_links.issuperset(links_by_lane[next_lane])
                    for next_lane in next_lanes
                    if next_lane in loops
                )
            layout.served[index] += [loop] if is_usable else []
    for link in network.links[approaches.get_links(program.signal)] if targets else ():
        if network.lanes["kind"][link["to_lane"]] == CROSSING:
            for index, phase in phases.items():
                layout.served[index] += [len(layout.rows)] * (phase.state[link["head"]] == "G")
            layout.rows.append({"lane": link["to_lane"], "is_push_button": True})
    return layout


def _add_zone(
    layout: DetectorLayout, approaches: Approaches, approach_lane: int, length_m: float
) -> list[int]:
    """Add the rows that cover `length_m` before the stop line, and return their indices."""
    first, lengths_m = len(layout.rows), approaches.network.lanes["length_m"]
    length_m = length_m if length_m > 0 else lengths_m[approach_lane]
    layout.rows.extend(
        {
            "lane": lane,
            "approach_lane": approach_lane,
            "start_m": max(stop_line_m - length_m, 0.0),
            "end_m": lengths_m[lane],
            "stop_line_m": stop_line_m,
        }
        for lane, stop_line_m in approaches.iter_upstream(approach_lane, length_m, False)
    )
    return list(range(first, len(layout.rows)))


def _create_loop(
    approaches: Approaches, parameters: dict[str, str], approach_lane: int, min_green_s: float
) -> dict[str, Any]:
    """The setback is `detector-gap` at the speed limit, or the queue that `min_green_s` clears."""
    network = approaches.network

    def get_lane_parameter(key: str, default: float) -> float:
        lane_key = f"{key}:{network.lane_ids[approach_lane]}"
        return float(parameters.get(lane_key, parameters.get(key, default)))

    speed_m_s, spacing_m = network.lanes["speed_m_s"][approach_lane], _CAR_SPACING_M
    if not approaches.supports_other_classes(approach_lane, UNMOTORISED_MASK):
        speed_m_s, spacing_m = _BICYCLE_SPEED_M_S, _BICYCLE_SPACING_M
    setback_m = min(
        float(parameters.get("detector-gap", 2.0)) * speed_m_s,
        (min_green_s / float(parameters.get("passing-time", 1.9)) + 0.5) * spacing_m,
    )
    *_, (lane, stop_line_m) = approaches.iter_upstream(approach_lane, setback_m, True)
    start_m = max(stop_line_m - setback_m, 0.0)
    end_m = start_m + get_lane_parameter("detector-length", 0.0)
    return {
        "lane": lane,
        "approach_lane": approach_lane,
        "start_m": start_m,
        "end_m": min(end_m, network.lanes["length_m"][lane]),
        "stop_line_m": stop_line_m,
        "max_gap_s": get_lane_parameter("max-gap", 3.0),
        "jam_threshold_s": get_lane_parameter("jam-threshold", -1.0),
    }


def _find_free_links(
    approaches: Approaches, program: Program, phase: Phase, links_by_lane: dict[int, list[int]]
) -> set[int]:
    """The links that SUMO expects to discharge in `phase`: protected, or permitted and minor."""
    network, free_links = approaches.network, set()
    heads, turns = network.links["head"], network.links["turn"]
    for lane, links in links_by_lane.items():
        has_protected = any(phase.state[head] == "G" for head in heads[links])
        for link in links:
            aspect = phase.state[heads[link]]
            is_secondary = has_protected and (
                turns[link] == ord("t")
                or all(other.state[heads[link]] != "G" for other in program.phases)
            )
            if aspect == "G" or (
                aspect == "g"
                and (
                    is_secondary
                    or _is_only_motor_lane(approaches, lane)
                    or not _has_green_motor_foe(approaches, phase, link)
                )
            ):
                free_links.add(link)
    return free_links


def _is_only_motor_lane(approaches: Approaches, lane: int) -> bool:
    edge = approaches.network.edges[approaches.network.lanes["edge"][lane]]
    lanes = range(edge["first_lane"], edge["end_lane"])
    return sum(approaches.supports_other_classes(other, UNMOTORISED_MASK) for other in lanes) == 1


def _has_green_motor_foe(approaches: Approaches, phase: Phase, link: int) -> bool:
    """Whether `link` conflicts with a green link for motor vehicles from another edge."""
    links, edges = approaches.network.links, approaches.network.lanes["edge"]
    return any(
        foe["signal"] == links["signal"][link]
        and phase.state[foe["head"]] in "Gg"
        and edges[foe["from_lane"]] != edges[links["from_lane"][link]]
        and approaches.supports_other_classes(foe["from_lane"], _VULNERABLE_MASK)
        and approaches.supports_other_classes(foe["to_lane"], _VULNERABLE_MASK)
        for foe in links[approaches.get_foes(link)]
    )
