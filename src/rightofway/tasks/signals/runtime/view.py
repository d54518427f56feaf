"""The state of one signal, for observation and reward functions written in Python."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rightofway.jit.records import NONE, Array, Table
from rightofway.tasks.signals.runtime.signal_system import ControllerState, SignalSystem

CELL_BOUNDS_M = (7, 14, 21, 28, 40, 60, 100, 160, 400, 750)
_NEAREST_COUNT, _DISTANCE_SCALE_M, _SPEED_SCALE_M_S, _GREEN_SCALE_S = 3, 60.0, 15.0, 20.0


@dataclass(frozen=True)
class View:
    """An approach is a lane that ends at one of the signal's stop lines."""

    signal: str
    time_s: float
    stages: list[str]  # as SUMO's state strings
    stage: int  # the index of the current stage, or of a transition's target
    green_s: float  # since the last transition ended, or 0 during one

    # By approach. The counts extend upstream by the camera range, across short lanes.
    lanes: list[str]
    arms: Array  # approaches on one road share a number, and go from right to left
    vehicles: Array
    queued: Array

    # By vehicle, for all that are on those lanes themselves.
    approach: Array
    distance_m: Array  # to the stop line
    speed_m_s: Array
    waiting_s: Array


ObservationFunction = Callable[[View], Array]
RewardFunction = Callable[[View, View], float]


class ViewBuilder:
    def __init__(self, signals: SignalSystem, action_stages: dict[str, list[str]]) -> None:
        self._action_stages = action_stages
        self._signals, self._lanes = signals, signals.approach_lanes
        self._lane_to_approach = signals.tables.detectors.lanes["approach"]

    def build_views(
        self, controller_state: ControllerState, detections: Table, now_s: float
    ) -> list[View]:
        """Return a view for each controlled signal."""
        signals, network = self._signals, self._signals.network
        approaches, views = self._lane_to_approach[detections["lane"]], []
        for index, (signal_id, signal_rules) in zip(
            signals.controlled, signals.rules_by_signal.items(), strict=True
        ):
            first, end = signals.tables.detectors.sites[index].tolist()
            state, lanes = controller_state.signal_state.signals[index], self._lanes[first:end]
            is_on_approach = (first <= approaches) & (approaches < end)
            signal_detections = detections[is_on_approach]
            readings = controller_state.readings.approaches[first:end]
            stages = self._action_stages[signal_id]
            stage = signal_rules.stages[
                state["stage"] - signals.tables.rules.signals["first_stage"][index]
            ]
            views.append(
                View(
                    signal=signal_id,
                    time_s=now_s,
                    stages=stages,
                    stage=stages.index(stage) if stage in stages else 0,
                    green_s=0.0
                    if state["is_in_transition"]
                    else float(now_s - state["transition_end_s"]),
                    lanes=[network.lane_ids[lane] for lane in lanes],
                    arms=np.cumsum(np.diff(network.lanes["edge"][lanes], prepend=NONE) != 0) - 1,
                    vehicles=readings["vehicles"].copy(),
                    queued=readings["queued"].copy(),
                    approach=approaches[is_on_approach] - first,
                    distance_m=network.lanes["length_m"][signal_detections["lane"]]
                    - signal_detections["position_m"],
                    speed_m_s=signal_detections["speed_m_s"],
                    waiting_s=signal_detections["waiting_s"],
                )
            )
        return views


def observe_cells(view: View) -> Array:
    """Return the occupancy of ten cells on each arm's left lane, and ten across its other lanes."""
    is_leftmost = np.diff(view.arms, append=NONE) != 0
    rows = (2 * view.arms + is_leftmost)[view.approach]
    columns = np.searchsorted(CELL_BOUNDS_M, view.distance_m, "right")
    occupied = np.zeros((2 * (view.arms[-1] + 1), len(CELL_BOUNDS_M) + 1), np.float32)
    occupied[rows, columns] = 1.0
    return occupied[:, :-1].ravel()


def observe_nearest_vehicles(view: View) -> Array:
    """Return the stage, its age, and the proximity and speed of the first three cars by lane."""
    order = np.lexsort((view.distance_m, view.approach))
    approach = view.approach[order]
    rank = np.arange(len(order)) - np.searchsorted(approach, approach)
    cars = np.zeros((len(view.lanes), _NEAREST_COUNT + 1, 2), np.float32)
    cars[approach, np.minimum(rank, _NEAREST_COUNT)] = np.column_stack(
        [
            np.exp(-view.distance_m[order] / _DISTANCE_SCALE_M),
            view.speed_m_s[order] / _SPEED_SCALE_M_S,
        ]
    )
    stage = [view.stage == 0, view.stage / len(view.stages), min(view.green_s / _GREEN_SCALE_S, 1)]
    return np.concatenate([stage, cars[:, :_NEAREST_COUNT].ravel()])


def compute_waiting_reward(before: View, after: View) -> float:
    return float(before.waiting_s.sum() - after.waiting_s.sum())


def compute_queue_reward(before: View, after: View) -> float:
    return -float(after.queued.sum())
