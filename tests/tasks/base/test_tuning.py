import pytest

from rightofway.tasks.base.tuning import FIRST_TUNING_SEED, Tuner

RANGES, DEFAULTS = {"gain": (0.0, 10.0)}, {"gain": 4.0, "period_s": 30.0}


def create_quadratic_tuner(optimum):
    return Tuner(lambda values, seeds: [(values["gain"] - optimum) ** 2 for _ in seeds])


def test_selection_stops_after_two_consecutive_high_costs():
    candidates = iter([5.0, 4.0, 9.0, 4.5, 9.0, 9.0, 1.0])
    tuner = Tuner(lambda cost, seeds: [cost for _ in seeds])
    assert tuner.select_best(candidates, stop_ratio=1.3) == 4.0
    assert list(candidates) == [1.0]


def test_successive_halving_doubles_the_seeds_of_the_better_half():
    seed_indices = []

    def compute_costs(values, seeds):
        seed_indices.append([seed - FIRST_TUNING_SEED for seed in seeds])
        return [abs(values["gain"] - 7) for _ in seeds]

    best = Tuner(compute_costs).run_successive_halving(DEFAULTS, RANGES, 8, 2)
    assert seed_indices == [[0, 1]] * 8 + [[2, 3]] * 4 + [[4, 5, 6, 7]] * 2
    assert best == pytest.approx({"gain": 7, "period_s": 30}, abs=1.25)


def test_cross_entropy_approaches_the_optimum_and_keeps_better_defaults():
    best = create_quadratic_tuner(5.0).run_cross_entropy(DEFAULTS, RANGES)
    assert best == pytest.approx({"gain": 5, "period_s": 30}, abs=0.3)
    assert create_quadratic_tuner(4.0).run_cross_entropy(DEFAULTS, RANGES) == DEFAULTS
