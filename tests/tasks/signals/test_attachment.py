"""`attach` and `detach` in a user's own loop, with the conflict monitor as the oracle."""

from contextlib import contextmanager

import libsumo
import pytest
import traci
from scenario_fixtures import BUSY_FLOWS, NEMA_SCENARIO, build_crossroads
from signal_harness import format_logic
from traci import constants

from rightofway import attach, load_scenario
from rightofway.scenario.tools import SUMO_HOME
from rightofway.tasks.signals.safety.audit import Audit

DAY = ("GGgrrrGGgrrr", 20), ("yyyrrryyyrrr", 3), ("rrrGGgrrrGGg", 20), ("rrryyyrrryyy", 3)
NIGHT = ("GGgrrrGGgrrr", 31), ("yyyrrryyyrrr", 6), ("rrrGGgrrrGGg", 31), ("rrryyyrrryyy", 6)
LAGGING_LEFTS = (
    *[("GGgrrrGGgrrr", 25), ("yygrrryygrrr", 3), ("rrGrrrrrGrrr", 6), ("rryrrrrryrrr", 3)],
    *[("r" * 12, 2), ("rrrGGgrrrGGg", 25), ("rrryyyrrryyy", 3), ("r" * 12, 2)],
)


def write_scenario(directory, additionals):
    """The programs are in an included file."""
    path = build_crossroads(
        directory, BUSY_FLOWS, seconds=900, config='<additional-files value="a.xml"/>'
    )
    path.with_name("a.xml").write_text('<additional><include href="b.xml"/></additional>')
    path.with_name("b.xml").write_text(f"<additional>{additionals}</additional>")
    return path


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    waut = (
        '<WAUT id="w" startProg="day"><wautSwitch time="100" to="night"/></WAUT>'
        '<wautJunction wautID="w" junctionID="c"/>'
    )
    additionals = {
        "static": format_logic(*LAGGING_LEFTS),
        "actuated": format_logic(*LAGGING_LEFTS, kind="actuated"),
        "waut": format_logic(*DAY, program_id="day")
        + format_logic(*NIGHT, program_id="night")
        + waut,
    }
    paths = {
        name: write_scenario(tmp_path_factory.mktemp(name), text)
        for name, text in additionals.items()
    }
    return paths | {"nema": NEMA_SCENARIO}


class Simulation:
    def __init__(self, path, sumo):
        self.sumo, self.trafficlight = sumo, sumo.trafficlight
        self.audit = Audit(
            sumo, load_scenario(path).config.get_input_files("net-file", "additional-files")
        )

    def run(self, seconds, *controls):
        """Return the states that were shown."""
        states = []
        for _ in range(seconds):
            now_s = self.sumo.simulation.getTime()
            for control in controls:
                control.step()
            self.sumo.simulationStep()
            self.audit.check_step(now_s)
            states.append(self.trafficlight.getRedYellowGreenState("c"))
        return states


@contextmanager
def start_simulation(path, sumo=libsumo):
    sumo.start([str(SUMO_HOME / "bin" / "sumo"), "-c", str(path), "--no-step-log", "--no-warnings"])
    try:
        yield Simulation(path, sumo)
    finally:
        sumo.close()


@pytest.mark.parametrize("name", ["static", "nema", "waut"])
@pytest.mark.parametrize("second", ["max-pressure", "actuated", "plan"])
def test_a_second_attachment_takes_over_legally(name, second, scenarios):
    with start_simulation(scenarios[name]) as simulation:
        first = attach("gap-out", libsumo)
        simulation.run(107, first)
        control = attach(second, libsumo)
        assert not control.left_alone
        simulation.run(60, first, control)
        assert len(set(simulation.run(120, first, control))) >= 4
        if second == "max-pressure" or name != "nema":  # SUMO's own NEMA logic has faults
            assert simulation.audit.faults.events == []


@pytest.mark.parametrize("saved_s", [0, 40])
def test_control_continues_after_a_state_is_loaded(saved_s, scenarios, tmp_path):
    with start_simulation(scenarios["static"]) as simulation:
        control = attach("gap-out", libsumo)
        simulation.run(saved_s, control)
        libsumo.simulation.saveState(str(tmp_path / "state.xml"))
        simulation.run(60, control)
        libsumo.simulation.loadState(str(tmp_path / "state.xml"))
        assert len(set(simulation.run(120, control))) >= 4
        assert (control.left_alone, simulation.trafficlight.getProgram("c")) == ({}, "online")


@pytest.mark.parametrize("name", ["static", "actuated"])
@pytest.mark.parametrize("controller", ["gap-out", "actuated"])
def test_detach_is_legal_at_any_second(name, controller, scenarios):
    with start_simulation(scenarios[name]) as simulation:
        for seconds in range(20):
            control = attach(controller, libsumo)
            simulation.run(seconds, control)
            control.detach()
            simulation.run(15)
            assert simulation.trafficlight.getProgram("c") == "city"
            simulation.run(40)
        assert simulation.audit.faults.events == []


def test_a_static_program_returns_to_its_offset(scenarios):
    with start_simulation(scenarios["static"]) as simulation:
        expected = simulation.run(500)[400:]
    with start_simulation(scenarios["static"]) as simulation:
        control = attach("gap-out", libsumo)
        simulation.run(130, control)
        control.detach()
        assert simulation.run(370, control)[270:] == expected


def test_detach_returns_to_the_intact_program_that_is_due_by_the_time_of_day(scenarios):
    with start_simulation(scenarios["waut"]) as simulation:
        control = attach("gap-out", libsumo)
        simulation.run(150, control)
        assert simulation.trafficlight.getProgram("c") == "online"
        control.detach()
        assert simulation.trafficlight.getProgram("c") == "night"
        assert set(simulation.run(200)) == {state for state, _ in NIGHT}
        assert simulation.audit.faults.events == []


@pytest.mark.parametrize("seconds", [3, 20, 41, 66])
def test_detach_joins_sumos_nema_logic_legally(seconds, scenarios):
    with start_simulation(scenarios["nema"]) as simulation:
        control = attach("max-pressure", libsumo)
        simulation.run(seconds, control)
        control.detach()
        for _ in range(150):
            if simulation.trafficlight.getProgram("c") == "online":
                simulation.run(1)
        assert simulation.trafficlight.getProgram("c") == "split"
        simulation.run(1)
        assert simulation.audit.faults.events == []


class WithoutListeners:
    def __getattr__(self, name):
        if name == "addStepListener":
            raise AttributeError(name)
        return getattr(libsumo, name)


def test_a_signal_keeps_cycling_where_the_connection_has_no_listeners(scenarios):
    with start_simulation(scenarios["nema"]) as simulation:
        control = attach("max-pressure", WithoutListeners())
        simulation.run(41, control)
        control.detach()
        assert {"rrGgrrGg", "rrrrGGrr", "GGrrrrrr"} <= set(simulation.run(250)[100:])
        assert simulation.audit.faults.events == []


def test_a_user_context_subscription_is_preserved(scenarios):
    with start_simulation(scenarios["static"], traci) as simulation:
        variables = [constants.LAST_STEP_VEHICLE_NUMBER]
        traci.simulation.subscribeContext("", constants.CMD_GET_LANE_VARIABLE, 0, variables)
        control = attach("gap-out", traci)
        assert len(set(simulation.run(60, control))) >= 3
        control.step()
        assert traci.simulation.getContextSubscriptionResults("").keys() == set(
            traci.lane.getIDList()
        )
