"""The kinds of program, network and demand that SUMO runs."""

from dataclasses import replace
from itertools import permutations

import libsumo
import pytest
from scenario_fixtures import BUSY_FLOWS, build_crossroads

import rightofway
from rightofway import attach, evaluate, load_scenario, with_fallback
from rightofway.scenario.builders import Grid, build
from rightofway.scenario.tools import SUMO_HOME, run_tool
from rightofway.tasks.signals.policy.features import create_initial_weights
from rightofway.tasks.signals.runtime.controller import create_learned_controller
from rightofway.tasks.signals.runtime.signal_system import SignalSystem

UNTRAINED = with_fallback(create_learned_controller(create_initial_weights()), "gap-out")
TURNING = BUSY_FLOWS | {"ws": 100, "es": 80, "nw": 80}


def measure_delays_s(path, plan_fault_kinds=()):
    results = evaluate(path, ["plan", UNTRAINED], seeds=[1])
    assert (tuple(results["faults"]["plan"]), results["faults"]["learned"]) == (
        plan_fault_kinds,
        {},
    )
    return [metrics["delay_s"][0] for metrics in results["controllers"].values()]


@pytest.mark.parametrize(
    "options",
    [
        ("--tls.default-type", "NEMA"),
        ("--tls.default-type", "actuated"),
        ("--tls.default-type", "delay_based"),
        ("--lefthand",),
    ],
    ids=lambda options: options[-1],
)
def test_each_kind_of_program_is_controlled_with_no_fault(options, tmp_path):
    plan_s, learned_s = measure_delays_s(
        build_crossroads(tmp_path, TURNING, lanes=3, seconds=600, netconvert=options)
    )
    assert learned_s < 1.3 * plan_s  # it is untrained, and SUMO's adaptive programs are good here


def test_right_turn_on_red_is_kept(tmp_path):
    path = build_crossroads(tmp_path, TURNING, "traffic_light_right_on_red", lanes=2, seconds=600)
    assert "s" in load_scenario(path).programs[0].phases[0].state
    plan_s, learned_s = measure_delays_s(path)
    assert learned_s < plan_s


def test_nema_rings_give_every_pair_of_phases_and_their_clearance(tmp_path):
    path = build_crossroads(tmp_path, {}, seconds=600)
    grid = "--grid", "--grid.number=1", "--grid.attach-length=200", "-L=2", "--turn-lanes=1"
    signal_options = "--tls.set=A0", "--tls.default-type=NEMA", "--no-turnarounds"
    run_tool(
        "netgenerate", *grid, *signal_options, "-o", path.with_name("city.net.xml"), source=path
    )
    arms = "left0", "top0", "right0", "bottom0"
    flows = "".join(
        f'<flow id="{origin}{target}" from="{origin}A0" to="A0{target}" period="exp(0.025)"/>'
        for origin, target in permutations(arms, 2)
    )
    path.with_name("city.rou.xml").write_text(f"<routes>{flows}</routes>")
    # With eight maximum greens of 50 s, SUMO's own logic lets some vehicles wait over 120 s.
    plan_s, learned_s = measure_delays_s(path, ("long wait at red",))
    assert learned_s < plan_s
    scenario = load_scenario(path)
    rules = SignalSystem(scenario.network, scenario.programs).rules_by_signal["A0"]
    assert len(rules.stages) == 8
    assert set(rules.yellow_s.flat) == {3}
    assert rules.intergreen_s.max() == 5


def load_time_of_day_scenario(directory, later_phases, procedure=""):
    path = build_crossroads(
        directory, BUSY_FLOWS, seconds=500, config='<additional-files value="day.xml"/>'
    )
    phases = "".join(
        f'<phase state="{state}" duration="{seconds}"/>' for state, seconds in later_phases
    )
    path.with_name("day.xml").write_text(
        f'<additional><tlLogic id="c" programID="later" type="static">{phases}</tlLogic>'
        '<WAUT id="w" refTime="0" startProg="0" period="200">'
        '<wautSwitch time="100" to="later"/><wautSwitch time="150" to="0"/></WAUT>'
        f'<wautJunction wautID="w" junctionID="c" {procedure}/></additional>'
    )
    return load_scenario(path)


LONG_YELLOW_PHASES = (
    ("GGgrrrGGgrrr", 20),
    ("yyyrrryyyrrr", 5),
    ("rrrGGgrrrGGg", 50),
    ("rrryyyrrryyy", 5),
)


def test_control_continues_through_a_program_switch_with_the_longer_yellow(tmp_path):
    scenario = load_time_of_day_scenario(tmp_path, LONG_YELLOW_PHASES)
    assert [switch.time_s for switch in scenario.programs[0].switches] == [100, 150, 300, 350]
    rules = SignalSystem(scenario.network, scenario.programs).rules_by_signal["c"]
    assert set(rules.yellow_s.flat) == {5}
    libsumo.start(["sumo", "-c", str(scenario.config.path), "--no-step-log"])
    control = attach("gap-out", libsumo)
    for _ in range(500):
        control.step()
        libsumo.simulationStep()
        expected_state = (
            control.control_loop.controller_state.signal_state.aspects.tobytes().decode()
        )
        assert libsumo.trafficlight.getRedYellowGreenState("c") == expected_state
    libsumo.close()


@pytest.mark.parametrize(
    ("later_phases", "procedure"),
    [([("oooooooooooo", 9)], ""), (LONG_YELLOW_PHASES, 'procedure="GSP"')],
)
def test_a_signal_that_switches_off_or_switches_gradually_is_reported(
    later_phases, procedure, tmp_path
):
    scenario = load_time_of_day_scenario(tmp_path, later_phases, procedure)
    assert (
        "time of day" in SignalSystem(scenario.network, scenario.programs).uncontrolled_signals["c"]
    )


def test_only_the_chosen_signals_are_controlled(tmp_path):
    trained = rightofway.train("grid", tmp_path / "out", steps=1, seconds=200, signals=["A0", "B1"])
    libsumo.start(["sumo", "-c", str(build(Grid(), tmp_path / "grid")), "--no-step-log"])
    attach(trained.folder.controller, libsumo).step()
    programs = [libsumo.trafficlight.getProgram(name) for name in ("A0", "A1", "B0", "B1")]
    libsumo.close()
    assert programs == ["online", "0", "0", "online"]


def test_a_study_with_nothing_to_control_says_why_and_delivers_the_plan(tmp_path):
    path = build_crossroads(
        tmp_path / "city", BUSY_FLOWS, seconds=60, config='<tls.all-off value="true"/>'
    )
    results = rightofway.study(path, tmp_path / "out")
    assert results["delivered"] == "plan"
    assert "Signal c keeps its own program: it is switched off" in results["notes"][0]
    repeated = rightofway.train(path, tmp_path / "again", config=tmp_path / "out" / "config.toml")
    assert repeated.record["delivered"] == "plan"


@pytest.mark.parametrize("name", ["cross", "square", "fkk_in", "grid6"])
def test_sumo_game_scenarios_are_controlled_with_no_fault(name):
    results = evaluate(SUMO_HOME / "tools" / "game" / f"{name}.sumocfg", UNTRAINED, seeds=[1])
    assert results["faults"] == {"learned": {}}


def test_sumocfg_options_do_not_change_how_metrics_are_measured(tmp_path):
    def measure_metrics(name, config=""):
        # Cars start in the right lane, so those that turn left wait on a lane off their route.
        path = build_crossroads(
            tmp_path / name, {"we": 900, "wn": 900}, lanes=3, seconds=120, config=config
        )
        scenario = load_scenario(path)
        scenario = replace(scenario, config=replace(scenario.config, has_emissions=True))
        return evaluate(scenario, "plan", seeds=[1])["controllers"]["plan"]

    options = {"mesosim": "true", "output.format": "csv", "emissions.volumetric-fuel": "true"}
    options |= {"time-to-teleport.highways": 1, "time-to-teleport.highways.min-speed": 1}
    options["personinfo-output"] = "people.csv"
    config = "".join(f'<{name} value="{value}"/>' for name, value in options.items())
    assert measure_metrics("custom", config) == measure_metrics("default")


WALK = '<walk from="wc" to="ce"/>'
DEMANDS = {
    "trips": "".join(f'<trip id="{n}" depart="{3 * n}" from="wc" to="ce"/>' for n in range(100)),
    "number": '<flow id="f" end="300" number="100" from="wc" to="ce"/>',
    "period": '<flow id="f" end="300" period="3" from="wc" to="ce"/>',
    "poisson": '<flow id="f" end="300" period="exp(0.333)" from="wc" to="ce"/>',
    "probability": '<flow id="f" end="300" probability="0.333" from="wc" to="ce"/>',
}


@pytest.mark.parametrize("kind", DEMANDS)
def test_scale_multiplies_each_kind_of_demand_on_both_engines(kind, tmp_path):
    path = build_crossroads(
        tmp_path, {}, seconds=600, netconvert=("--sidewalks.guess", "--crossings.guess")
    )
    people = f'<personFlow id="p" end="300" period="10">{WALK}</personFlow>'
    path.with_name("city.rou.xml").write_text(f"<routes>{people}{DEMANDS[kind]}</routes>")
    scenario = load_scenario(path, scale=2.5)
    assert scenario.demand.walks["is_first"].sum() == pytest.approx(75, abs=3)
    for engine in ("sumo", "twin"):
        metrics = evaluate(scenario, "plan", engine=engine, seeds=[1])["controllers"]["plan"]
        assert metrics["vehicles"][0] == pytest.approx(250, rel=0.15)
