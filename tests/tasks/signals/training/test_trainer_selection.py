import tomllib
from contextlib import closing

import numpy as np
import pytest
from scenario_fixtures import BUSY_FLOWS, CHECKOUT_DIRECTORY, build_crossroads

import rightofway
from rightofway.cli import main
from rightofway.cluster.local_pool import Pool
from rightofway.studies.config import read_settings
from rightofway.studies.results import read_results
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.task import SignalTask
from rightofway.tasks.signals.training.baseline_tuning import SignalTuner

STORED_CONFIG = CHECKOUT_DIRECTORY / "tests" / "format-3" / "default" / "config.toml"


@pytest.fixture(scope="module")
def scenario_path(tmp_path_factory):
    return build_crossroads(tmp_path_factory.mktemp("crossroads"), BUSY_FLOWS, lanes=2, seconds=200)


def create_trainer(scenario_path, sensing="cameras", **settings):
    task = SignalTask(rightofway.load_scenario(scenario_path), SignalConfig(sensing=sensing))
    return closing(task.create_trainer(TrainingConfig(**settings), Pool()))


@pytest.mark.parametrize(
    ("settings", "expected_name", "expected_note"),
    [
        ({}, "default-ppo", None),
        ({"learner": {"learning_rate": 0.02, "clip": 0.1}}, "default-ppo", None),
        ({"learner": {"pairs": 8}}, "default-ppo", "learner.pairs is at its default"),
        ({"learner": {"pairs": 2}}, "default-es", "because learner.pairs is set"),
        ({"engine": "sumo"}, "default-es", "because engine is 'sumo'"),
        ({"sensing": "connected"}, "default-es", "because sensing is 'connected'"),
        ({"algo": "es"}, "default-es", None),
        ({"algo": "dqn"}, "dqn", None),
        ({"learner": {"network": "mlp"}}, "es", "learner.network is set"),
    ],
)
def test_trainer_is_named_and_any_substitution_is_explained(
    settings, expected_name, expected_note, scenario_path
):
    with create_trainer(scenario_path, **settings) as trainer:
        assert trainer.name == expected_name
        assert [expected_note in note for note in trainer.notes] == [True] * bool(expected_note)


def test_saturated_network_reports_the_ppo_settings_that_it_ignores(scenario_path, monkeypatch):
    monkeypatch.setattr(SignalTuner, "bottlenecks", [0])
    with create_trainer(scenario_path, learner={"learning_rate": 0.02, "clip": 0.1}) as trainer:
        reason, ignored = trainer.notes
    assert "because the network is saturated" in reason
    assert ignored == "learner.clip does not apply to default-es, and is ignored."


def test_default_ppo_applies_its_settings(scenario_path):
    def train_weights(**learner):
        with create_trainer(scenario_path, learner=learner) as trainer:
            for _ in range(3):
                trainer.train_iteration(0.0)
            return trainer.get_controller().weights

    default_weights = train_weights()
    assert np.array_equal(train_weights(learning_rate=0.01), default_weights)
    assert not np.array_equal(train_weights(gae_lambda=1), default_weights)


def test_stored_es_defaults_do_not_conflict_with_ppo_settings():
    settings = read_settings(STORED_CONFIG, learner={"entropy_bonus": 0.1})
    assert tomllib.loads(settings.as_toml())["learner"] == {"entropy_bonus": 0.1}


def test_study_names_its_trainer_in_every_output(scenario_path, tmp_path, capsys):
    options = ["--steps", "1", "--no-fallback", "--learner.pairs", "1", "--seconds", "60"]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["study", str(scenario_path), *options, "--out", str(tmp_path)])
    output, results = capsys.readouterr(), read_results(tmp_path)
    assert results["trainer"] == "default-es"
    assert any("because learner.pairs is set" in note for note in results["notes"])
    assert "because learner.pairs is set" in output.err
    assert "Trained with default-es." in output.out
    assert "Trained with default-es." in (tmp_path / "report.html").read_text("utf-8")
