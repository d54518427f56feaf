"""Tunes the rule-based emergency driver for a scenario, in the twin."""

from collections.abc import Callable

from rightofway.tasks.base.tuning import ParameterValues, Tuner
from rightofway.tasks.driving.runtime.baselines import DriverParams

_RANGES = {
    "cornering_m_s2": (3.5, 8.0),
    "slowing_m_s2": (4.0, 7.0),
    "straddle": (0.0, 1.3),
    "apex_m2": (-4.0, 20.0),
    "look_m": (2.5, 8.0),
    "look_s": (0.15, 0.8),
    "short_m": (1.0, 4.5),
    "braking_m_s2": (3.5, 7.0),
    "headway_s": (0.1, 1.0),
    "standoff_m": (1.0, 6.0),
    "clearance_m": (0.0, 0.5),
    "passing_per_s": (5.0, 100.0),
    "foresight_s": (0.3, 2.5),
    "swerve_s": (0.2, 1.5),
    "swing_m2": (2.0, 14.0),
}


def tune_driver_params(compute_cost: Callable[[DriverParams, int], float]) -> DriverParams:
    """Return the parameters that minimise `compute_cost(params, seed)`."""
    tuner = Tuner[ParameterValues](
        lambda values, seeds: [compute_cost(DriverParams(**values), seed) for seed in seeds]
    )
    return DriverParams(**tuner.run_cross_entropy(DriverParams()._asdict(), _RANGES))
