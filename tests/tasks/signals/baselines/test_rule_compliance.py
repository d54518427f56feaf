"""The baselines that SUMO runs by itself, audited against the programs that they derive from."""

from dataclasses import replace

import pytest
from scenario_fixtures import BUSY_FLOWS, NEMA_SCENARIO, build_crossroads
from signal_harness import create_program, format_logic

from rightofway import evaluate, load_scenario
from rightofway.scenario.sumo_files import write_xml
from rightofway.tasks.base.task import create_baseline
from rightofway.tasks.signals.baselines.actuated import make_actuated
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.task import SignalTask

PROGRAMS = {
    "next": [
        *[("GGgrrrGGgrrr", 30, {"next": 2}), ("rrrGGgrrrGGg", 30, {"next": 4, "minDur": 17})],
        *[("yyyrrryyyrrr", 4.3), ("r" * 12, 1.5, {"next": 1})],
        *[("rrryyyrrryyy", 3.6), ("r" * 12, 1.7, {"next": 0})],
    ],
    "leading-walk": [
        *[("rrrrrrrrrrrrrGrG", 8), ("gGgrrrgGgrrrrGrG", 20), ("gGgrrrgGgrrrrrrr", 10)],
        *[("yyyrrryyyrrrrrrr", 3), ("r" * 16, 2)],
        *[("rrrrrrrrrrrrGrGr", 8), ("rrrgGgrrrgGgGrGr", 20), ("rrrgGgrrrgGgrrrr", 10)],
        *[("rrryyyrrryyyrrrr", 3), ("r" * 16, 2)],
    ],
}


def load_with_program(directory, name, kind="static"):
    netconvert = ("--sidewalks.guess", "--crossings.guess") * (name == "leading-walk")
    config = '<additional-files value="a.xml"/>'
    path = build_crossroads(
        directory, BUSY_FLOWS, seconds=400, netconvert=netconvert, config=config
    )
    logic = format_logic(*PROGRAMS[name], kind=kind)
    path.with_name("a.xml").write_text(f"<additional>{logic}</additional>")
    return load_scenario(path)


@pytest.mark.parametrize("name", PROGRAMS)
def test_actuated_keeps_the_programs_rules(name, tmp_path):
    results = evaluate(load_with_program(tmp_path, name), ["plan", "actuated"], seeds=[1])
    assert results["faults"] == {"plan": {}, "actuated": {}}
    assert (
        results["controllers"]["actuated"]["delay_s"] != results["controllers"]["plan"]["delay_s"]
    )


@pytest.mark.parametrize(
    ("name", "expected_s"), [("next", [5, 17, 5, 2, 4, 2]), ("leading-walk", [8, 5, 10, 3, 2] * 2)]
)
def test_actuated_shortens_only_what_the_rules_allow(name, expected_s, tmp_path):
    scenario = load_with_program(tmp_path, name)
    (program,) = make_actuated(scenario.network, scenario.programs, None, 1.0)
    assert [phase.min_s for phase in program.phases] == expected_s


def test_an_actuated_program_is_left_as_it_is(tmp_path):
    scenario = load_with_program(tmp_path, "next", "actuated")
    assert make_actuated(scenario.network, scenario.programs, None, 1.0) == scenario.programs


@pytest.mark.parametrize("name", [*PROGRAMS, "nema"])
def test_the_retimed_plan_keeps_the_original_programs_rules(name, tmp_path):
    scenario = load_scenario(NEMA_SCENARIO) if name == "nema" else load_with_program(tmp_path, name)
    task = SignalTask(scenario, SignalConfig())
    plan = create_baseline(task, "webster")
    _, (logic,) = task.build_fixed_plan([plan])
    cycle_s = sum(float(phase.get("duration")) for phase in logic)
    assert cycle_s == sum(seconds for _, seconds in plan.timing_plan["c"].slots)
    write_xml(tmp_path / "retimed.xml", "additional", [logic])
    files = ",".join(
        map(str, [*scenario.config.get_input_files("additional-files"), tmp_path / "retimed.xml"])
    )
    config = replace(scenario.config, overrides={"additional-files": files})
    results = evaluate(replace(scenario, config=config), "plan", seeds=[1])
    assert results["faults"] == {"plan": {}}


def test_actuated_maximum_greens_keep_the_longest_wait(tmp_path):
    network = load_with_program(tmp_path, "next").network
    states = ["".join("G" if head // 3 == arm else "r" for head in range(12)) for arm in range(4)]
    phases = [phase for state in states for phase in ((state, 20), (state.replace("G", "y"), 3))]
    (program,) = make_actuated(network, [create_program(*phases)], None, 1.0)
    max_greens_s = sorted(phase.max_s for phase in program.phases[::2])
    assert max_greens_s[0] > 20
    assert sum(max_greens_s[1:]) + 4 * 3 <= 120
