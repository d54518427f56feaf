"""Audits the meters' aspects from SUMO's state, independently of the safety layer."""

from collections import deque
from typing import Any

from rightofway.jit.records import Array
from rightofway.tasks.base.faults import FaultEvent, FaultLog
from rightofway.tasks.ramps.runtime.meter_system import MeterSystem
from rightofway.tasks.ramps.runtime.safety import YELLOW_S

_RATE_WINDOW_GREENS = 6  # the number of greens over which a rate is measured
_TOLERANCE_S = 1e-3


class _Head:
    def __init__(self, signal: str, link_index: int, lane: str) -> None:
        self.signal, self.link_index, self.lane = signal, link_index, lane
        self.aspect, self.since_s, self.crossed_count = "", -1e9, 0
        self.vehicle_ids: tuple[str, ...] = ()
        self.greens_s = deque[float](maxlen=_RATE_WINDOW_GREENS + 1)


class Audit:
    def __init__(self, sumo: Any, meters: MeterSystem) -> None:
        self.faults = FaultLog()
        self._sumo, self._config, network = sumo, meters.config, meters.network
        self._meter_table = meters.tables.meters
        self._heads = [
            _Head(
                network.signal_ids[link["signal"]],
                int(link["head"]),
                network.lane_ids[link["from_lane"]],
            )
            for link in network.links[[links[0] for links in meters.links]]
        ]

    def check_step(self, now_s: float) -> None:
        """Check the step that began at `now_s`, after SUMO has run it."""
        for head in self._heads:
            aspect = self._sumo.trafficlight.getRedYellowGreenState(head.signal)[head.link_index]
            if aspect != head.aspect:
                self._check_transition(head, aspect, now_s)
                head.aspect, head.since_s, head.crossed_count = aspect, now_s, 0
            previous_ids, head.vehicle_ids = (
                head.vehicle_ids,
                self._sumo.lane.getLastStepVehicleIDs(head.lane),
            )
            if (
                previous_ids
                and previous_ids[-1] not in head.vehicle_ids
                and self._has_crossed(previous_ids[-1], head)
            ):
                head.crossed_count += 1
                if aspect == "r":
                    self._add_fault("ran a red", head, now_s, f"vehicle {previous_ids[-1]}")

    def check_queues(self, max_queues_veh: Array, end_s: float) -> None:
        """Count each queue that exceeded its limit, which the safety layer cannot guarantee."""
        for meter, queue_veh in zip(self._meter_table, max_queues_veh, strict=True):
            head, limit_veh = self._heads[meter["first_head"]], meter["limit_veh"]
            if queue_veh > limit_veh:
                detail = f"its longest queue was {queue_veh:.0f} of {limit_veh:.0f} vehicles"
                self._add_fault("queue over its limit", head, end_s, detail)

    def _add_fault(self, kind: str, head: _Head, time_s: float, detail: str) -> None:
        self.faults.add_event(
            FaultEvent(kind, head.signal, time_s, f"link {head.link_index}: {detail}")
        )

    def _has_crossed(self, vehicle_id: str, head: _Head) -> bool:
        """Return false if the vehicle arrived, was removed after a collision, or changed lanes."""
        if vehicle_id in self._sumo.simulation.getArrivedIDList():
            return False
        return self._sumo.vehicle.getRoadID(vehicle_id) not in ("", head.lane.rpartition("_")[0])

    def _check_transition(self, head: _Head, aspect: str, now_s: float) -> None:
        elapsed_s = now_s - head.since_s + _TOLERANCE_S
        if head.aspect == "r" and elapsed_s < self._config.min_red_s:
            detail = f"{now_s - head.since_s:.4g} of {self._config.min_red_s:g} s"
            self._add_fault("short red", head, now_s, detail)
        if head.aspect == "y" and (elapsed_s < YELLOW_S or aspect != "r"):
            detail = f"{now_s - head.since_s:.4g} of {YELLOW_S:g} s, and then {aspect}"
            self._add_fault("short yellow", head, now_s, detail)
        if (head.aspect, aspect) == ("G", "r") and head.since_s > 0:
            if head.crossed_count > 1:
                self._add_fault(
                    "several cars on one green", head, now_s, f"{head.crossed_count} cars"
                )
            head.greens_s.append(head.since_s)
            span_s = head.greens_s[-1] - head.greens_s[0] + 1 + _TOLERANCE_S
            lane_count = sum(other.signal == head.signal for other in self._heads)
            min_span_s = _RATE_WINDOW_GREENS * 3600 / (self._config.max_rate_veh_h * lane_count)
            if len(head.greens_s) > _RATE_WINDOW_GREENS and span_s < min_span_s:
                detail = (
                    f"{_RATE_WINDOW_GREENS} greens took {span_s - 1 - _TOLERANCE_S:.4g} of "
                    f"{min_span_s:.4g} s"
                )
                self._add_fault("rate too high", head, now_s, detail)
