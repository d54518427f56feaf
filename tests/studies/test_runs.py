import csv
import json
import subprocess
import sys
import time
import tomllib
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenario_fixtures import BUSY_FLOWS, build_crossroads

import rightofway
from rightofway import DivergedError, InputError
from rightofway.cli import main
from rightofway.learn.settings import DqnSettings
from rightofway.scenario.perturbations import Perturbation
from rightofway.studies.checkpoint import Checkpoint
from rightofway.studies.config import Settings, read_settings
from rightofway.tasks.api import load_controller
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.task import SignalTask


@pytest.fixture(scope="module")
def scenario_path(tmp_path_factory):
    return build_crossroads(tmp_path_factory.mktemp("city"), BUSY_FLOWS, lanes=2, seconds=600)


def read_curve(out):
    return list(csv.DictReader((out / "curve.csv").read_text().splitlines()))


@pytest.mark.parametrize(
    ("algo", "steps"),
    [("q", 300_000), ("dqn", 80_000), ("ppo", 150_000), ("sac", 80_000), ("es", 1_000_000)],
)
def test_each_learner_beats_the_plan_in_sumo_from_random_weights(
    algo, steps, scenario_path, tmp_path
):
    trained = rightofway.train(
        scenario_path, tmp_path, algo=algo, steps=steps, init="random", no_fallback=True
    )
    results = rightofway.evaluate(
        scenario_path, {"plan": "plan", "learned": trained.folder.controller}, seeds=[1, 2]
    )
    plan_delay_s, learned_delay_s = (
        np.mean(metrics["delay_s"]) for metrics in results["controllers"].values()
    )
    assert learned_delay_s < 0.75 * plan_delay_s
    assert results["faults"]["learned"] == {}


def test_a_run_writes_curves_and_a_config_that_reproduces_it(scenario_path, tmp_path):
    options = ["--algo", "dqn", "--steps", "8000", "--no-fallback", "--learner.hidden", "[8, 8]"]
    with pytest.raises(SystemExit, match="0"):
        main(["train", str(scenario_path), *options, "--out", str(tmp_path / "a")])
    saved = tomllib.loads((tmp_path / "a" / "config.toml").read_text())
    assert (saved["algo"], saved["learner"]["hidden"]) == ("dqn", [8, 8])
    assert saved["learner"]["batch"] == DqnSettings.batch
    assert float(read_curve(tmp_path / "a")[-1]["delay_s"]) > 0
    assert b"delay_s" in next((tmp_path / "a" / "tensorboard").iterdir()).read_bytes()
    repeated = rightofway.train(
        scenario_path, tmp_path / "b", config=tmp_path / "a" / "config.toml"
    )
    assert (
        repeated.folder.controller.read_bytes()
        == (tmp_path / "a" / "controller.safetensors").read_bytes()
    )


@pytest.mark.parametrize(("algo", "steps"), [("es", 1_500_000), ("ppo", 200_000)])
def test_a_killed_run_resumes_from_its_checkpoint(algo, steps, scenario_path, tmp_path):
    command = [sys.executable, "-m", "rightofway", "train", scenario_path, "--out", tmp_path]
    process = subprocess.Popen([*command, "--algo", algo, "--steps", str(steps), "--no-fallback"])
    while process.poll() is None and not (
        (tmp_path / "curve.csv").exists() and len(read_curve(tmp_path)) > 8
    ):
        time.sleep(0.05)
    process.kill()
    process.wait()
    before = read_curve(tmp_path)
    assert 0 < int(before[-1]["steps"]) < steps
    with pytest.raises(InputError, match="another seed"):
        rightofway.train(scenario_path, tmp_path, resume=True, seed=5)
    subprocess.run([*command, "--resume"], check=True)
    after = [int(row["steps"]) for row in read_curve(tmp_path)]
    assert after[: len(before)] == [int(row["steps"]) for row in before]
    assert after == sorted(after)
    assert after[-1] >= steps


def test_a_nan_raises_diverged_error_and_keeps_the_last_valid_checkpoint(
    scenario_path, tmp_path, monkeypatch
):
    from rightofway.tasks.signals.env import SignalBatchEnv

    step, calls = SignalBatchEnv.step, iter(range(10**9))

    def step_with_nan_rewards(env, actions):
        result = step(env, actions)
        is_training_env = env.num_envs == 64  # validation steps smaller batches
        if is_training_env and next(calls) > 200:
            return result._replace(rewards=result.rewards * np.nan)
        return result

    monkeypatch.setattr(SignalBatchEnv, "step", step_with_nan_rewards)
    with pytest.raises(DivergedError, match=r"diverged: \w*loss is nan"):
        rightofway.train(scenario_path, tmp_path, algo="dqn", steps=60_000, worlds=64)
    checkpoint = Checkpoint.load(
        tmp_path / "checkpoint.safetensors",
        SignalTask(rightofway.load_scenario(scenario_path), SignalConfig()),
    )
    assert checkpoint.curve[-1]["steps"] > 0
    assert all(np.isfinite(values).all() for values in checkpoint.trainer_state.values())


@pytest.mark.parametrize(
    "settings",
    [{"algo": "es", "learner": {"pairs": 2}}, {"algo": "dqn", "learner": {"warmup_steps": 50}}],
    ids=["es", "dqn"],
)
def test_a_controller_is_fine_tuned_in_sumo(settings, scenario_path, tmp_path):
    settings = settings | {"no_fallback": True, "seconds": 200}
    first = rightofway.train(scenario_path, tmp_path / "twin", steps=6000, **settings)
    tuned = rightofway.train(
        scenario_path,
        tmp_path / "sumo",
        engine="sumo",
        steps=300,
        init=str(first.folder.controller),
        **settings,
    )
    initial_results = rightofway.evaluate(
        rightofway.load_scenario(scenario_path, 200), first.controller, seeds=[2001, 2002]
    )
    rows = tuned.record["training"]
    assert rows[0]["delay_s"] == pytest.approx(
        np.mean(initial_results["controllers"]["learned"]["delay_s"]), rel=0.15
    )
    assert rows[-1]["steps"] >= 300


def test_a_sweep_trains_once_for_each_seed(scenario_path, tmp_path):
    controller_paths = rightofway.sweep(
        scenario_path, [3, 4], tmp_path, steps=1, init="random", no_fallback=True
    )
    assert [path.parent.name for path in controller_paths] == ["seed-3", "seed-4"]
    assert (
        load_controller(controller_paths[0]).weights.tolist()
        != load_controller(controller_paths[1]).weights.tolist()
    )


def test_a_sweep_takes_its_cases_and_keeps_earlier_results_until_it_has_new(
    scenario_path, tmp_path, monkeypatch
):
    case = {"confirmed": True, "case": asdict(Perturbation(kind="level", level=2.0))}
    (tmp_path / "cases.json").write_text(json.dumps({"format_version": 1, "cases": [case]}))
    (previous_controller := tmp_path / "out" / "seed-1" / "controller.safetensors").parent.mkdir(
        parents=True
    )
    previous_controller.touch()

    def raise_interrupt(task, *_):
        raise KeyboardInterrupt(task.cases)

    monkeypatch.setattr(SignalTask, "create_trainer", raise_interrupt)
    with pytest.raises(KeyboardInterrupt, match=r"level=2\.0"):
        rightofway.sweep(scenario_path, [0, 1], tmp_path / "out", overwrite=True, cases=tmp_path)
    assert previous_controller.exists()


def test_the_papers_preset_runs_with_its_network(tmp_path):
    trained = rightofway.train("junction", tmp_path, preset="paper", steps=30, seconds=300)
    metadata = load_controller(trained.folder.controller).agent.act.metadata
    assert (metadata["inputs"], metadata["hidden"], metadata["outputs"]) == ([80], [400] * 5, 4)
    with pytest.raises(InputError, match="wait_for_green paces one signal"):
        rightofway.evaluate("grid", trained.folder.controller)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("minuets = 3", r"run\.toml: minuets is not a setting; the settings are .*minutes"),
        ('algo = "a3c"', "must be 'ddqn', 'dqn', 'es', 'ppo', 'q' or 'sac'"),
        ('seed = "one"', "seed is 'one'"),
        ("minutes = nan", "minutes is nan"),
        ("algo = ", r"run\.toml: .*line 1|run\.toml: .*end of document"),
        ('algo = "ppo"\n[learner]\nreplay = 5', "replay is not a setting of ppo; the settings are"),
        ('algo = "dqn"\n[learner]\ndiscount = 1.5', "discount is 1.5"),
        ('algo = "dqn"\n[learner]\nnetwork = "cnn"', "network is 'cnn'.*mlp"),
        ('algo = "q"\nobservation = "stages"', "algo is 'q'"),
        ('algo = "ppo"\ninit = "pretrained"', "to train it further, give no algo"),
        ("[learner]\nepochs = 2", "epochs is not a setting of the default PPO.*entropy_bonus"),
        ("[learner]\npairs = 2\nclip = 0.1", "clip is not a setting of es, which learner.pairs"),
        ('reward = "queue"', "reward is set, but the default policy"),
    ],
)
def test_invalid_settings_are_rejected_before_anything_is_written(
    text, message, scenario_path, tmp_path
):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        rightofway.train(scenario_path, tmp_path / "out", config=tmp_path / "run.toml")
    assert not (tmp_path / "out").exists()


def test_a_config_file_may_have_a_bom_crlf_and_upper_case(tmp_path):
    (tmp_path / "run.toml").write_bytes(b'\xef\xbb\xbfalgo = "DQN"\r\n[learner]\r\nnetwork = "MLP"')
    assert read_settings(tmp_path / "run.toml") == Settings(algo="dqn", learner={"network": "mlp"})


def test_an_option_overrides_the_file_even_at_its_default(scenario_path, tmp_path):
    (tmp_path / "run.toml").write_text("seed = 7\nsteps = 1\nno_fallback = true")
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "train",
                str(scenario_path),
                "--config",
                str(tmp_path / "run.toml"),
                "--seed",
                "0",
                "--out",
                str(tmp_path / "out"),
            ]
        )
    assert read_settings(tmp_path / "out" / "config.toml").seed == 0


VALUES = st.one_of(
    st.booleans(),
    st.integers(),
    st.floats(),
    st.sampled_from(["dqn", "sac", "mlp", ""]),
    st.lists(st.integers(), max_size=3),
)
LEARNER_SETTINGS = st.dictionaries(
    st.sampled_from(["hidden", "network", "discount", "pairs", "noise", "batch"]),
    VALUES,
    max_size=2,
)


@given(
    st.dictionaries(
        st.sampled_from(list(Settings.__dataclass_fields__)), VALUES | LEARNER_SETTINGS, max_size=3
    )
)
def test_any_settings_are_rejected_or_round_trip_through_toml(values):
    try:
        settings = read_settings(**values)
    except InputError:
        return
    assert read_settings(**tomllib.loads(settings.as_toml())).as_toml() == settings.as_toml()


def test_evaluate_accepts_seconds_and_scale(scenario_path):
    results = rightofway.evaluate(scenario_path, "plan", seeds=[1], seconds=60, scale=0.5)
    assert (results["end_s"] - results["begin_s"], results["scale"]) == (60, 0.5)
    with pytest.raises(InputError, match="give seconds and scale to load_scenario"):
        rightofway.evaluate(rightofway.load_scenario(scenario_path), "plan", seconds=60)


def test_attach_says_that_sumo_has_to_be_started():
    code = """
import libsumo, traci, rightofway
for arguments in (("pretrained", libsumo), ("pretrained", traci), (libsumo, "pretrained")):
    try:
        rightofway.attach(*arguments)
    except rightofway.InputError as error:
        print(error)
"""
    stdout = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert stdout.count("once it has been started") == 3
