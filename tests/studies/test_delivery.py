"""Which controller a run delivers. Most tests script the simulators' results."""

import json
import shutil
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from scenario_fixtures import BUSY_FLOWS, TESTS_DIRECTORY, build_crossroads

import rightofway
from rightofway import InputError
from rightofway.cli import main
from rightofway.reporting import verdict
from rightofway.scenario.signal_programs.program import ACTUATED, DELAY_BASED, NEMA, STATIC
from rightofway.scenario.sumo_files import create_element
from rightofway.studies import output_directory
from rightofway.studies.baselines import filter_distinct_baselines
from rightofway.studies.config import ScenarioSettings
from rightofway.studies.results import read_results, render_stored_report
from rightofway.studies.training import TrainingRun
from rightofway.tasks.api import load_controller
from rightofway.tasks.base.task import EpisodeResult
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.policy.features import create_initial_weights
from rightofway.tasks.signals.runtime.controller import SignalController, create_learned_controller
from rightofway.tasks.signals.task import SignalTask
from rightofway.viewer.options import read_viewer_options
from rightofway.viewer.session import REJECTED_POLICY, Session

FAULT = {"short yellow": 1}
SELECTION_SEEDS, FINAL_SEEDS, VALIDATION_SEEDS = (
    range(1001, 1007),
    range(101, 111),
    range(2001, 2003),
)
DEFAULT_DELAYS_S = {"learned": 20.0, "max-pressure": 30.0, "longest-queue": 35.0, "plan": 40.0}


class FakeTrainer:
    name, notes, steps = "fake", (), 0

    def train_iteration(self, progress):
        self.steps += 1
        return {}

    def get_controller(self):
        return SignalController("learned")

    def state_dict(self):
        return {"steps": np.array([self.steps])}

    def load_state_dict(self, state):
        self.steps = int(state["steps"][0])

    def close(self):
        pass


class FakeSimulator:
    """Results by controller kind. `retimed` is the plan with the exported file loaded."""

    def __init__(self):
        self.delays_s, self.final_delays_s = dict(DEFAULT_DELAYS_S), {}
        self.faults = {}  # by kind: the seeds on which it has faults, and those faults
        self.sumo_runs = []
        self.on_sumo_run = lambda kind, seed: None

    def create_run(self, kind, seed):
        delays_s = self.delays_s | (self.final_delays_s if seed in FINAL_SEEDS else {})
        seeds, faults = self.faults.get(kind, ((), {}))
        faults = faults if seed in seeds else {}
        delay_s = delays_s.get(kind, 60.0)
        metrics = {"delay_s": delay_s, "delay_per_person_s": delay_s}
        return EpisodeResult(metrics | {"audit_faults": sum(faults.values())}, faults)

    def create_evaluator(self, controller):
        return lambda seeds, case: [self.create_run(controller.kind, 0) for _ in seeds]

    def run_in_sumo(self, task, pool, controller, seed, outputs=None, config=None):
        kind = "retimed" if config and config.overrides else controller.kind
        self.on_sumo_run(kind, seed)
        self.sumo_runs.append((controller, seed))
        future = Future()
        future.set_result(self.create_run(kind, seed))
        return future


@pytest.fixture(scope="module")
def scenario_path(tmp_path_factory):
    return build_crossroads(tmp_path_factory.mktemp("city"), BUSY_FLOWS, seconds=200)


@pytest.fixture
def simulator(monkeypatch):
    fake, program = FakeSimulator(), create_element("tlLogic", id="c")
    monkeypatch.setattr(SignalTask, "prepare_controller", lambda _, controller: controller)
    monkeypatch.setattr(SignalTask, "create_trainer", lambda *_: FakeTrainer())
    monkeypatch.setattr(SignalTask, "create_evaluator", fake.create_evaluator)
    for module in ("training", "selection", "evaluation"):
        monkeypatch.setattr(f"rightofway.studies.{module}.submit_sumo_run", fake.run_in_sumo)
    monkeypatch.setattr(SignalTask, "build_fixed_plan", lambda *_: ("webster", [program]))
    return fake


def get_stored_kinds(directory):
    """The kind in each controller file, by the file's stem."""
    paths = [path for path in directory.glob("*.safetensors") if path.stem != "checkpoint"]
    return {path.stem: load_controller(path).kind for path in paths}


def set_interrupt(simulator, interrupted_kind, interrupted_seed):
    def raise_interrupt(kind, seed):
        if (kind, seed) == (interrupted_kind, interrupted_seed):
            raise KeyboardInterrupt

    simulator.on_sumo_run = raise_interrupt


def test_a_winner_that_beats_the_plan_is_delivered_though_the_plan_has_faults(
    simulator, scenario_path, tmp_path
):
    simulator.faults["plan"] = (*SELECTION_SEEDS, *FINAL_SEEDS), FAULT
    results = rightofway.study(scenario_path, tmp_path, steps=1)
    assert get_stored_kinds(tmp_path) == {"controller": "learned"}
    assert (results["delivered"], results["rejected"]) == ("learned", {})
    assert results["selection"]["faults"] == {}


@pytest.mark.parametrize("no_fallback", [False, True])
@pytest.mark.parametrize(
    ("delay_s", "faults", "reason"),
    [(50.0, {}, "raises delay"), (40.0, {}, "no difference"), (20.0, FAULT, "short yellow (1)")],
)
def test_the_final_seeds_veto_the_winner_and_promote_no_other(
    delay_s, faults, reason, no_fallback, simulator, scenario_path, tmp_path, capsys
):
    simulator.final_delays_s["learned"], simulator.faults["learned"] = delay_s, ([110], faults)
    options = ["--steps", "1", "--out", str(tmp_path), *["--no-fallback"] * no_fallback]
    with suppress(SystemExit):
        main(["study", str(scenario_path), *options])
    results = read_results(tmp_path)
    assert get_stored_kinds(tmp_path) == {"controller": "plan", "rejected": "learned"}
    assert (results["candidate"], results["delivered"]) == ("learned", "plan")
    assert results["controllers"]["max-pressure"]["delay_s"] == [30.0] * 10
    assert results["rejected"]["learned"]["stage"] == "evaluation"
    assert reason in results["rejected"]["learned"]["reason"]
    rejection, verdict, files = capsys.readouterr().out.splitlines()[-3:]
    assert "rejected.safetensors" in rejection
    assert "Keep the plan" in verdict
    assert "controller.safetensors (plan)" in files
    report = (tmp_path / "report.html").read_text()
    assert "controller.safetensors holds plan. Rejected learned" in report
    assert 'id="worst-seed"' in report


@pytest.mark.parametrize(("winner", "delay_s"), [("max-pressure", 10.0), ("plan", 15.0)])
def test_a_policy_that_loses_the_selection_is_kept_and_evaluated(
    winner, delay_s, simulator, scenario_path, tmp_path
):
    simulator.delays_s[winner], simulator.final_delays_s["learned"] = delay_s, 5.0
    results = rightofway.study(scenario_path, tmp_path, steps=1)
    assert get_stored_kinds(tmp_path) == {"controller": winner, "rejected": "learned"}
    assert results["delivered"] == winner
    assert results["controllers"]["learned"]["delay_s"] == [5.0] * 10
    assert results["rejected"]["learned"]["reason"].endswith(f"20.0 s against {delay_s} s")


def test_a_vetoed_classical_winner_does_not_replace_the_rejected_policy(
    simulator, scenario_path, tmp_path
):
    simulator.delays_s["max-pressure"], simulator.faults["max-pressure"] = 10.0, ([101], FAULT)
    results = rightofway.study(scenario_path, tmp_path, steps=1)
    assert get_stored_kinds(tmp_path) == {
        "controller": "plan",
        "rejected": "learned",
        "rejected-classical": "max-pressure",
    }
    assert {name: entry["file"] for name, entry in results["rejected"].items()} == {
        "learned": "rejected.safetensors",
        "max-pressure": "rejected-classical.safetensors",
    }


def test_an_eliminated_candidate_wins_if_every_survivor_then_has_a_fault(
    simulator, scenario_path, tmp_path
):
    simulator.delays_s["max-pressure"] = 21.0
    simulator.faults = dict.fromkeys(["learned", "max-pressure"], ([1002], FAULT))
    record = rightofway.train(scenario_path, tmp_path, steps=1).record
    assert get_stored_kinds(tmp_path) == {"controller": "longest-queue", "rejected": "learned"}
    assert "short yellow (1)" in record["rejected"]["learned"]["reason"]
    assert record["selection"]["best_classical"] == "longest-queue"


def test_the_verdict_does_not_say_that_nothing_was_better_if_the_audit_decided(
    simulator, scenario_path, tmp_path
):
    simulator.faults = dict.fromkeys(DEFAULT_DELAYS_S, (SELECTION_SEEDS, FAULT))
    results = rightofway.study(scenario_path, tmp_path, steps=1)
    assert results["delivered"] == "plan"
    assert verdict.format_verdict(results).startswith(
        "Nothing both passed the audit and beat the plan"
    )


@pytest.mark.parametrize(("faults", "expected"), [({}, "learned"), (FAULT, "plan")])
def test_train_with_no_fallback_delivers_a_slow_policy_but_not_a_faulty_one(
    faults, expected, simulator, scenario_path, tmp_path
):
    simulator.delays_s["learned"], simulator.faults["learned"] = 90.0, (SELECTION_SEEDS, faults)
    trained = rightofway.train(scenario_path, tmp_path, steps=1, no_fallback=True)
    assert get_stored_kinds(tmp_path)["controller"] == trained.controller.kind == expected
    assert trained.record["selection"]["delay_s"]["plan"] == [40.0]


@pytest.fixture
def slow_network(monkeypatch):
    """One SUMO run exceeds the budget."""
    monkeypatch.setattr(TrainingRun, "_measure_episode_s", lambda _: 1000.0)
    return {"minutes": 0.001}


def test_the_plan_is_in_the_selection_on_a_slow_network(
    simulator, slow_network, scenario_path, tmp_path
):
    selection = rightofway.train(scenario_path, tmp_path, **slow_network).record["selection"]
    assert list(selection["delay_s"]) == ["learned at step 0", "plan", "max-pressure"]


def test_a_fallback_outside_the_selection_is_audited(
    simulator, slow_network, scenario_path, tmp_path
):
    simulator.delays_s["longest-queue"] = 31.0
    simulator.faults = dict.fromkeys(["max-pressure", "longest-queue"], (SELECTION_SEEDS, FAULT))
    selection = rightofway.train(scenario_path, tmp_path, **slow_network).record["selection"]
    assert "longest-queue" not in selection["delay_s"]
    assert selection["faults"].keys() == simulator.faults.keys()
    assert load_controller(tmp_path / "controller.safetensors").fallback.kind == "plan"


def test_the_plan_replaces_a_fallback_with_a_fault_on_the_final_seeds(
    simulator, scenario_path, tmp_path
):
    simulator.faults["max-pressure"] = [105], FAULT
    results = rightofway.study(scenario_path, tmp_path, steps=1)
    stored = load_controller(tmp_path / "controller.safetensors")
    assert (stored.kind, stored.fallback.kind) == ("learned", "plan")
    assert results["selection"]["fallback"] == "plan"
    assert any("max-pressure, fails the audit" in note for note in results["notes"])
    fallbacks = [
        controller.fallback.kind
        for controller, seed in simulator.sumo_runs
        if (controller.kind, seed) == ("learned", 110)
    ]
    assert fallbacks == ["max-pressure", "plan"]


@pytest.mark.parametrize(
    ("engine", "fault_seeds", "interrupted_seed"),
    [("twin", [1001], 1002), ("sumo", VALIDATION_SEEDS, 1001)],
)
def test_an_interrupted_selection_leaves_no_controller_with_a_known_fault(
    engine, fault_seeds, interrupted_seed, simulator, scenario_path, tmp_path, monkeypatch
):
    simulator.faults["learned"] = fault_seeds, FAULT
    monkeypatch.setattr(
        "rightofway.studies.training._VALIDATION_COUNTS", {engine: 0}
    )  # only step 0
    set_interrupt(simulator, "max-pressure", interrupted_seed)
    with pytest.raises(KeyboardInterrupt):
        rightofway.train(scenario_path, tmp_path, steps=1, engine=engine)
    assert get_stored_kinds(tmp_path) == {"controller": "plan"}


def test_a_veto_is_on_disk_before_the_retimed_plan_is_checked(simulator, scenario_path, tmp_path):
    simulator.final_delays_s["learned"] = 50.0
    set_interrupt(simulator, "retimed", 101)
    with pytest.raises(KeyboardInterrupt):
        rightofway.study(scenario_path, tmp_path, steps=1)
    assert get_stored_kinds(tmp_path) == {"controller": "plan", "rejected": "learned"}


@pytest.mark.parametrize("resume", [False, True])
def test_a_later_run_removes_stale_files_before_it_writes_a_controller(
    resume, simulator, scenario_path, tmp_path, monkeypatch
):
    simulator.final_delays_s["learned"] = 50.0
    rightofway.study(scenario_path, tmp_path, steps=1)
    save, listings = SignalController.save, []

    def save_and_list(controller, path):
        listings.append({entry.name for entry in path.parent.glob("*")})
        save(controller, path)

    monkeypatch.setattr(SignalController, "save", save_and_list)
    rightofway.train(scenario_path, tmp_path, steps=2, overwrite=True, resume=resume)
    assert listings[0].isdisjoint({"results.json", "report.html", "rejected.safetensors"})
    assert get_stored_kinds(tmp_path) == {"controller": "learned"}


def read_files(directory):
    """The content of each file, by relative path, except those of a staged run."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and "unfinished-run" not in path.parts
    }


def test_a_second_run_into_a_directory_in_use_is_refused(simulator, scenario_path, tmp_path):
    messages = []

    def start_other_runs(kind, seed):
        simulator.on_sumo_run = lambda kind, seed: None
        for command in (["study"], ["evaluate"], ["falsify", "--controller", "pretrained"]):
            with pytest.raises(SystemExit) as exit_info:
                main([*command, str(scenario_path), "--out", str(tmp_path), "--overwrite"])
            messages.append(exit_info.value.code)

    simulator.on_sumo_run = start_other_runs
    assert rightofway.study(scenario_path, tmp_path, steps=1)["delivered"] == "learned"
    assert len(messages) == 3
    assert all(f"{tmp_path}: another run is writing there" in message for message in messages)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("resume", [False, True])
def test_overwrite_keeps_a_finished_study_until_the_new_one_is_finished(
    resume, simulator, scenario_path, tmp_path
):
    simulator.final_delays_s["learned"] = 50.0
    rightofway.study(scenario_path, tmp_path, steps=1)
    finished_files, simulator.final_delays_s = read_files(tmp_path), {}
    with pytest.raises(InputError, match="holds earlier results"):
        rightofway.study(scenario_path, tmp_path, steps=2, resume=resume)
    set_interrupt(simulator, "retimed", 101)
    with pytest.raises(KeyboardInterrupt):
        rightofway.study(scenario_path, tmp_path, steps=2, overwrite=True, resume=resume)
    assert read_files(tmp_path) == finished_files
    assert get_stored_kinds(tmp_path / "unfinished-run") == {"controller": "learned"}
    set_interrupt(simulator, None, None)
    results = rightofway.study(scenario_path, tmp_path, resume=True)
    assert (results["folder"], results["settings"]["steps"]) == (str(tmp_path), 2)
    assert read_results(tmp_path)["delivered"] == "learned"
    assert get_stored_kinds(tmp_path) == {"controller": "learned"}
    assert not (tmp_path / "unfinished-run").exists()


def test_every_state_during_the_replacement_of_a_study_is_consistent_and_resumable(
    simulator, scenario_path, tmp_path, monkeypatch
):
    out, snapshots, copy_path = tmp_path / "out", [], output_directory._copy_path
    simulator.final_delays_s["learned"] = 50.0
    rightofway.study(scenario_path, out, steps=1)
    simulator.final_delays_s = {}

    def copy_and_snapshot(path, directory):
        copy_path(path, directory)
        snapshots.append(shutil.copytree(out, tmp_path / f"snapshot-{len(snapshots)}"))

    with monkeypatch.context() as patch:
        patch.setattr(output_directory, "_copy_path", copy_and_snapshot)
        rightofway.study(scenario_path, out, steps=2, overwrite=True)
    assert len(snapshots) > 5
    for snapshot in snapshots:
        assert get_stored_kinds(snapshot) == {"controller": "learned"}
        if (results_path := snapshot / "results.json").exists():
            assert json.loads(results_path.read_text())["delivered"] == "learned"
    assert rightofway.study(scenario_path, snapshots[-2], resume=True)["settings"]["steps"] == 2
    assert read_results(snapshots[-2])["delivered"] == "learned"


def test_a_sweep_replaces_each_seed_when_it_finishes(simulator, scenario_path, tmp_path):
    simulator.delays_s["learned"] = 50.0
    rightofway.sweep(scenario_path, [0, 1], tmp_path, steps=1)
    simulator.delays_s["learned"] = 10.0

    def interrupt_second_seed(kind, seed):
        if (tmp_path / "seed-1" / "unfinished-run").exists():
            raise KeyboardInterrupt

    simulator.on_sumo_run = interrupt_second_seed
    with pytest.raises(KeyboardInterrupt):
        rightofway.sweep(scenario_path, [0, 1], tmp_path, steps=1, overwrite=True)
    assert [get_stored_kinds(tmp_path / f"seed-{seed}") for seed in (0, 1)] == [
        {"controller": "learned"},
        {"controller": "max-pressure", "rejected": "learned"},
    ]


@pytest.mark.parametrize("partial_output", ["sumo-outputs/plan/seed-101/old.xml", "results.json"])
def test_a_study_that_was_killed_during_the_evaluation_resumes(
    partial_output, simulator, scenario_path, tmp_path
):
    set_interrupt(simulator, "learned", 105)
    with pytest.raises(KeyboardInterrupt):
        rightofway.study(scenario_path, tmp_path, steps=1)
    (tmp_path / partial_output).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / partial_output).write_text("partial")
    set_interrupt(simulator, None, None)
    assert rightofway.study(scenario_path, tmp_path, resume=True)["delivered"] == "learned"
    assert b"partial" not in read_files(tmp_path).values()


def test_resume_accepts_a_moved_scenario_and_refuses_changed_demand(
    simulator, scenario_path, tmp_path
):
    rightofway.train(scenario_path, out := tmp_path / "out", steps=1)
    moved_path = shutil.copytree(scenario_path.parent, tmp_path / "moved") / scenario_path.name
    assert rightofway.train(moved_path, out, steps=2, resume=True).record["settings"]["steps"] == 2
    routes_path, files = moved_path.with_name("city.rou.xml"), read_files(out)
    routes_path.write_text(routes_path.read_text().replace("wc ce", "wc cs"))
    with pytest.raises(InputError, match=r"city\.rou\.xml: it has changed since the run started"):
        rightofway.train(moved_path, out, steps=3, resume=True)
    assert read_files(out) == files


def test_a_rejected_file_needs_overwrite_except_on_resume(simulator, scenario_path, tmp_path):
    simulator.delays_s["learned"] = 50.0
    rightofway.train(scenario_path, tmp_path, steps=1)
    with pytest.raises(InputError, match=r"earlier results \(rejected.safetensors\)"):
        rightofway.train(scenario_path, tmp_path, steps=1)
    simulator.delays_s["learned"] = 10.0
    rightofway.train(scenario_path, tmp_path, steps=2, resume=True)
    assert get_stored_kinds(tmp_path) == {"controller": "learned"}


def test_a_sweep_names_what_each_seed_delivers(simulator, scenario_path, tmp_path, capsys):
    simulator.delays_s["learned"] = 50.0
    with suppress(SystemExit):
        main(["train", str(scenario_path), "--steps", "1", "--seeds", "3", "--out", str(tmp_path)])
    stdout = capsys.readouterr().out
    assert "controller.safetensors (max-pressure)" in stdout
    assert str(tmp_path / "seed-3" / "rejected.safetensors") in stdout


@pytest.mark.parametrize(
    ("faults", "is_exported"),
    [({}, True), ({"long wait at red": 2, "long wait on foot": 1}, True), (FAULT, False)],
)
def test_a_retimed_plan_is_exported_only_if_it_passes_the_audit(
    faults, is_exported, simulator, scenario_path, tmp_path
):
    simulator.faults["retimed"] = [101], faults
    results = rightofway.study(scenario_path, tmp_path, steps=1)
    assert results["retimed"]["faults"] == faults
    assert (tmp_path / "exports" / "retimed.add.xml").exists() == is_exported
    explanation = "It is not exported: it fails the audit with short yellow (1)."
    assert (explanation in render_stored_report(tmp_path)) != is_exported


@pytest.mark.parametrize("kind", [ACTUATED, DELAY_BASED, NEMA])
def test_actuated_duplicates_the_plan_unless_a_selected_signal_is_static(kind, grid):
    first, *others = grid.programs
    task = SignalTask(grid, SignalConfig())
    task.scenario = replace(grid, programs=[first._replace(kind=kind), *others])
    assert others[0].kind == STATIC
    assert not task.duplicates_plan("actuated")
    task.config = SignalConfig(signals=first.signal)
    assert filter_distinct_baselines(task, ["plan", "actuated", "gap-out"]) == ["plan", "gap-out"]


def test_actuated_runs_only_on_request_on_an_actuated_network(simulator, tmp_path):
    options = "--tls.default-type", "actuated"
    scenario = build_crossroads(tmp_path / "city", BUSY_FLOWS, seconds=60, netconvert=options)
    simulator.delays_s["actuated"] = 1.0
    results = rightofway.study(scenario, tmp_path / "out", steps=1)
    assert results["selection"]["best_classical"] == "max-pressure"
    assert "actuated" not in {controller.kind for controller, _ in simulator.sumo_runs}
    default_names = list(rightofway.evaluate(scenario, seeds=[1])["controllers"])
    assert default_names == ["plan", "max-pressure", "longest-queue"]
    assert list(rightofway.evaluate(scenario, "actuated", seeds=[1])["controllers"]) == ["actuated"]


def test_the_report_of_an_earlier_release_says_when_its_file_holds_a_vetoed_controller():
    results = read_results(TESTS_DIRECTORY / "format-1" / "study")
    assert verdict.describe_delivery(results) == ["controller.safetensors holds learned."]
    results["faults"]["learned"] = FAULT
    assert "it holds learned, and not the plan" in verdict.describe_delivery(results)[0]


@pytest.mark.parametrize("no_fallback", [True, False], ids=["vetoed", "lost the selection"])
def test_a_bad_policy_is_rejected_in_sumo_and_stays_in_the_report(
    no_fallback, scenario_path, tmp_path
):
    create_learned_controller(-create_initial_weights()).save(
        bad_policy := tmp_path / "bad.safetensors"
    )
    out = tmp_path / "out"
    results = rightofway.study(
        scenario_path, out, algo="es", steps=1, init=str(bad_policy), no_fallback=no_fallback
    )
    delivered = results["delivered"]
    assert (delivered == "plan") == no_fallback
    assert get_stored_kinds(out) == {"controller": delivered, "rejected": "learned"}
    report = render_stored_report(out)
    assert ("Keep the plan" in report) == no_fallback
    for name in ("plan", delivered, "learned"):
        assert f"Map of the traffic under {name}" in report
    tables = json.loads((out / "results.json").read_text())["details"]["sheets"]
    names = {row["controller"] for table in tables for row in table["rows"]}
    assert names == {"plan", delivered, "learned"}
    files = Session(
        read_viewer_options(str(out), None, ScenarioSettings(), None)
    )._list_controller_files(str(scenario_path))
    assert files[REJECTED_POLICY] == str(out / "rejected.safetensors")
