"""Records the trajectories and signal aspects of a SUMO run, frame by frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from rightofway.engine.base import compute_head_offsets
from rightofway.jit.records import NONE, Array, Table
from rightofway.scenario.modes import MODES, PEDESTRIAN, get_travel_mode
from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.program import Program

MAX_SAMPLES, MAX_FRAMES = 3_000_000, 4 * 3600  # recording stops at either limit
QUEUE_SPEED_M_S = 5 / 3.6
_HEADS_PER_SAMPLE = 50  # aspects that use as much memory as one sample

# One road user in one frame. `x` and `y` locate its front, `bearing` is in compass degrees, and
# `body` indexes `Trajectories.road_users`. `head` is the signal head that a vehicle is approaching
# or crossing, and `line_m` its odometer reading at that stop line.
SAMPLE = np.dtype(
    [("x", "f8"), ("y", "f8")]
    + [(name, "f4") for name in ("bearing", "speed_m_s", "position_m", "odometer_m", "line_m")]
    + [("loss_s", "f4"), ("frame", "i4"), ("body", "i4"), ("lane", "i4"), ("head", "i4")]
)
ROAD_USER = np.dtype(
    [("length_m", "f4"), ("width_m", "f4"), ("depart_delay_s", "f4"), ("mode", "i4")]
)
_GETTERS = {"bearing": "getAngle", "speed_m_s": "getSpeed", "position_m": "getLanePosition"}
_VEHICLE_GETTERS = _GETTERS | {"odometer_m": "getDistance", "loss_s": "getTimeLoss"}


@dataclass(frozen=True)
class Trajectories:
    begin_s: float  # of the first frame
    frame_s: float
    samples: Table  # sorted by `body`, then by `frame`
    road_users: Table
    aspects: Array  # [frame, head]
    title: str = ""  # distinguishes several recordings of one run
    route: Array | None = None  # [point, xy] of road user 0, if it is the ego vehicle
    outcome: str = ""  # of the ego vehicle's trip
    is_truncated: bool = False  # the recording ends before the run

    def truncate_to(self, frame_count: int) -> "Trajectories":
        samples = self.samples[self.samples["frame"] < frame_count]
        return replace(self, samples=samples, aspects=self.aspects[:frame_count], is_truncated=True)

    @property
    def duration_s(self) -> float:
        return len(self.aspects) * self.frame_s

    @cached_property
    def times_s(self) -> Array:
        """The time of each sample, from the start of the run."""
        return (self.samples["frame"] + 1) * self.frame_s

    @cached_property
    def is_segment_start(self) -> Array:
        """Whether each sample starts a run of consecutive frames of one road user."""
        body, frame = self.samples["body"], self.samples["frame"]
        return (np.diff(body, prepend=NONE) != 0) | (np.diff(frame, prepend=NONE) != 1)


class TrajectorySampler:
    """Samples all road users except vehicle `hidden_id`, indexed in order of appearance."""

    def __init__(
        self, sumo: Any, network: Network, programs: list[Program], hidden_id: str = ""
    ) -> None:
        self._hidden_id = hidden_id
        self.road_users: list[tuple[float, float, float, int]] = []
        self._sumo, self._indices = sumo, dict[tuple[bool, str], int]()
        self._lanes = {lane_id: index for index, lane_id in enumerate(network.lane_ids)}
        signals = (program.signal for program in programs)
        self._first_heads = dict(
            zip(signals, compute_head_offsets(programs).tolist(), strict=False)
        )
        # by vehicle: lane, `head`, `line_m`
        self._next_heads: dict[str, tuple[str, int, float]] = {}

    def get_aspects(self) -> str:
        return "".join(map(self._sumo.trafficlight.getRedYellowGreenState, self._first_heads))

    def sample_frame(self) -> Table:
        vehicles, people = self._sumo.vehicle, self._sumo.person
        ids = [
            road_user_id for road_user_id in vehicles.getIDList() if road_user_id != self._hidden_id
        ]
        samples = self._sample_domain(vehicles, ids, False)
        lanes = list(map(vehicles.getLaneID, ids))
        samples["lane"] = [self._lanes.get(lane, NONE) for lane in lanes]
        if self._first_heads and ids:
            next_heads = list(map(self._find_next_head, ids, lanes))
            self._next_heads = dict(zip(ids, next_heads, strict=True))
            _, samples["head"], samples["line_m"] = zip(*next_heads, strict=True)
        if pedestrian_ids := [
            road_user_id
            for road_user_id in people.getIDList()
            if not people.getVehicle(road_user_id)
        ]:
            return np.concatenate([samples, self._sample_domain(people, pedestrian_ids, True)])
        return samples

    def _sample_domain(self, domain: Any, ids: Sequence[str], is_pedestrian: bool) -> Table:
        samples, indices = np.zeros(len(ids), SAMPLE), self._indices
        samples["lane"] = samples["head"] = NONE
        for field, getter in (_GETTERS if is_pedestrian else _VEHICLE_GETTERS).items():
            samples[field] = list(map(getattr(domain, getter), ids))
        positions = np.fromiter(chain.from_iterable(map(domain.getPosition, ids)), float)
        samples["x"], samples["y"] = positions[::2], positions[1::2]
        for road_user_id in (
            road_user_id for road_user_id in ids if (is_pedestrian, road_user_id) not in indices
        ):
            indices[is_pedestrian, road_user_id] = len(self.road_users)
            mode = (
                PEDESTRIAN
                if is_pedestrian
                else get_travel_mode(domain.getVehicleClass(road_user_id))
            )
            delay_s = 0.0 if is_pedestrian else domain.getDepartDelay(road_user_id)
            size_m = domain.getLength(road_user_id), domain.getWidth(road_user_id)
            self.road_users.append((*size_m, delay_s, MODES.index(mode)))
        samples["body"] = [indices[is_pedestrian, road_user_id] for road_user_id in ids]
        return samples

    def _find_next_head(self, vehicle_id: str, lane: str) -> tuple[str, int, float]:
        """Return the lane, `head` and `line_m`. The query is slow, so it is cached per lane."""
        cached, vehicles = self._next_heads.get(vehicle_id), self._sumo.vehicle
        if cached and (cached[0] == lane or lane.startswith(":")):
            return cached
        for signal, head, distance_m, _ in vehicles.getNextTLS(vehicle_id) if lane else ():
            if signal in self._first_heads:
                line_m = vehicles.getDistance(vehicle_id) + distance_m
                return lane, self._first_heads[signal] + head, line_m
        return lane, NONE, 0.0


class TrajectoryRecorder:
    """Records a frame about every `frame_s`. Call `record_step` after each simulation step."""

    def __init__(self, sumo: Any, sampler: TrajectorySampler, frame_s: float = 1.0) -> None:
        self._sampler, step_s = sampler, sumo.simulation.getDeltaT()
        self._steps_per_frame = max(round(frame_s / step_s), 1)
        self._step_count = 0
        self._remaining_samples = MAX_SAMPLES
        self._frame_s = self._steps_per_frame * step_s
        self._begin_s = sumo.simulation.getTime() + self._frame_s
        self._frames, self._aspects = [np.zeros(0, SAMPLE)], list[str]()

    def record_step(self) -> None:
        self._step_count += 1
        if (
            self._step_count % self._steps_per_frame
            or self._remaining_samples <= 0
            or len(self._aspects) >= MAX_FRAMES
        ):
            return
        samples = self._sampler.sample_frame()
        samples["frame"] = len(self._aspects)
        self._frames.append(samples)
        self._aspects.append(self._sampler.get_aspects())
        self._remaining_samples -= len(samples) + len(self._aspects[-1]) // _HEADS_PER_SAMPLE

    def get_trajectories(self) -> list[Trajectories]:
        """Return the recording as a list of one, or an empty list if it has no frame."""
        if not self._aspects:
            return []
        samples = np.concatenate(self._frames)
        aspects = np.array([np.frombuffer(state.encode(), np.uint8) for state in self._aspects])
        sorted_samples = samples[np.argsort(samples["body"], kind="stable")]
        road_users = np.array(self._sampler.road_users, ROAD_USER)
        is_truncated = len(aspects) < self._step_count // self._steps_per_frame
        return [
            Trajectories(
                self._begin_s,
                self._frame_s,
                sorted_samples,
                road_users,
                aspects,
                is_truncated=is_truncated,
            )
        ]
