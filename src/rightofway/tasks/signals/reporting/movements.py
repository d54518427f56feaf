"""The movements at signals, and the passages of recorded vehicles through them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rightofway.engine.base import compute_head_offsets
from rightofway.engine.trajectory import QUEUE_SPEED_M_S, Trajectories
from rightofway.jit.records import NONE, Array
from rightofway.scenario.motorways import JAM_SPACING_M
from rightofway.scenario.network import ROAD, Network
from rightofway.scenario.signal_programs.program import Program

MAX_APPROACH_LENGTH_M = 500.0  # an upstream signal shortens the approach
_MAX_STUB_LENGTH_M = 15.0  # shorter lanes at a stop line are import artefacts, not bays
_STOP_LINE_TOLERANCE_M = 8.0  # a lane change moves `line_m` by less
_QUEUED_SPACING_M, _QUEUE_PERIOD_S = 20.0, 60.0
_DIRECTIONS = "EB", "NB", "WB", "SB"
_TURN_NAMES = {"s": "through", "l": "left", "L": "bear left", "r": "right", "R": "bear right"}


class Movement(NamedTuple):
    signal: str
    name: str  # such as NB left
    edges: tuple[int, int]
    heads: list[int]  # indices into the aspect array
    lanes: list[int]
    storage_m: float


def find_movements(network: Network, programs: list[Program]) -> list[Movement]:
    """Return the movements by signal. A head shared by several belongs to the first one."""
    links, lanes = network.links, network.lanes
    first_head_by_signal = dict(
        zip(
            (program.signal for program in programs),
            compute_head_offsets(programs).tolist(),
            strict=False,
        )
    )
    feeders, groups, assigned_heads = defaultdict(list), defaultdict(list), set()
    for link in np.flatnonzero(lanes["kind"][links["from_lane"]] == ROAD).tolist():
        row = links[link]
        feeders[int(row["to_lane"])].append(link)
        if (
            row["head"] != NONE
            and (signal := network.signal_ids[row["signal"]]) in first_head_by_signal
        ):
            head = first_head_by_signal[signal] + int(row["head"])
            if head not in assigned_heads and lanes["kind"][row["to_lane"]] == ROAD:
                assigned_heads.add(head)
                edges = tuple(lanes["edge"][[row["from_lane"], row["to_lane"]]].tolist())
                groups[signal, edges].append((head, row))
    movements = []
    for (signal, edges), head_links in groups.items():
        from_lanes = [int(row["from_lane"]) for _, row in head_links]
        east, north = np.diff(network.get_lane_shape(from_lanes[0])[-2:], axis=0)[0]
        direction = _DIRECTIONS[round(np.arctan2(north, east) / (np.pi / 2)) % 4]
        name = f"{direction} {_TURN_NAMES.get(chr(head_links[0][1]['turn']), 'U-turn')}"
        storage_m = max(_compute_storage_m(network, feeders, lane) for lane in from_lanes)
        movements.append(
            Movement(signal, name, edges, [head for head, _ in head_links], from_lanes, storage_m)
        )
    return sorted(
        movements,
        key=lambda movement: (
            first_head_by_signal[movement.signal],
            movement.edges[0],
            movement.name,
        ),
    )


def _compute_storage_m(network: Network, feeders: dict[int, list[int]], lane: int) -> float:
    """Return the length back to the upstream signal, the bay's start or the end of priority."""
    lanes, links = network.lanes, network.links
    total_m = lanes["length_m"][lane]
    while total_m < MAX_APPROACH_LENGTH_M:
        is_stub = total_m < _MAX_STUB_LENGTH_M
        candidates = [candidate for candidate in feeders[lane] if links["head"][candidate] == NONE]
        if not (
            candidates := [
                candidate
                for candidate in candidates
                if is_stub or links["priority"][candidate] == ord("M")
            ]
        ):
            break
        link = min(candidates, key=lambda candidate: links["turn"][candidate] != ord("s"))
        to_lanes = links["to_lane"][network.get_links_from(links["from_lane"][link])]
        is_fork = np.count_nonzero(lanes["edge"][to_lanes] == lanes["edge"][lane]) > 1
        if is_fork and not is_stub and ord("s") not in links["turn"][network.get_links_from(lane)]:
            break
        lane = int(links["from_lane"][link])
        total_m += lanes["length_m"][[lane, *network.get_internal_lanes(link)]].sum()
    return float(np.clip(total_m, JAM_SPACING_M, MAX_APPROACH_LENGTH_M))


@dataclass(frozen=True)
class Passages:
    """Splits trajectories into passages: one vehicle's approach to and crossing of one signal."""

    trajectories: Trajectories
    movements: list[Movement]

    @cached_property
    def first_samples(self) -> Array:
        """The first sample of each passage. Samples with no signal ahead also form passages."""
        samples = self.trajectories.samples
        has_new_line = np.abs(np.diff(samples["line_m"], prepend=0)) > _STOP_LINE_TOLERANCE_M
        return np.flatnonzero(self.trajectories.is_segment_start | has_new_line)

    @cached_property
    def last_samples(self) -> Array:
        return np.append(self.first_samples, len(self.trajectories.samples))[1:] - 1

    @cached_property
    def heads(self) -> Array:
        return self.trajectories.samples["head"][self.last_samples]

    @cached_property
    def movement_indices(self) -> Array:
        """The index in `movements` of each passage, or NONE."""
        by_head = np.full(self.trajectories.aspects.shape[1] + 1, NONE)
        for index, movement in enumerate(self.movements):
            by_head[movement.heads] = index
        return by_head[self.heads]

    @cached_property
    def to_line_m(self) -> Array:
        """Each sample's distance to the stop line, which is negative inside the junction."""
        return self.trajectories.samples["line_m"] - self.trajectories.samples["odometer_m"]

    def expand_to_samples(self, values: Array) -> Array:
        return np.repeat(values, self.last_samples - self.first_samples + 1)

    def compute_delays(self) -> tuple[Array, Array]:
        """Return vehicle counts and total delays by movement, including unfinished passages."""
        samples, trajectories = self.trajectories.samples, self.trajectories
        initial_loss_s = (
            trajectories.road_users["depart_delay_s"][samples["body"]] + samples["loss_s"]
        )
        loss_s = np.where(
            trajectories.is_segment_start, initial_loss_s, np.diff(samples["loss_s"], prepend=0)
        )
        sample_movements, count = self.expand_to_samples(self.movement_indices), len(self.movements)
        is_on_approach = (sample_movements != NONE) & (self.to_line_m < MAX_APPROACH_LENGTH_M)
        vehicle_counts = np.bincount(
            self.movement_indices[is_on_approach[self.last_samples]], minlength=count
        )
        return vehicle_counts, np.bincount(
            sample_movements[is_on_approach], loss_s[is_on_approach], count
        )

    def compute_queue_p95_m(self) -> Array:
        """Return, by movement, the 95th percentile of each minute's maximum back of queue."""
        samples = self.trajectories.samples
        sample_movements = self.expand_to_samples(self.movement_indices)
        rows = np.flatnonzero(
            (sample_movements != NONE)
            & (self.to_line_m >= 0)
            & (self.to_line_m < MAX_APPROACH_LENGTH_M)
        )
        approaches = np.array([movement.edges[0] for movement in self.movements], np.int64)
        keys = (
            approaches[sample_movements[rows]] * len(self.trajectories.aspects)
            + samples["frame"][rows]
        )
        order = np.argsort(keys * (2 * MAX_APPROACH_LENGTH_M) + self.to_line_m[rows])
        rows, keys = rows[order], keys[order]
        queue_positions = np.arange(len(rows)) - np.searchsorted(keys, keys)
        # A slow vehicle with few vehicles between it and the stop line is not in the signal's
        # queue.
        is_packed = self.to_line_m[rows] <= _QUEUED_SPACING_M * (queue_positions + 1)
        rows = rows[is_packed & (samples["speed_m_s"][rows] < QUEUE_SPEED_M_S)]
        back_of_queue_m = (
            self.to_line_m[rows] + self.trajectories.road_users["length_m"][samples["body"][rows]]
        )
        periods = (samples["frame"][rows] * self.trajectories.frame_s // _QUEUE_PERIOD_S).astype(
            int
        )
        max_queue_m = np.zeros(
            (len(approaches), int(np.ceil(self.trajectories.duration_s / _QUEUE_PERIOD_S)))
        )
        np.maximum.at(max_queue_m, (sample_movements[rows], periods), back_of_queue_m)
        return np.percentile(max_queue_m, 95, axis=1)


def find_constant_runs(values: Array) -> tuple[Array, Array]:
    """Return the start and end (exclusive) indices of each run of equal `values`."""
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    return np.append(0, changes), np.append(changes, len(values))


def to_colour_codes(aspects: Array) -> Array:
    """Map each aspect to the code of "G", "y" or "r"."""
    is_green, is_yellow = np.isin(aspects, list(b"Gg")), np.isin(aspects, list(b"yY"))
    return np.select([is_green, is_yellow], [ord("G"), ord("y")], ord("r")).astype(np.uint8)
