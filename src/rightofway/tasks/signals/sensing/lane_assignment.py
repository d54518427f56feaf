"""Assigns lanes to signals, and clusters signals into areas."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from rightofway.jit.records import NONE, Array
from rightofway.tasks.signals.runtime.signal_system import SignalSystem

_MAX_AREA_DIAMETER_M = 450.0  # the maximum distance between two signals of one area


class LaneAssignment(NamedTuple):
    centres: Array  # by signal, in metres
    lane_to_signal: Array  # by lane: the signal nearest its end


def assign_lanes(signals: SignalSystem) -> LaneAssignment:
    network, detectors = signals.network, signals.tables.detectors
    lane_ends = network.points[network.lanes["end_point"] - 1]
    heads = detectors.movements["head"]
    signal = np.searchsorted(signals.tables.rules.signals["end_head"], heads, "right")
    stop_lines = lane_ends[network.links["from_lane"][detectors.movements["link"]]]
    centres = np.zeros((len(detectors.sites), 2))
    np.add.at(centres, signal, stop_lines / np.bincount(signal)[signal, None])
    return LaneAssignment(centres, signal[KDTree(stop_lines).query(lane_ends)[1]])


def find_signal_clusters(signals: SignalSystem, centres: Array) -> Array:
    """Return each signal's area index. An uncontrolled signal joins the nearest controlled one."""
    from scipy.cluster.hierarchy import fclusterdata

    controlled_centres = centres[signals.controlled]
    if len(controlled_centres) == 1:
        return np.zeros(len(centres), int)
    areas = (
        fclusterdata(controlled_centres, _MAX_AREA_DIAMETER_M, "distance", method="complete") - 1
    )
    return areas[KDTree(controlled_centres).query(centres)[1]]


def compute_field_of_view_m(signals: SignalSystem) -> tuple[Array, Array]:
    """Return (until_m, from_m) by lane: it is covered up to until_m, and from from_m to its end."""
    detectors = signals.tables.detectors
    lanes, indices = detectors.lanes, np.arange(len(detectors.lanes))
    until_m = np.where(
        (lanes["movement"] != NONE) | (lanes["end_button"] > lanes["first_button"]), np.inf, -1.0
    )
    from_m = np.full(len(lanes), np.inf)
    exits = np.repeat(indices, lanes["end_exit"] - lanes["first_exit"])
    np.maximum.at(until_m, exits, detectors.range_m - detectors.exit_zones["distance_m"])
    approaches = np.repeat(indices, lanes["end_zone"] - lanes["first_zone"])
    np.minimum.at(from_m, approaches, detectors.zones["distance_m"] - detectors.range_m)
    return until_m, from_m
