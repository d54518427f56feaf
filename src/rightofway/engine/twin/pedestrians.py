"""Pedestrians: each reaches its crossings in order, waits for green, and blocks turning traffic."""

import numpy as np

from rightofway.engine.base import PERMITTED, PROTECTED
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import INFINITY, PEDESTRIAN_STATE, SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Table

_WALKING_SPEED_M_S = 1.3
_BLOCKING_LENGTH_M = 9.0  # maximum walked distance over which a pedestrian blocks vehicles


def sample_pedestrians(
    walks: Table, rng: np.random.Generator, window_s: tuple[float, float], jitter_s: float
) -> Table:
    """Return a `PEDESTRIAN_STATE` row per person, sorted by arrival at the first crossing."""
    first_walks = np.flatnonzero(walks["is_first"])
    due_s = walks["time_offset_s"][first_walks] + rng.normal(0, jitter_s, len(first_walks))
    due_s[(due_s < window_s[0]) | (due_s >= window_s[1])] = INFINITY
    order = np.argsort(due_s, kind="stable")
    pedestrians = np.zeros(len(first_walks), PEDESTRIAN_STATE)
    pedestrians["due_s"], pedestrians["walk"] = due_s[order], first_walks[order]
    return pedestrians


@jit_kernel
def move_pedestrians(model: NetworkModel, state: SimulationState) -> None:
    counters = state.counters[0]
    while (
        counters.released_pedestrian_count < len(state.pedestrians)
        and state.pedestrians[counters.released_pedestrian_count].due_s <= counters.time_s
    ):
        state.active_pedestrians[counters.active_pedestrian_count] = (
            counters.released_pedestrian_count
        )
        counters.active_pedestrian_count += 1
        counters.released_pedestrian_count += 1
    active_count = 0
    for slot in range(counters.active_pedestrian_count):
        state.active_pedestrians[active_count] = state.active_pedestrians[slot]
        active_count += _advance_pedestrian(model, state, state.active_pedestrians[slot])
    counters.active_pedestrian_count = active_count


@jit_kernel
def _advance_pedestrian(model: NetworkModel, state: SimulationState, index: int) -> bool:
    """Update pedestrian `index`. Return False once it has entered its last crossing."""
    pedestrian, now_s = state.pedestrians[index], state.counters[0].time_s
    if pedestrian.due_s > now_s:
        return True
    link = model.links[model.walks[pedestrian.walk].link]
    crossing, aspect = state.lanes[link.to_lane], state.aspects[link.aspect]
    if (aspect != PROTECTED) & (aspect != PERMITTED):
        pedestrian.waiting_s += model.step_s
        crossing.time_loss_s += model.step_s
        # covers the next step's signal decisions
        crossing.called_until_s = now_s + 1.5 * model.step_s
        return True
    crossing.entry_count += 1
    crossing.pedestrian_until_s = (
        now_s + min(model.lanes[link.to_lane].length_m, _BLOCKING_LENGTH_M) / _WALKING_SPEED_M_S
    )
    pedestrian.walk += 1
    if pedestrian.walk == len(model.walks) or model.walks[pedestrian.walk].is_first:
        return False
    pedestrian.due_s = now_s + model.walks[pedestrian.walk].time_offset_s
    return True
