"""A timing plan as static SUMO programs, for signals that have no detectors."""

from xml.etree.ElementTree import Element

from rightofway.scenario.loader import Scenario, compute_fingerprint
from rightofway.scenario.sumo_files import create_element
from rightofway.tasks.signals.runtime.signal_system import SignalSystem
from rightofway.tasks.signals.safety.open_loop import render_cycle
from rightofway.tasks.signals.timing.timing_plan import TimingPlan


def build_static_programs(
    scenario: Scenario, signals: SignalSystem, plan: TimingPlan
) -> list[Element]:
    """Return a `<tlLogic>` per signal, with the states that the interlock shows for `plan`."""
    # SUMO refuses a program id twice, and the scenario may hold an earlier study's plan.
    program_id = f"retimed-{compute_fingerprint(scenario.config)[:6]}"
    signal_state, logics = signals.create_controller_state(0.0).signal_state, []
    for index, (signal, rules) in zip(
        signals.controlled.tolist(), signals.rules_by_signal.items(), strict=True
    ):
        cycle = plan[signal]
        start, repetition = render_cycle(
            signals.tables.rules, signal_state, index, cycle, rules.stages, 0.0, scenario.step_s
        )
        start_s, cycle_s = (sum(seconds for _, seconds in part) for part in (start, repetition))
        phases = (
            create_element("phase", duration=seconds, state=state) for state, seconds in repetition
        )
        offset_s = round((cycle.offset_s + start_s) % cycle_s, 3)
        logics.append(
            create_element(
                "tlLogic", *phases, id=signal, type="static", programID=program_id, offset=offset_s
            )
        )
    return logics
