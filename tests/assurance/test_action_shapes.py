import numpy as np
import pytest

from rightofway import InputError, evaluate, load_scenario, wrap_policy


def return_scores(observation, mask):
    return np.zeros(7)


@pytest.mark.parametrize(
    ("task", "scenario_name"), [("signals", "grid"), ("ramps", "motorway"), ("vehicles", "highway")]
)
def test_a_policy_that_returns_the_wrong_shape_falls_back(task, scenario_name):
    scenario, controller = load_scenario(scenario_name, 60), wrap_policy(return_scores, task=task)
    results = evaluate(scenario, controller, engine="twin", seeds=[1])
    switch = results["switches"]["learned"][0][0]
    assert switch["to"] == "plan"
    assert "the policy returned an action of shape (7,); expected " in switch["reason"]
    with pytest.raises(InputError, match=r"the policy returned an action of shape \(7,\)"):
        evaluate(scenario, controller.without_fallback(), engine="twin", seeds=[1])
