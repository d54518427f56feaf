import shutil

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from scenario_fixtures import TESTS_DIRECTORY

import rightofway
from rightofway import InputError
from rightofway.storage import formats
from rightofway.tasks.api import load_controller
from rightofway.tasks.signals.policy.features import create_initial_weights
from rightofway.tasks.signals.runtime.controller import SignalController, create_learned_controller


@pytest.fixture(scope="module")
def saved_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("storage") / "controller.safetensors"
    create_learned_controller(create_initial_weights()).save(path)
    return path


@given(st.data())
def test_corrupted_file_is_rejected_or_loads_unchanged(saved_path, data):
    content = bytearray(saved_path.read_bytes())
    index = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[index:]
    else:
        content[index] ^= data.draw(st.integers(1, 255))
    damaged_path = saved_path.with_name("damaged.safetensors")
    damaged_path.write_bytes(content)
    try:
        assert (load_controller(damaged_path).weights == create_initial_weights()).all()
    except InputError as error:
        assert str(error).startswith(str(damaged_path))


def test_errors_name_a_wrong_task_format_or_producer(tmp_path, monkeypatch):
    path = tmp_path / "other.safetensors"
    formats.save_tensors(path, "ramps", {"kind": "learned"}, {"weights": np.zeros(3)})
    with pytest.raises(InputError, match="made for the ramps task, not for signals"):
        rightofway.evaluate("grid", path, task="signals")
    with monkeypatch.context() as patch:
        patch.setattr(formats, "FORMAT_VERSION", 99)
        SignalController("plan").save(path)
    with pytest.raises(InputError, match="from a later release"):
        load_controller(path)
    safetensors.numpy.save_file({"w": np.zeros(3)}, path)
    with pytest.raises(InputError, match="not a controller that rightofway wrote"):
        load_controller(path)


@pytest.mark.parametrize(
    "directory_name", ["format-1/es", "format-1/ppo", "format-2/es", "format-3/default"]
)
def test_run_from_an_earlier_release_evaluates_and_resumes(directory_name, tmp_path):
    """These files were written by earlier releases. Never regenerate them."""
    run_directory = shutil.copytree(TESTS_DIRECTORY / directory_name, tmp_path / "run")
    controllers = {"plan": "plan", "stored": run_directory / "controller.safetensors"}
    results = rightofway.evaluate(rightofway.load_scenario("grid", 300), controllers, seeds=[1])
    plan_s, stored_s = (metrics["delay_s"][0] for metrics in results["controllers"].values())
    assert stored_s < 0.7 * plan_s
    steps = formats.load_tensors(run_directory / "checkpoint.safetensors", "signals")[0]["curve"][
        -1
    ]["steps"]
    curve = rightofway.train("grid", run_directory, resume=True, steps=steps + 20_000).record[
        "training"
    ]
    assert curve[-1]["steps"] > steps
    assert curve[0]["steps"] == 0
    assert curve[-1]["delay_s"] < 0.7 * plan_s
