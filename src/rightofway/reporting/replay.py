"""Packs a network and its trajectories for `assets/map.js` and `assets/replay.js`."""

import zlib
from base64 import b64encode
from typing import Any

import numpy as np

from rightofway.engine.base import compute_head_offsets
from rightofway.engine.trajectory import Trajectories
from rightofway.jit.records import NONE, Array
from rightofway.scenario.network import ROAD, WALKING_AREA, Network
from rightofway.scenario.signal_programs.program import Program
from rightofway.tasks.base.report_sections import TrajectoriesByController

MAX_MAP_LANES, MAX_SAMPLES = 40_000, 1_600_000  # per map, and per controller in a replay
_UNIT_M, _UNIT_DEGREES = 0.125, 2.0


def serialize_road_map(network: Network, programs: list[Program]) -> dict[str, Any]:
    """Return the map for `assets/map.js`.

    A lane is [index, kind, width, points], a head is [head, stop bar points, next lanes], and an
    element of `places` is [signal id, x, y].
    """
    lanes, links = network.lanes, network.links
    off_centre_m = np.hypot(*(network.points[lanes["first_point"]] - network.points.mean(0)).T)
    drawn_lanes = np.lexsort((off_centre_m, lanes["kind"] != ROAD))[:MAX_MAP_LANES]
    first_head_by_signal = dict(
        zip(
            (program.signal for program in programs),
            compute_head_offsets(programs).tolist(),
            strict=False,
        )
    )
    heads, stop_lines = [], dict[str, list[Array]]()
    for lane in np.intersect1d(drawn_lanes, links["from_lane"][links["head"] != NONE]).tolist():
        signalled_links = [
            link for link in network.get_links_from(lane) if links["head"][link] != NONE
        ]
        previous_point, end = network.get_lane_shape(lane)[-2:]
        east, north = (end - previous_point) / max(float(np.hypot(*(end - previous_point))), 1e-6)
        left_vector = (
            np.array([-north, east]) * lanes["width_m"][lane] * (lanes["kind"][lane] == ROAD)
        )
        for index, link in enumerate(signalled_links):  # SUMO lists them from right to left
            if (signal := network.signal_ids[links["signal"][link]]) in first_head_by_signal:
                bar = end + np.outer(
                    np.array([index, index + 1]) / len(signalled_links) - 0.5, left_vector
                )
                next_lanes = network.get_internal_lanes(link) or [int(links["to_lane"][link])] * (
                    not left_vector.any()
                )
                heads.append(
                    [
                        first_head_by_signal[signal] + int(links["head"][link]),
                        _flatten_points(bar),
                        next_lanes,
                    ]
                )
                stop_lines.setdefault(signal, []).append(end)
    return {
        "lanes": [
            [
                lane,
                int(lanes["kind"][lane]),
                lanes["width_m"][lane],
                _flatten_points(network.get_lane_shape(lane)),
            ]
            for lane in drawn_lanes.tolist()
            if lanes["kind"][lane] != WALKING_AREA
        ],
        "heads": heads,
        "places": [
            [name, *_flatten_points(np.mean(points, 0))] for name, points in stop_lines.items()
        ],
    }


def pack_replay_scenes(
    trajectories_by_controller: TrajectoriesByController,
) -> list[dict[str, Any]]:
    """Return scenes of one recording per controller, truncated equally to fit `MAX_SAMPLES`."""
    scenes, max_samples = [], MAX_SAMPLES // min(map(len, trajectories_by_controller.values()))
    for recordings in zip(*trajectories_by_controller.values(), strict=False):
        if oversized := [
            trajectories.samples["frame"]
            for trajectories in recordings
            if len(trajectories.samples) > max_samples
        ]:
            frame_count = min(
                int(np.partition(frames, max_samples)[max_samples]) for frames in oversized
            )
            recordings = tuple(
                trajectories.truncate_to(max(frame_count, 1)) for trajectories in recordings
            )
        sides = [
            {"name": name} | _pack_trajectories(trajectories)
            for name, trajectories in zip(trajectories_by_controller, recordings, strict=True)
        ]
        is_truncated = recordings[0].is_truncated
        scenes.append({"title": recordings[0].title, "is_cut": is_truncated, "sides": sides})
    return scenes


def _pack_trajectories(trajectories: Trajectories) -> dict[str, Any]:
    samples, starts = trajectories.samples, np.flatnonzero(trajectories.is_segment_start)
    road_users, aspects = trajectories.road_users[samples["body"][starts]], trajectories.aspects
    return {
        "begin_s": trajectories.begin_s,
        "frame_s": trajectories.frame_s,
        "frames": len(aspects),
        "outcome": trajectories.outcome,
        "route": None if trajectories.route is None else _flatten_points(trajectories.route),
        "unit_m": _UNIT_M,
        "unit_degrees": _UNIT_DEGREES,
        "aspects": _compress_to_base64(aspects.T.tobytes()),
        "columns": {
            # this column and the next four have one row per segment
            "start": _encode_column(starts, 1),
            "frame": _encode_column(samples["frame"][starts], 1),
            "length": _encode_column(road_users["length_m"] / _UNIT_M, 0),
            "width": _encode_column(road_users["width_m"] / _UNIT_M, 0),
            "mode": _encode_column(road_users["mode"], 0),
            "x": _encode_column(samples["x"] / _UNIT_M, 2),
            "y": _encode_column(samples["y"] / _UNIT_M, 2),
            "bearing": _encode_column(samples["bearing"] / _UNIT_DEGREES, 1),
        },
    }


def _encode_column(values: Array, order: int) -> dict[str, Any]:
    """Apply `order` rounds of delta encoding, zigzag encoding, and a split into byte planes.

    Smooth motion has small deltas, so the three high planes compress to almost nothing.
    """
    integers = np.round(values).clip(-(2**30), 2**30).astype(np.int32)
    deltas = np.diff(integers, order, prepend=np.zeros(order, np.int32)) if order else integers
    zigzag = ((deltas << 1) ^ (deltas >> 31)).astype("<i4")
    return {
        "order": order,
        "bytes": _compress_to_base64(zigzag.view(np.uint8).reshape(-1, 4).T.tobytes()),
    }


def _compress_to_base64(content: bytes) -> str:
    return b64encode(zlib.compress(content, 5)).decode()


def _flatten_points(points: Array) -> list[float]:
    return points.round(1).ravel().tolist()
