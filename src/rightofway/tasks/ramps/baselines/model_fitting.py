"""Fits the baselines' motorway models: METANET for AMOC, and a linear model for METALINE."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import solve_discrete_are
from scipy.optimize import least_squares

from rightofway.engine.twin.simulator import Twin
from rightofway.jit.decorators import jit_entry
from rightofway.jit.records import NONE, Array, Table, create_table
from rightofway.tasks.base.sim_batch import EpisodeState
from rightofway.tasks.base.task_spec import PLAN
from rightofway.tasks.ramps.baselines import metanet
from rightofway.tasks.ramps.baselines.metanet import METANET_PARAMS, SEGMENT, SEGMENT_STATE
from rightofway.tasks.ramps.runtime.control_step import run_episode
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.ramps.runtime.meter_system import CELL_M, MAX_GROUP_SIZE, MeterSystem
from rightofway.tasks.ramps.runtime.sensing import CAR_LENGTH_M
from rightofway.tasks.ramps.runtime.state import create_controller_state

_SEGMENT_CELLS, _MIN_SEGMENT_CELLS = 9, 7  # traffic must not cross a whole segment in one step
_PADDING_CELLS = 30  # modelled beyond a group's outer merges
_PREDICTION_STEPS = 12  # the horizon of the predictions that are fitted
_FIXED_PARAMS = {"jam": 1000 / 7.5, "softening": 20.0}
# Each has an initial value, a lower bound and an upper bound.
_FITTED_PARAMS = {
    "free_km_h": (110.0, 60.0, 140.0),
    "critical": (28.0, 15.0, 50.0),
    "exponent": (2.2, 1.0, 5.0),
    "relaxation_s": (18.0, 10.0, 60.0),
    "anticipation": (30.0, 5.0, 90.0),
    "merging": (0.5, 0.0, 4.0),
}
_WAVE_SPEED_KM_H = 40.0  # of a density disturbance, just below capacity


def fit_metanet(twin: Twin, meters: MeterSystem, seeds: Sequence[int]) -> dict[str, Any]:
    """Return the segments, and the parameters that best predict two unmetered minutes ahead."""
    segments = _build_segments(meters)
    runs = [_record_traffic(twin, meters, segments, seed) for seed in seeds]
    observed = np.concatenate(runs, dtype=SEGMENT_STATE)
    flows = (observed["density"] * observed["speed_km_h"]).mean(0) * segments["lanes"]
    mainline_flows = (flows - observed["rate_veh_h"].mean(0))[1:]
    segments["keeps"] = np.append(1.0, (mainline_flows + 1) / (flows[:-1] + 1)).clip(0.0, 2.0)
    errors = np.zeros((len(observed) // _PREDICTION_STEPS, len(segments), 2))

    def compute_residuals(values: Array) -> Array:
        physics = create_table(
            METANET_PARAMS, [_FIXED_PARAMS | dict(zip(_FITTED_PARAMS, values, strict=True))]
        )
        _compute_prediction_errors(
            physics, segments, observed, np.zeros(len(segments), SEGMENT_STATE), errors
        )
        return errors.flatten()

    initial_values, low, high = np.array(list(_FITTED_PARAMS.values())).T
    fitted_values = least_squares(
        compute_residuals, initial_values, bounds=(low, high), x_scale=high - low, max_nfev=25
    ).x
    return {
        "physics": _FIXED_PARAMS | dict(zip(_FITTED_PARAMS, fitted_values.tolist(), strict=True)),
        "segments": [dict(zip(SEGMENT.names or (), row, strict=True)) for row in segments.tolist()],
    }


def compute_metaline_gains(
    meters: MeterSystem, period_s: float, gain: float, coupling: float
) -> Array:
    """Return the gains of a linear-quadratic regulator with integral action, for each group.

    The input cost is such that a single meter would have about ALINEA's `gain`. `coupling` is the
    weight of a merge's error relative to that of the merge upstream.
    """
    meter_table, cells = meters.tables.meters, meters.tables.cells
    gains = np.zeros((len(meter_table), MAX_GROUP_SIZE, 2))
    for first, end in np.unique(meter_table[["first_peer", "end_peer"]]).tolist():
        merges_m, meter_count = meter_table["merge_m"][first:end], end - first
        lengths_km = np.diff(merges_m, append=merges_m[-1] + 1000).clip(300) / 1000
        lanes = cells["lanes"][(merges_m / CELL_M + 0.5).astype(int)].clip(1)
        retention = np.exp(-_WAVE_SPEED_KM_H * period_s / 3600 / lengths_km)
        transition = np.diag(retention) + np.diag((1 - retention[1:]) * lanes[:-1] / lanes[1:], -1)
        # Per cent per veh/h.
        input_gains = np.diag((1 - retention) / (_WAVE_SPEED_KM_H * lanes) * CAR_LENGTH_M / 10)
        # The state is each occupancy's change and its error, and the input each rate's change.
        system = np.block(
            [[transition, np.zeros((meter_count, meter_count))], [transition, np.eye(meter_count)]]
        )
        inputs = np.vstack([input_gains, input_gains])
        error_weights = coupling ** (np.arange(meter_count) - (meter_count - 1.0))
        state_cost = np.diag(np.append(error_weights, error_weights))
        input_cost = np.eye(meter_count) / gain**2
        riccati_solution = solve_discrete_are(system, inputs, state_cost, input_cost)
        feedback = np.linalg.solve(
            input_cost + inputs.T @ riccati_solution @ inputs, inputs.T @ riccati_solution @ system
        )
        gains[first:end, :meter_count] = feedback.reshape(meter_count, 2, meter_count).transpose(
            0, 2, 1
        )
    return gains


def _build_segments(meters: MeterSystem) -> Table:
    """Return a stretch for each group of meters, with a segment starting at each merge."""
    meter_table, cells, segments = meters.tables.meters, meters.tables.cells, list[dict[str, Any]]()
    for first, end in np.unique(meter_table[["first_peer", "end_peer"]]).tolist():
        merge_cells = (meter_table["merge_m"][first:end] / CELL_M + 0.5).astype(int)
        cell_range = np.arange(
            merge_cells[0] - _PADDING_CELLS, min(merge_cells[-1] + _PADDING_CELLS, len(cells))
        )
        cell_range = cell_range[cells["lanes"][cell_range] > 0]
        meter_by_cell = {int(cell_range[0]): NONE}
        for index, merge_cell in enumerate(merge_cells.tolist(), first):
            is_first = index == first and merge_cell - cell_range[0] < _MIN_SEGMENT_CELLS
            meter_by_cell[
                max(meter_by_cell)
                if is_first
                else max(merge_cell, max(meter_by_cell) + _MIN_SEGMENT_CELLS)
            ] = index
        stretch = []
        for start, stop in pairwise(
            [*meter_by_cell, max(cell_range[-1] + 1, max(meter_by_cell) + _MIN_SEGMENT_CELLS)]
        ):
            boundaries = np.linspace(start, stop, max((stop - start + 2) // _SEGMENT_CELLS, 1) + 1)
            for first_cell, end_cell in pairwise(boundaries.round().astype(int).tolist()):
                meter = meter_by_cell[start] if first_cell == start else NONE
                head_count = meter_table["end_head"][meter] - meter_table["first_head"][meter]
                lanes = cells["lanes"][first_cell:end_cell]
                stretch.append(
                    {
                        "length_km": (end_cell - first_cell) * CELL_M / 1000,
                        "lanes": lanes.sum() / max((lanes > 0).sum(), 1) or 1.0,
                        "ramp_veh_h": head_count * meters.config.max_rate_veh_h * (meter != NONE),
                        "meter": meter,
                        "first_cell": first_cell,
                        "end_cell": end_cell,
                    }
                )
        segments += [row | {"end_stretch": len(segments) + len(stretch)} for row in stretch]
    return create_table(SEGMENT, segments)


def _record_traffic(twin: Twin, meters: MeterSystem, segments: Table, seed: int) -> Table:
    """Return `SEGMENT_STATE` [step, segment], for a multiple of `_PREDICTION_STEPS` steps."""
    params = RampController(PLAN).build_params(meters)._replace(segments=segments)
    sim_state, config = twin.create_state(seed), twin.scenario.config
    episode = EpisodeState(sim_state, create_controller_state(meters, params, sim_state.time_s))
    prediction_count = max(
        int((config.end_s - config.begin_s) / metanet.STEP_S) // _PREDICTION_STEPS, 1
    )
    observed = np.zeros((prediction_count * _PREDICTION_STEPS, len(segments)), SEGMENT_STATE)
    for row in observed:
        run_episode(twin.network_model, meters.tables, params, episode, metanet.STEP_S)
        row[:] = episode.controller_state.traffic[0]
    return observed


@jit_entry
def _compute_prediction_errors(
    physics: Table, segments: Table, observed: Table, predicted: Table, errors: Array
) -> None:
    """Write each prediction's speed and density errors, with the observed inflows as inputs."""
    for prediction in range(len(errors)):
        begin, first = prediction * _PREDICTION_STEPS, 0
        last = begin + _PREDICTION_STEPS - 1
        while first < len(segments):
            end = segments[first].end_stretch
            for index in range(first, end):
                predicted[index] = observed[begin, index]
                predicted[index].queue_veh = 0.0
            for step in range(begin + 1, last + 1):
                origin = observed[step, first]
                predicted[first].origin_veh_h = (
                    origin.density * origin.speed_km_h * segments[first].lanes
                )
                for index in range(first, end):
                    segment_state = predicted[index]
                    segment_state.demand_veh_h = segment_state.rate_veh_h = observed[
                        step, index
                    ].rate_veh_h
                metanet.step_metanet(physics, segments, predicted, first, end)
            for index in range(first, end):
                errors[prediction, index, 0] = (
                    predicted[index].speed_km_h - observed[last, index].speed_km_h
                )
                errors[prediction, index, 1] = (
                    predicted[index].density - observed[last, index].density
                )
            first = end
