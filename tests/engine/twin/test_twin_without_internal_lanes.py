"""Mechanisms that SUMO shows only in networks without internal lanes."""

import numpy as np
import pytest
from scenario_fixtures import build_crossroads, find_public_scenario

from rightofway import load_scenario
from rightofway.cluster import local_pool
from rightofway.engine.twin.simulator import Twin
from rightofway.tasks.signals.evaluation import run_in_sumo, run_in_twin
from rightofway.tasks.signals.runtime.controller import SignalController


def compute_means(path, metric, seeds):
    """The mean of `metric` under the plan, in the twin and in SUMO."""
    scenario, plan = load_scenario(path), SignalController("plan")
    arguments = run_in_sumo, scenario.config, scenario.network, plan
    sumo_runs = [local_pool.Pool().submit(*arguments, seed).result() for seed in seeds]
    return [
        np.mean([run.metrics[metric] for run in runs])
        for runs in (run_in_twin(Twin(scenario), plan, seeds), sumo_runs)
    ]


def test_a_vehicle_at_the_upstream_stop_line_blocks_insertion(tmp_path):
    path = build_crossroads(tmp_path, {"we": 600}, seconds=900, netconvert=["--no-internal-links"])
    routes = tmp_path / "city.rou.xml"
    flow = '<flow id="exit" begin="0" end="900" period="10"><route edges="cs"/></flow>'
    routes.write_text(routes.read_text().replace("<routes>", f"<routes>{flow}"))
    actual, expected = compute_means(path, "delay_s", [1, 2, 3])
    assert actual == pytest.approx(expected, rel=0.1)


def test_a_minor_road_needs_gaps_for_the_whole_width_of_the_junction(tmp_path):
    flows = {"we": 500, "ew": 500, "ns": 800}
    path = build_crossroads(tmp_path, flows, "priority", 2, netconvert=["--no-internal-links"])
    actual, expected = compute_means(path, "arrived", [1, 2])
    assert actual == pytest.approx(expected, rel=0.05)


def test_delay_on_a_coordinated_nema_corridor_matches_sumo():
    actual, expected = compute_means(find_public_scenario("shallowford"), "delay_s", [1, 2, 3])
    assert actual == pytest.approx(expected, rel=0.15)
