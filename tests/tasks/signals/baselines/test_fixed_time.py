import libsumo
import numpy as np
import pytest
from scenario_fixtures import BUSY_FLOWS, build_crossroads

from rightofway import attach, evaluate, load_scenario, with_fallback
from rightofway.engine.twin.simulator import Twin
from rightofway.scenario.builders import Grid, build
from rightofway.tasks.api import load_controller
from rightofway.tasks.signals.baselines.fixed_time import FixedTimePlanner
from rightofway.tasks.signals.runtime.controller import SignalController, get_link_names
from rightofway.tasks.signals.runtime.signal_system import SignalSystem
from rightofway.tasks.signals.timing.timing_plan import derive_timing_plan
from rightofway.tasks.signals.training.baseline_tuning import SignalTuner


def create_planner(scenario, counts):
    flows = np.array([counts.get(name, 0.0) for name in get_link_names(scenario.network)])
    return FixedTimePlanner(SignalSystem(scenario.network, scenario.programs, flows))


def test_websters_cycle_and_splits(tmp_path):
    scenario = load_scenario(build_crossroads(tmp_path, BUSY_FLOWS), 60)
    cycle = create_planner(scenario, {"wc_0 ce_0": 900, "nc_0 cs_0": 450}).build_webster()["c"]
    # Two yellows of 3 s are lost, and Y is 0.5 + 0.25, so the cycle is (1.5 * 6 + 5) / 0.25.
    assert sorted(seconds - 3 for _, seconds in cycle.slots) == pytest.approx([17, 33], abs=1)


def test_a_green_wave_follows_one_way_traffic(tmp_path):
    one_way = Grid(rows=1, columns=4, block_m=300, entry_veh_h=600, lull_veh_h=100, seconds=900)
    scenario = load_scenario(build(one_way, tmp_path))
    wave_planner = FixedTimePlanner(
        SignalSystem(scenario.network, scenario.programs, SignalTuner(Twin(scenario)).flows_veh_h)
    )
    wave = wave_planner.build_green_wave(80)
    steps_s = np.diff([wave[name].offset_s for name in ("A0", "B0", "C0", "D0")]) % 80
    assert steps_s == pytest.approx([300 / 13.89 / 0.85] * 3, abs=3)
    no_offsets = {name: cycle._replace(offset_s=0) for name, cycle in wave.items()}
    plans = {"wave": wave, "in step": no_offsets}
    results = evaluate(
        scenario,
        {name: SignalController("webster").with_timing_plan(plan) for name, plan in plans.items()},
        seeds=[1],
    )
    wave_s, no_offsets_s = (metrics["delay_s"][0] for metrics in results["controllers"].values())
    assert wave_s < 0.9 * no_offsets_s


def test_tuned_plans_beat_the_original_plan_with_no_faults(grid):
    results = evaluate(grid, ["plan", "fixed-cycle", "green-wave", "webster", "gap-out"], seeds=[1])
    delays_s = {name: metrics["delay_s"][0] for name, metrics in results["controllers"].items()}
    assert not any(results["faults"].values())
    assert max(delays_s, key=delays_s.get) == "plan"
    assert delays_s["fixed-cycle"] < 0.6 * delays_s["plan"]


def record_states(path, controller):
    libsumo.start(["sumo", "-c", str(path), "--no-step-log"])
    control, states = attach(controller, libsumo), []
    for _ in range(300):
        control.step()
        libsumo.simulationStep()
        states.append(libsumo.trafficlight.getRedYellowGreenState("c"))
    libsumo.close()
    return states


def test_the_original_plan_gives_the_same_states_through_the_interlock(tmp_path):
    path = build_crossroads(tmp_path, {"we": 200, "ns": 200}, netconvert=("--tls.allred.time", "2"))
    scenario = load_scenario(path)
    rules = SignalSystem(scenario.network, scenario.programs).rules_by_signal
    replay = SignalController("webster").with_timing_plan(
        derive_timing_plan(scenario.programs, rules, 0.0)
    )
    pairs = zip(record_states(path, "plan"), record_states(path, replay), strict=True)
    assert np.mean([expected == actual for expected, actual in pairs]) > 0.97


def test_a_fixed_plan_is_attached_by_name_or_from_a_file(tmp_path):
    path = build_crossroads(tmp_path, BUSY_FLOWS, seconds=600)
    tuned = SignalTuner(Twin(load_scenario(path))).tune_baseline(SignalController("webster"))
    tuned.save(tmp_path / "webster")
    assert (
        record_states(path, "webster")
        == record_states(path, tmp_path / "webster")
        != record_states(path, "plan")
    )
    with_fallback("max-pressure", tmp_path / "webster").save(tmp_path / "backed")
    assert load_controller(tmp_path / "backed").fallback.timing_plan.keys() == {"c"}
