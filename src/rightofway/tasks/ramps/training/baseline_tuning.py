"""Tunes each baseline for a scenario, so that the comparison with it is fair."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rightofway.engine.twin.simulator import Twin
from rightofway.tasks.base.tuning import (
    FIRST_TUNING_SEED,
    ParameterValues,
    Tuner,
    load_or_compute,
)
from rightofway.tasks.ramps.baselines.model_fitting import compute_metaline_gains, fit_metanet
from rightofway.tasks.ramps.config import ALINEA, AMOC, FIXED_RATE, HERO, METALINE, PI_ALINEA
from rightofway.tasks.ramps.evaluation import create_evaluator
from rightofway.tasks.ramps.runtime.controller import DEFAULT_BASELINE_PARAMS, RampController
from rightofway.tasks.ramps.runtime.meter_system import MeterSystem

COST_METRIC = "time_spent_veh_h"
_OVERFLOW_PENALTY = 0.002  # relative cost increase per vehicle above a ramp's limit
_MAX_TRIPS = 6000  # a larger scenario is tuned with fewer candidates


class RampTuner:
    """Defines the ramp searches for `Tuner`. Laws that extend ALINEA start at its optimum."""

    def __init__(self, twin: Twin, meters: MeterSystem) -> None:
        self._twin, self._meters = twin, meters
        relative_size = max(len(twin.scenario.demand.trips) / _MAX_TRIPS, len(meters.names) / 6, 1)
        self._budget_divisor = 1 if relative_size < 2 else 2 if relative_size < 4 else 4

    def tune_baseline(self, kind: str) -> RampController:
        return self._build_controller(kind, self._get_tuned_values(kind))

    def _get_tuned_values(self, kind: str) -> ParameterValues:
        return self._load_or_compute(kind, lambda: self._search_values(kind))

    def _load_or_compute(self, key: str, compute: Any) -> Any:
        config = replace(self._meters.config, coordination="neighbours", speed_limits=False)
        return load_or_compute(self._twin.scenario, "ramps", (key, config), compute)

    def _search_values(self, kind: str) -> ParameterValues:
        config, defaults, candidate_count = self._meters.config, DEFAULT_BASELINE_PARAMS, 8
        if kind == FIXED_RATE:
            ranges = {
                "rate_veh_h": (config.min_rate_veh_h, config.max_rate_veh_h),
                "start_share": (0.6, 1.3),
            }
        elif kind == ALINEA:
            ranges = {
                "target": (10.0, 20.0),
                "gain": (20.0, 120.0),
                "period_s": (10.0, 40.0),
                "start_share": (0.6, 1.0),
                "queue_share": (0.7, 1.0),
            }
            candidate_count = 16
        else:
            defaults = self._get_tuned_values(ALINEA)
            ranges = {"target": (defaults["target"] - 2, defaults["target"] + 2)}
            extra_ranges: dict[str, dict[str, tuple[float, float]]] = {
                PI_ALINEA: {"proportional": (20.0, 120.0), "gain": (10.0, 80.0)},
                METALINE: {"gain": (20.0, 120.0), "coupling": (1.0, 4.0)},
                HERO: {"recruit_share": (0.05, 0.5)},
                AMOC: {"caution": (0.8, 1.05)},
            }
            ranges |= extra_ranges[kind]
            defaults |= {"proportional": 60.0} if kind == PI_ALINEA else {}
        tuner = Tuner[ParameterValues](
            lambda values, seeds: self._compute_costs(self._build_controller(kind, values), seeds)
        )
        return tuner.run_successive_halving(
            defaults,
            ranges,
            max(candidate_count // self._budget_divisor, 2),
            4 if self._budget_divisor == 1 else 2,
        )

    def _compute_costs(self, controller: RampController, seeds: list[int]) -> list[float]:
        limits_veh, names = self._meters.tables.meters["limit_veh"], self._meters.names
        costs = []
        for run in create_evaluator(self._twin, self._meters, controller)(seeds, None):
            queues_veh = np.array([run.metrics[f"max_queue_{name}_veh"] for name in names])
            costs.append(
                run.metrics[COST_METRIC]
                * (1 + _OVERFLOW_PENALTY * (queues_veh - limits_veh).clip(0).sum())
            )
        return costs

    def _build_controller(self, kind: str, values: ParameterValues) -> RampController:
        metadata: dict[str, Any] = {"law": values}
        parameters, meters = {}, self._meters
        if kind == METALINE:
            design_values = values["period_s"], values["gain"], values.get("coupling", 2.0)
            parameters["gains"], metadata["meters"] = (
                compute_metaline_gains(meters, *design_values),
                meters.names,
            )
        if kind == AMOC:
            physics = self._model["physics"]
            scaled_physics = physics | {
                "critical": physics["critical"] * values.get("caution", 1.0)
            }
            metadata |= self._model | {"physics": scaled_physics, "meters": meters.names}
            metadata["cells"] = len(meters.tables.cells)
        return RampController(kind, parameters, metadata, config=meters.config)

    @cached_property
    def _model(self) -> dict[str, Any]:
        seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + 4 // self._budget_divisor)
        return self._load_or_compute("model", lambda: fit_metanet(self._twin, self._meters, seeds))
