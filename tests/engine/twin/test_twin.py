"""The twin's capacity and delay against SUMO's, its determinism, and its invariants."""

from statistics import median

import numpy as np
import pytest
from scenario_fixtures import BUSY_FLOWS, build_crossroads, find_public_scenario

from rightofway import evaluate, load_scenario
from rightofway.cluster import local_pool
from rightofway.engine.twin.simulator import Twin, collect_trip_results, compute_state_metrics
from rightofway.engine.twin.state import DRIVING
from rightofway.engine.twin.step import advance_simulation
from rightofway.scenario.network import INTERNAL
from rightofway.tasks.signals.evaluation import run_in_sumo, run_in_twin
from rightofway.tasks.signals.runtime.controller import SignalController

# Each demand exceeds the junction's capacity, so arrivals measure the capacity of one mechanism.
MECHANISMS = {
    "saturation flow": ("traffic_light", {"we": 1500}, 1),
    "turning saturation flow": ("traffic_light", {"ws": 1500}, 1),
    "permissive turn": ("traffic_light", {"wn": 600, "ew": 400}, 1),
    "passing a waiting turn": ("traffic_light", {"wn": 200, "we": 800, "ew": 900, "ns": 300}, 2),
    "crossing a major road": ("priority", {"we": 500, "ew": 500, "ns": 800}, 1),
    "merging": ("priority", {"we": 900, "se": 1000}, 1),
    "turning off a major road": ("priority", {"wn": 1000, "ew": 900}, 1),
    "stop sign": ("priority_stop", {"we": 500, "ns": 800}, 1),
    "all-way stop": ("allway_stop", {"we": 600, "ns": 600, "ew": 600}, 1),
    "insertion": ("priority", {"we": 3000}, 1),
}


@pytest.mark.parametrize("name", MECHANISMS)
def test_capacity_matches_sumo(name, tmp_path):
    kind, flows, lanes = MECHANISMS[name]
    scenario = load_scenario(build_crossroads(tmp_path, flows, kind, lanes))
    plan = SignalController("plan")
    sumo = (
        local_pool.Pool().submit(run_in_sumo, scenario.config, scenario.network, plan, 1).result()
    )
    twin = run_in_twin(Twin(scenario), plan, [1])[0]
    assert sumo.metrics["arrived"] < 0.95
    assert twin.metrics["arrived"] == pytest.approx(sumo.metrics["arrived"], rel=0.08)


@pytest.mark.parametrize("name", ["cologne1", "cologne8", "ingolstadt7", "grid"])
def test_delay_on_real_networks_matches_sumo(name):
    scenario, controllers = (
        load_scenario(find_public_scenario(name), seconds=1800),
        ["plan", "max-pressure"],
    )
    sumo, twin = (
        evaluate(scenario, controllers, engine=engine, seeds=[1, 2, 3])["controllers"]
        for engine in ("sumo", "twin")
    )
    for controller in controllers:
        assert median(twin[controller]["delay_s"]) == pytest.approx(
            median(sumo[controller]["delay_s"]), rel=0.2
        )


def test_half_second_steps_match_sumo(tmp_path):
    path = build_crossroads(tmp_path, BUSY_FLOWS, config='<step-length value="0.5"/>')
    sumo, twin = (
        evaluate(path, "plan", engine=engine, seeds=[1, 2])["controllers"]["plan"]
        for engine in ("sumo", "twin")
    )
    assert np.mean(twin["delay_s"]) == pytest.approx(np.mean(sumo["delay_s"]), rel=0.15)


def run_steps(twin, state, step_count=600):
    advance_simulation(twin.network_model, state, step_count)
    return collect_trip_results(state).tolist()


def test_same_seed_gives_same_trips(grid_twin):
    first, repeated, other = (
        run_steps(grid_twin, grid_twin.create_state(seed)) for seed in (1, 1, 2)
    )
    assert first == repeated != other


def test_state_copy_is_independent_and_reproduces_the_original(grid_twin):
    state = grid_twin.create_state(1)
    run_steps(grid_twin, state, 300)
    copy = state.copy()
    expected = run_steps(grid_twin, state, 300)
    assert copy.time_s == 300
    assert run_steps(grid_twin, copy, 300) == expected


def test_randomized_demand_has_the_scenario_mean(grid_twin):
    states = [grid_twin.create_state(seed, vary=True) for seed in range(20)]
    counts = [len(state.vehicles) for state in states]
    assert len(set(counts)) > 10
    assert np.mean(counts) == pytest.approx(len(grid_twin.create_state(0).vehicles), rel=0.06)


def test_vehicles_never_overlap_and_none_is_lost(tmp_path):
    twin = Twin(
        load_scenario(
            build_crossroads(tmp_path, {k: 2 * v for k, v in BUSY_FLOWS.items()}, lanes=2)
        )
    )
    state = twin.create_state(3)
    for _ in range(300):
        advance_simulation(twin.network_model, state, 6)
        driving = state.vehicles[state.vehicles["status"] == DRIVING]
        followers = driving[driving["leader"] >= 0]
        leaders = state.vehicles[followers["leader"]]
        assert (leaders["position_m"] - leaders["length_m"] >= followers["position_m"]).all()
    assert compute_state_metrics(twin, state)["vehicles"] == pytest.approx(
        len(state.vehicles), abs=2
    )


def test_blocked_exit_spills_back_and_keeps_the_junction_clear(tmp_path):
    path = build_crossroads(tmp_path, {"we": 1200}, "priority", seconds=600)
    routes = tmp_path / "city.rou.xml"
    stop = '<stop lane="ce_0" endPos="100" duration="900"/>'
    stopped_vehicle = f'<vehicle id="x" depart="0"><route edges="ce"/>{stop}</vehicle>'
    routes.write_text(routes.read_text().replace("<routes>", f"<routes>{stopped_vehicle}"))
    scenario = load_scenario(path)
    twin = Twin(scenario)
    state = twin.create_state(1)
    advance_simulation(twin.network_model, state, 600)
    driving = state.vehicles[state.vehicles["status"] == DRIVING]
    assert len(driving) == pytest.approx((100 + 193) / 7.5, abs=2)
    assert not (scenario.network.lanes["kind"][driving["lane"]] == INTERNAL).any()
    assert compute_state_metrics(twin, state)["delay_s"] > 200  # includes pending vehicles
