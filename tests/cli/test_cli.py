import json
import signal
import subprocess
import sys
import time
from statistics import fmean

import pytest
from scenario_fixtures import BUSY_FLOWS, build_crossroads

import rightofway
from rightofway.cli import main
from rightofway.tasks.api import load_controller
from rightofway.tasks.signals.policy.features import create_initial_weights
from rightofway.tasks.signals.training.baseline_tuning import SignalTuner

COMMAND = [sys.executable, "-m", "rightofway"]


def run_cli(*arguments):
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as exit_info:
        return exit_info.code
    return 0


@pytest.fixture(scope="module")
def scenario_path(tmp_path_factory):
    outputs = '<summary-output value="summary.xml"/><tripinfo-output value="trips.xml"/>'
    return build_crossroads(
        tmp_path_factory.mktemp("<b>city"), BUSY_FLOWS, lanes=2, seconds=600, config=outputs
    )


@pytest.fixture(scope="module")
def completed_study(scenario_path, tmp_path_factory):
    out, original_files = tmp_path_factory.mktemp("out"), set(scenario_path.parent.iterdir())
    process = subprocess.run(
        [*COMMAND, "study", scenario_path, "--steps", "400000", "--out", out],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert set(scenario_path.parent.iterdir()) == original_files
    return out, process.stdout


def test_a_study_delivers_a_better_legal_controller(completed_study):
    out, stdout = completed_study
    results = json.loads((out / "results.json").read_text())
    delays = {name: fmean(metrics["delay_s"]) for name, metrics in results["controllers"].items()}
    assert (results["delivered"], results["seeds"]) == ("learned", list(range(101, 111)))
    assert delays["learned"] == min(delays.values()) < 0.6 * delays["plan"]
    assert results["faults"]["learned"] == {}
    assert f"{delays['learned']:.1f} ±" in stdout
    assert min(row["delay_s"] for row in results["training"]) < results["training"][0]["delay_s"]


def test_the_report_has_the_verdict_and_escapes_user_text(completed_study):
    page = (completed_study[0] / "report.html").read_text()
    assert "The learned controller cuts delay" in page
    assert "&lt;b&gt;city" in page
    assert "<b>city" not in page


def test_scenario_outputs_are_written_under_out(completed_study):
    filenames = {
        path.name for path in (completed_study[0] / "sumo-outputs" / "plan" / "seed-101").iterdir()
    }
    assert filenames == {"summary.xml", "trips.xml"}


def test_evaluate_reproduces_the_study_metrics_as_json(scenario_path, completed_study, capsys):
    controller_path = completed_study[0] / "controller.safetensors"
    assert not run_cli(
        "evaluate",
        scenario_path,
        "--controller",
        controller_path,
        "--controller",
        "plan",
        "--seeds",
        "101-102",
        "--json",
    )
    stdout = json.loads(capsys.readouterr().out)["controllers"]
    results = json.loads((completed_study[0] / "results.json").read_text())["controllers"]
    assert stdout[str(controller_path)]["delay_s"] == pytest.approx(
        results["learned"]["delay_s"][:2], rel=0.1
    )
    assert stdout["plan"]["delay_s"] == pytest.approx(results["plan"]["delay_s"][:2], rel=0.1)


def test_steps_and_a_seed_give_the_same_file(scenario_path, completed_study, tmp_path):
    rightofway.train(scenario_path, tmp_path, steps=400_000)
    assert (tmp_path / "controller.safetensors").read_bytes() == (
        completed_study[0] / "controller.safetensors"
    ).read_bytes()


def test_earlier_results_are_replaced_only_on_request(scenario_path, tmp_path):
    (tmp_path / "results.json").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine")
    assert "holds earlier results" in run_cli(
        "train", scenario_path, "--steps", 1, "--out", tmp_path
    )
    assert (tmp_path / "results.json").read_text() == "mine"
    assert not run_cli("train", scenario_path, "--steps", 1, "--out", tmp_path, "--overwrite")
    assert (tmp_path / "notes.txt").exists()
    assert not (tmp_path / "results.json").exists()


def test_only_a_portable_controller_runs_on_another_network(
    scenario_path, completed_study, tmp_path
):
    arguments = "evaluate", "grid", "--seconds", 300, "--seeds", 1, "--controller"
    assert "per-signal parameters belong to another network" in run_cli(
        *arguments, completed_study[0] / "controller.safetensors"
    )
    assert (
        rightofway.train(
            scenario_path, tmp_path, steps=20_000, portable=True, no_fallback=True
        ).controller.kind
        == "learned"
    )
    assert not run_cli(*arguments, tmp_path / "controller.safetensors")


def test_a_classical_winner_is_named_and_delivered(scenario_path, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(SignalTuner, "select_initial_weights", lambda _: -create_initial_weights())
    assert not run_cli("train", scenario_path, "--algo", "es", "--steps", 1, "--out", tmp_path)
    kind = load_controller(tmp_path / "controller.safetensors").kind
    assert f"No learned policy beat {kind} in the selection" in capsys.readouterr().err


def test_ctrl_c_keeps_the_best_controller_so_far(scenario_path, tmp_path):
    controller_path = tmp_path / "controller.safetensors"
    process = subprocess.Popen(
        [*COMMAND, "study", scenario_path, "--out", tmp_path],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while not controller_path.exists() and process.poll() is None:
        time.sleep(0.2)
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    stderr = process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert "best controller so far" in stderr
    assert "Traceback" not in stderr
    assert load_controller(controller_path).kind == "learned"


def test_build_applies_its_options(tmp_path):
    assert not run_cli("build", "grid", "--rows", 1, "--columns", 3, "--out", tmp_path)
    assert len(rightofway.load_scenario(tmp_path / "scenario.sumocfg", seconds=60).programs) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["study", "nowhere.sumocfg"], "nowhere.sumocfg: no such file"),
        (["study", "grid", "--minutes", "0"], "minutes is 0"),
        (["study", "grid", "--scale", "nan"], "scale is nan"),
        (["evaluate", "grid", "--seeds", "9-1"], "seeds is '9-1'"),
        (["evaluate", "grid", "--controller", "best"], "best: no such file"),
        (["evaluate", "grid", "--controller", "."], "a directory; give a file"),
        (["pretrain", "--out", ".", "--overwrite"], "a directory; name the file"),
        (["build", "grid", "--rows", "0", "--out", "x"], "rows"),
    ],
)
def test_bad_arguments_get_one_message(arguments, message, tmp_path):
    process = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 1
    assert message in process.stderr
    assert "Traceback" not in process.stderr
    assert not list(tmp_path.iterdir())


def test_a_network_with_no_signals_is_rejected(tmp_path):
    path = build_crossroads(tmp_path / "city", BUSY_FLOWS, "priority", seconds=60)
    assert "city.net.xml has no traffic signals" in run_cli(
        "study", path, "--out", tmp_path / "out"
    )


def test_the_scenario_directory_is_rejected_as_out(scenario_path):
    assert "scenario's own directory" in run_cli(
        "train", scenario_path, "--out", scenario_path.parent
    )


def test_the_cli_imports_no_numpy_numba_or_libsumo():
    code = "import sys, rightofway.cli.application\n"
    code += "print({'numpy', 'numba', 'libsumo'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_evaluate_replaces_earlier_sumo_outputs_only_on_request(scenario_path, tmp_path):
    command = "evaluate", scenario_path, "--controller", "plan", "--seconds", 20
    command += "--out", tmp_path / "out"
    assert not run_cli(*command, "--seeds", 1)
    assert "earlier results" in run_cli(*command, "--seeds", 2)
    assert not run_cli(*command, "--seeds", 2, "--overwrite")
    summaries = [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("summary.xml")]
    assert summaries == ["out/sumo-outputs/plan/seed-2/summary.xml"]
