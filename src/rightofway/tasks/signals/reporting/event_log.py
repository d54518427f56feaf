"""Exports a recorded run as a controller event log, in the Indiana high-resolution enumerations."""

from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import product
from typing import Any

import numpy as np

from rightofway.engine.base import compute_head_offsets
from rightofway.jit.records import NONE, Array
from rightofway.scenario.loader import Scenario
from rightofway.scenario.signal_programs.program import Program
from rightofway.tasks.signals.reporting.movements import (
    Movement,
    Passages,
    find_constant_runs,
    to_colour_codes,
)
from rightofway.tasks.signals.timing.geometry import find_geometries

BEGIN_GREEN, END_GREEN, BEGIN_YELLOW, END_YELLOW, BEGIN_RED_CLEARANCE, END_RED_CLEARANCE = (
    1, 7, 8, 9, 10, 11,
)  # fmt: skip
BEGIN_WALK, BEGIN_WALK_CLEARANCE, BEGIN_DONT_WALK, DETECTOR_OFF, DETECTOR_ON = 21, 22, 23, 81, 82
LOG_DATE = np.datetime64("2024-01-01", "ms")  # SUMO has no dates
_ZONES_M = {"Presence": (10.0, 0.0), "Advance": (100.0, 98.0)}  # distances to the stop line
_MAX_CLEARANCE_S = {False: 6.0, True: 30.0}  # by `is_crossing`
_COLUMNS = "TimeStamp", "DeviceId", "EventId", "Parameter"
HeadsByPhase = dict[tuple[bool, bytes], list[int]]  # keyed by (is_crossing, colour sequence)
LogEvent = tuple[float, int, int, int]  # time, device, code, and phase or channel


class EventLogBuilder:
    """Builds the event logs. Heads that always have the same colour form one phase.

    Each lane has a presence and an advance detector per phase that serves it, which detect only
    that phase's vehicles.
    """

    def __init__(self, scenario: Scenario, movements: list[Movement]) -> None:
        programs, self._network = scenario.programs, scenario.network
        geometries = find_geometries(self._network)
        head_offsets = compute_head_offsets(programs).tolist()
        self._phases = [
            _group_heads_by_phase(
                program, first_head, geometries[program.signal].crossing_lengths_m
            )
            for program, first_head in zip(programs, head_offsets, strict=False)
        ]
        self._movement_and_lane_by_head = {
            head: (movement, lane)
            for movement in movements
            for head, lane in zip(movement.heads, movement.lanes, strict=True)
        }
        self._detectors: list[tuple[dict[str, Any], list[int]]] = [
            ({"DeviceId": device, "Parameter": channel} | row, heads)
            for device, phases in enumerate(self._phases, 1)
            for channel, (row, heads) in enumerate(self._iter_detectors(phases), 1)
        ]

    def _iter_detectors(self, phases: HeadsByPhase) -> Iterator[tuple[dict[str, Any], list[int]]]:
        for phase, heads in enumerate(phases.values(), 1):
            heads_by_lane = defaultdict(list)
            for head in (head for head in heads if head in self._movement_and_lane_by_head):
                heads_by_lane[self._movement_and_lane_by_head[head][1]].append(head)
            for (lane, lane_heads), function in product(heads_by_lane.items(), _ZONES_M):
                movements = [self._movement_and_lane_by_head[head][0] for head in lane_heads]
                row = {"Phase": phase, "Function": function, "Signal": movements[0].signal}
                movement_names = "; ".join(movement.name for movement in movements)
                yield (
                    row | {"Lane": self._network.lane_ids[lane], "Movements": movement_names},
                    lane_heads,
                )

    def build_files(
        self, passages_by_controller: dict[str, Passages]
    ) -> dict[str, list[dict[str, Any]]]:
        logs = {
            f"events-{name}": self._build_log_rows(passages)
            for name, passages in passages_by_controller.items()
        }
        return logs | {"detectors": [row for row, _ in self._detectors]}

    def _build_log_rows(self, passages: Passages) -> list[dict[str, Any]]:
        events = sorted([*self._iter_phase_events(passages), *self._iter_detector_events(passages)])
        begin_s = passages.trajectories.begin_s - passages.trajectories.frame_s
        tenths = np.round([10 * (begin_s + event[0]) for event in events]).astype(int)
        timestamps = np.datetime_as_string(LOG_DATE + 100 * tenths).tolist()
        return [
            dict(zip(_COLUMNS, (timestamp.replace("T", " "), *fields), strict=True))
            for timestamp, (_, *fields) in zip(timestamps, events, strict=True)
        ]

    def _iter_phase_events(self, passages: Passages) -> Iterator[LogEvent]:
        """Yield phase events. A clearance ends at the next green, or after `_MAX_CLEARANCE_S`."""
        frame_s = passages.trajectories.frame_s
        aspects = to_colour_codes(passages.trajectories.aspects)
        for device, phases in enumerate(self._phases, 1):
            phase_colours = aspects[:, [heads[0] for heads in phases.values()]]
            is_green = phase_colours == ord("G")
            green_starts_s = frame_s * (1 + np.flatnonzero((is_green[1:] & ~is_green[:-1]).any(1)))
            for phase, ((is_crossing, _), colours) in enumerate(
                zip(phases, phase_colours.T, strict=True), 1
            ):
                previous = "r"
                for first in find_constant_runs(colours)[0].tolist():
                    now_s, colour = first * frame_s, chr(colours[first])
                    latest_s = now_s + _MAX_CLEARANCE_S[is_crossing]
                    cleared_s = green_starts_s[green_starts_s >= now_s].min(initial=latest_s)
                    for is_after_clearance, code in _get_event_codes(previous, colour, is_crossing):
                        if not is_after_clearance or cleared_s <= passages.trajectories.duration_s:
                            yield (
                                float(cleared_s if is_after_clearance else now_s),
                                device,
                                code,
                                phase,
                            )
                    previous = colour

    def _iter_detector_events(self, passages: Passages) -> Iterator[LogEvent]:
        trajectories = passages.trajectories
        samples = passages.trajectories.samples
        first_samples = passages.first_samples
        if not len(samples):
            return
        # Concatenate all vehicles' distances on one monotonic axis, so that one interpolation gives
        # the time at which each vehicle reached a position.
        steps_m = np.where(
            trajectories.is_segment_start, 1000.0, np.diff(samples["odometer_m"], prepend=0).clip(0)
        )
        cumulative_m = np.cumsum(steps_m + 1e-6)
        segments = (np.cumsum(trajectories.is_segment_start) - 1)[first_samples]
        segment_starts = np.flatnonzero(trajectories.is_segment_start)
        segment_range_m = (
            cumulative_m[segment_starts][segments],
            cumulative_m[np.append(segment_starts[1:], len(samples)) - 1][segments],
        )
        lines_m = (cumulative_m + passages.to_line_m)[passages.last_samples]
        lengths_m = trajectories.road_users["length_m"][samples["body"][first_samples]]
        occupied_s = {}
        for function, (far_m, near_m) in _ZONES_M.items():
            # On a short approach, the detector is at the start of the approach.
            on_m = np.maximum(lines_m - far_m, cumulative_m[first_samples])
            off_m = np.minimum(
                np.minimum(on_m + far_m - near_m, lines_m) + lengths_m, segment_range_m[1]
            )
            times_s = np.interp([on_m, off_m], cumulative_m, trajectories.times_s).round(1)
            occupied_s[function] = times_s, (on_m < off_m) & (passages.heads != NONE)
        for row, heads in self._detectors:
            times_s, is_detected = occupied_s[row["Function"]]
            for code, event_times_s in _merge_occupancy_intervals(
                *times_s[:, is_detected & np.isin(passages.heads, heads)]
            ).items():
                yield from (
                    (time_s, row["DeviceId"], code, row["Parameter"])
                    for time_s in event_times_s.tolist()
                )


def _group_heads_by_phase(
    program: Program, first_head: int, crossings: Container[int]
) -> HeadsByPhase:
    phases: HeadsByPhase = defaultdict(list)
    colours = to_colour_codes(np.array([list(phase.state.encode()) for phase in program.phases]))
    for head, head_colours in enumerate(colours.T):
        phases[head in crossings, head_colours.tobytes()].append(first_head + head)
    return phases


def _get_event_codes(previous: str, colour: str, is_crossing: bool) -> list[tuple[bool, int]]:
    """Return (is_after_clearance, code) for each event of a change from `previous` to `colour`."""
    if is_crossing:
        end_codes = [(False, BEGIN_WALK_CLEARANCE), (True, BEGIN_DONT_WALK)] * (previous == "G")
        return [(False, BEGIN_WALK)] if colour == "G" else end_codes
    codes = {"G": [END_GREEN], "y": [END_YELLOW]}.get(previous, [])
    codes += {"G": [BEGIN_GREEN], "y": [BEGIN_YELLOW]}.get(colour, [])
    starts_clearance = colour == "r" and previous != "r"
    clearance = [(False, BEGIN_RED_CLEARANCE), (True, END_RED_CLEARANCE)] * starts_clearance
    return [(False, code) for code in codes] + clearance


def _merge_occupancy_intervals(on_s: Array, off_s: Array) -> dict[int, Array]:
    """Merge overlapping intervals, and return the on and off times by event code."""
    order = np.argsort(on_s)
    on_s, off_s = on_s[order], np.maximum.accumulate(np.maximum(off_s, on_s + 0.1)[order])
    is_new = on_s > np.append(-np.inf, off_s[:-1]) + 0.05
    return {DETECTOR_ON: on_s[is_new], DETECTOR_OFF: off_s[np.roll(is_new, -1)]}
