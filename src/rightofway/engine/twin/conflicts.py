"""Finds the crossing, merging and diverging conflicts between internal lanes."""

import math
from collections import defaultdict
from itertools import pairwise, permutations
from typing import Any

import numpy as np
from sumolib.geomhelper import positionAtShapeOffset

from rightofway.jit.records import define_record
from rightofway.scenario.network import INTERNAL, Network

CROSS, MERGE, DIVERGE = range(3)
_MIN_SEPARATION_M = 2.5  # between centre lines, for two cars to pass each other

CONFLICT = define_record(
    position_m="f8",  # start of the conflict on this lane; for DIVERGE, its end
    foe_position_m="f8",
    foe_width_m="f8",
    foe_lane="i4",
    kind="i4",
)

Polyline = list[list[float]]


def find_conflicts(network: Network) -> list[list[dict[str, Any]]]:
    """Return the `CONFLICT` rows of each lane."""
    lanes, links = network.lanes, network.links
    internal_lanes = np.flatnonzero(lanes["kind"] == INTERNAL).tolist()
    shapes = {lane: network.get_lane_shape(lane).tolist() for lane in internal_lanes}
    lengths, widths = lanes["length_m"].tolist(), lanes["width_m"].tolist()
    successor = {
        lane: int(links["next_lane"][lanes["first_link"][lane]]) for lane in internal_lanes
    }
    predecessor = dict(zip(links["next_lane"].tolist(), links["from_lane"].tolist(), strict=True))
    conflicts: list[list[dict[str, Any]]] = [[] for _ in lanes]

    for lane, foe in network.foe_lane_pairs.tolist():
        if predecessor[lane] == predecessor[foe]:
            continue
        if successor[lane] == successor[foe]:
            row = {"position_m": lengths[lane], "foe_position_m": lengths[foe], "kind": MERGE}
        elif crossing := _find_crossing(shapes[lane], shapes[foe]):
            fraction, foe_fraction, sine = crossing
            width_factor = 2 / max(sine, 0.2) - 1  # a shallow crossing takes longer to clear
            width_m = min(widths[foe] * width_factor, lengths[lane])
            foe_width_m = min(widths[lane] * width_factor, lengths[foe])
            is_past_waiting_point = predecessor[lane] in shapes
            row = {
                "position_m": 0
                if is_past_waiting_point
                else max(fraction * lengths[lane] - width_m / 2, 0),
                "foe_position_m": max(foe_fraction * lengths[foe] - foe_width_m / 2, 0),
                "foe_width_m": foe_width_m,
                "kind": CROSS,
            }
        else:
            continue
        conflicts[lane].append(row | {"foe_lane": foe})

    forks = defaultdict(list)
    for lane in internal_lanes:
        forks[predecessor.get(lane, -lane - 1)].append(lane)
    for lane, foe in (pair for fork in forks.values() for pair in permutations(fork, 2)):
        divergence_m = _find_divergence_m(
            shapes[lane], shapes[foe], min(lengths[lane], lengths[foe])
        )
        conflicts[lane].append({"position_m": divergence_m, "foe_lane": foe, "kind": DIVERGE})
    return conflicts


def _compute_length_m(line: Polyline) -> float:
    return sum(math.dist(a, b) for a, b in pairwise(line))


def _find_crossing(line: Polyline, other: Polyline) -> tuple[float, float, float] | None:
    """Return the first crossing as a fraction of each line's length, and the sine of its angle."""
    offset_m = 0.0
    for (ax, ay), (bx, by) in pairwise(line):
        segment_m, other_offset_m = math.hypot(bx - ax, by - ay), 0.0
        for (cx, cy), (dx, dy) in pairwise(other):
            other_segment_m = math.hypot(dx - cx, dy - cy)
            if cross_product := (bx - ax) * (dy - cy) - (by - ay) * (dx - cx):
                t = ((cx - ax) * (dy - cy) - (cy - ay) * (dx - cx)) / cross_product
                u = ((cx - ax) * (by - ay) - (cy - ay) * (bx - ax)) / cross_product
                if 0 <= t <= 1 and 0 <= u <= 1:
                    return (
                        (offset_m + t * segment_m) / _compute_length_m(line),
                        (other_offset_m + u * other_segment_m) / _compute_length_m(other),
                        abs(cross_product) / (segment_m * other_segment_m),
                    )
            other_offset_m += other_segment_m
        offset_m += segment_m
    return None


def _find_divergence_m(line: Polyline, other: Polyline, max_m: float) -> float:
    """Return the distance at which two lines from one point are `_MIN_SEPARATION_M` apart."""
    for distance_m in range(1, int(max_m) + 1):
        points = (positionAtShapeOffset(shape, distance_m) for shape in (line, other))
        if math.dist(*points) > _MIN_SEPARATION_M:
            return distance_m
    return max_m
