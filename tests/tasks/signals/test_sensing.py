from contextlib import closing
from dataclasses import replace
from statistics import fmean

import gymnasium
import numpy as np
import pytest
from scenario_fixtures import BUSY_FLOWS, build_crossroads, find_public_scenario

import rightofway
from rightofway import InputError, evaluate, load_scenario
from rightofway.cluster.local_pool import Pool
from rightofway.engine.twin.simulator import Twin, TwinEngine
from rightofway.scenario.builders import Junction, build
from rightofway.tasks.api import load_controller
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.policy.features import create_initial_weights
from rightofway.tasks.signals.runtime.control_loop import SignalControlLoop
from rightofway.tasks.signals.runtime.controller import create_learned_controller
from rightofway.tasks.signals.task import SignalTask

UNTRAINED = create_learned_controller(create_initial_weights())
CONFIGS = {
    "loops": SignalConfig(sensing="loops"),
    "connected": SignalConfig(sensing="connected"),
    "near": SignalConfig(camera_range_m=40),
}


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return load_scenario(
        build_crossroads(tmp_path_factory.mktemp("city"), BUSY_FLOWS, lanes=2, seconds=900)
    )


def iter_control_steps(scenario, config, seconds=900):
    """Yield the control loop and the unfiltered detections at each step."""
    twin = Twin(scenario)
    engine = TwinEngine(twin.network_model, twin.create_state(1))
    binding = replace(UNTRAINED, config=config).bind_network(
        scenario.network, scenario.programs, scenario.additionals
    )
    control = SignalControlLoop(engine, *binding)
    for _ in range(seconds):
        control.step()
        yield control, engine.observe()
        engine.step()


def test_loops_detect_only_vehicles_over_them_and_count_discharges(scenario):
    discharged_count, lengths_m = 0, scenario.network.lanes["length_m"]
    for control, _ in iter_control_steps(scenario, CONFIGS["loops"]):
        to_line_m = lengths_m[control.detections["lane"]] - control.detections["position_m"]
        assert ((to_line_m <= 8) | (np.abs(to_line_m - 80) < 4)).all()
        discharged_count += control.controller_state.readings.approaches["discharged_veh"].sum()
    entry_count = control.engine.state.lanes["entry_count"][
        scenario.network.lanes["kind"] == 0
    ].sum()
    assert discharged_count == pytest.approx(entry_count, rel=0.1)


def test_a_loop_in_the_scenario_is_used_as_the_advance_loop(tmp_path):
    path = build_crossroads(
        tmp_path, BUSY_FLOWS, seconds=60, config='<additional-files value="loops.xml"/>'
    )
    loop = '<inductionLoop id="a" lane="wc_0" pos="-120" file="NUL"/>'
    path.with_name("loops.xml").write_text(f"<additional>{loop}</additional>")
    control, _ = next(iter_control_steps(load_scenario(path), CONFIGS["loops"]))
    loops = control.tables.sensors.loops
    assert sorted(loops["to_line_m"][loops["to_line_m"] > 0]) == pytest.approx([83.34] * 3 + [120])


def test_the_stated_share_of_vehicles_is_connected_and_stays_so(scenario):
    detected_tracks, undetected_tracks = set(), set()
    for control, all_detections in iter_control_steps(scenario, CONFIGS["connected"]):
        detected_tracks |= set(control.detections["track"])
        undetected_tracks |= set(all_detections["track"]) - set(control.detections["track"])
    assert not detected_tracks & undetected_tracks
    assert len(detected_tracks) / len(detected_tracks | undetected_tracks) == pytest.approx(
        0.2, abs=0.05
    )


@pytest.mark.parametrize(("name", "min_correlation"), [("loops", 0.8), ("connected", 0.3)])
def test_the_estimated_queue_follows_the_real_one(scenario, name, min_correlation):
    estimated, actual = [], []
    for control, all_detections in iter_control_steps(scenario, CONFIGS[name]):
        lanes = control.signals.approach_lanes
        estimated += control.controller_state.readings.approaches["queued"].tolist()
        actual += [
            (all_detections["lane"][all_detections["speed_m_s"] < 3] == lane).sum()
            for lane in lanes
        ]
    assert np.corrcoef(estimated, actual)[0, 1] > min_correlation


def test_every_kind_of_sensing_beats_the_plan_legally_in_sumo(scenario):
    controllers = {name: replace(UNTRAINED, config=config) for name, config in CONFIGS.items()}
    controllers["none connected"] = replace(
        UNTRAINED, config=SignalConfig(sensing="connected", connected_share=0)
    )
    results = evaluate(scenario, controllers | {"plan": "plan"}, seeds=[1, 2])
    delays_s = {name: fmean(metrics["delay_s"]) for name, metrics in results["controllers"].items()}
    assert not any(results["faults"].values())
    assert max(delays_s[name] for name in CONFIGS) < delays_s["plan"]


def test_loops_on_short_lanes_raise_no_false_alarm():
    controller = rightofway.with_fallback(replace(UNTRAINED, config=CONFIGS["loops"]), "gap-out")
    results = evaluate(
        load_scenario(find_public_scenario("ingolstadt7"), 1200),
        controller,
        engine="twin",
        seeds=[1],
    )
    assert not [
        switch for switch in results["switches"]["learned"][0] if "misses" in switch["reason"]
    ]


def test_a_controller_keeps_the_sensing_that_it_was_trained_with(scenario, tmp_path):
    trained = rightofway.train(scenario.config.path, tmp_path, steps=30_000, sensing="LOOPS")
    stored = load_controller(trained.folder.controller)
    assert stored.config == CONFIGS["loops"]
    stored_results, overridden_results = (
        evaluate(scenario, stored, engine="twin", seeds=[1], **settings)["controllers"]
        for settings in ({}, {"sensing": "connected"})
    )
    assert stored_results != overridden_results


def test_an_environment_shows_only_what_is_sensed(scenario):
    counts = {}
    for sensing in ("cameras", "connected"):
        env = gymnasium.make(
            "rightofway/Signal-v0",
            scenario=scenario,
            sensing=sensing,
            observation=lambda view: [len(view.speed_m_s)],
        )
        env.reset(seed=1)
        counts[sensing] = sum(env.step(step // 4 % 2)[0][0] for step in range(150))
    assert 0.1 < counts["connected"] / counts["cameras"] < 0.3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sensing": "radar"}, "sensing is 'radar'"),
        ({"sensing": "connected", "connected_share": 20}, "connected_share is 20"),
        ({"sensing": "loops", "camera_range_m": 50}, "camera_range_m is set"),
        ({"signals": "A0,Z9"}, "signal 'Z9': there is none of that name among A0"),
        ({"signals": []}, "signals is empty"),
    ],
)
def test_an_invalid_config_is_rejected(settings, message, grid, tmp_path):
    with pytest.raises(InputError, match=message):
        evaluate(grid, "actuated", **settings)
    with pytest.raises(InputError, match=message):
        rightofway.train("grid", tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_two_wheelers_abreast_are_controlled_and_the_twin_follows(tmp_path):
    path = build(Junction(two_wheeler_share=0.6, vehicles=500, seconds=600, arm_m=200), tmp_path)
    sumo, twin = (
        evaluate(path, ["plan", UNTRAINED], engine=engine, seeds=[1]) for engine in ("sumo", "twin")
    )
    plan, learned = sumo["controllers"].values()
    assert sumo["faults"]["learned"] == {}
    assert learned["delay_motorcycle_s"] < plan["delay_motorcycle_s"]
    assert learned["delay_s"] < plan["delay_s"]
    assert twin["controllers"]["learned"]["delay_s"] == pytest.approx(learned["delay_s"], rel=0.35)


@pytest.mark.parametrize(
    ("name", "logged_metric"), [("connected", "trial_cost_s"), ("loops", "entropy")]
)
def test_ppo_trains_the_default_policy_unless_sensing_is_connected(scenario, name, logged_metric):
    with closing(
        SignalTask(scenario, CONFIGS[name]).create_trainer(TrainingConfig(), Pool())
    ) as trainer:
        trainer.train_iteration(0.0)
        assert logged_metric in trainer.train_iteration(0.0)
