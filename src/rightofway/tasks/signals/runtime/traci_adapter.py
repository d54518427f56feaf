"""A signal controller in the user's own SUMO loop."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rightofway.engine.sumo.engine import SumoEngine
from rightofway.engine.sumo.signal_writer import SignalWriter
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.scenario.additionals import (
    Additionals,
    Outage,
)
from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.program import Program
from rightofway.scenario.signal_programs.reader import is_claimed, read_programs
from rightofway.tasks.base.traci_adapter import TraciAdapter
from rightofway.tasks.signals.baselines.actuated import install_actuated, make_actuated
from rightofway.tasks.signals.config import ACTUATED
from rightofway.tasks.signals.runtime.control_loop import SignalControlLoop
from rightofway.tasks.signals.runtime.controller import SignalController
from rightofway.tasks.signals.runtime.signal_system import SignalSystem
from rightofway.tasks.signals.safety.handback import Handback
from rightofway.tasks.signals.sensing.lane_assignment import compute_field_of_view_m
from rightofway.tasks.signals.sensing.sensors import build_outage_table


class SignalTraciAdapter(TraciAdapter):
    """Runs a `SignalControlLoop` on the caller's SUMO connection.

    The plan and `actuated` need no loop, since SUMO runs them as programs. A later adapter takes
    its signals over from an earlier one, which stops writing to them.
    """

    def __init__(
        self, controller: SignalController, sumo: Any, network: Network | None = None
    ) -> None:
        super().__init__(sumo, network)
        self.left_alone: dict[str, str] = {}
        """The signals that keep their own programs, each with the reason."""
        self.control_loop: SignalControlLoop | None = None
        """None for a controller that SUMO runs as a program."""
        self._controller, self._has_stepped = controller, False
        if controller.is_stage_based:
            self._restart_control()
        elif controller.kind == ACTUATED:
            self._switch_to_actuated()
        else:
            self._release_claimed()

    def set_outages(self, outages: Sequence[Outage]) -> None:
        if not (loop := self.control_loop):
            raise InputError(f"{self._controller.kind} is run by SUMO itself, not by detectors")
        table = build_outage_table(self._network, Additionals(tuple(outages)))
        loop.tables = loop.tables.with_outages(table)

    def _is_stale(self, now_s: float) -> bool:
        """The interlock's state is also stale if the programs have run since `attach`."""
        if not self.control_loop:
            return False
        return super()._is_stale(now_s) if self._has_stepped else now_s != self._last_step_s

    def _has_lost_control(self) -> bool:
        return self._engine.writer.has_lost_signals()

    def _restart_control(self) -> None:
        programs = read_programs(self._sumo)
        self._engine = SumoEngine(self._sumo, self._network, programs)
        self.control_loop = loop = self._controller.create_control_loop(
            self._engine, self._network, programs, self._read_additionals()
        )
        # Only an agent's own observation function can read a vehicle's waiting time.
        self._engine.set_observed_lanes(
            _find_sensed_lanes(loop.signals), bool(self._controller.agent)
        )
        self.assurance, self.left_alone = loop.assurance, loop.signals.uncontrolled_signals

    def _step_control(self) -> None:
        if self.control_loop:
            self._has_stepped = True
            self.control_loop.step()

    def _release_control(self) -> None:
        if not (loop := self.control_loop):
            if self._controller.kind == ACTUATED:
                self._release_claimed()
        elif not self._has_stepped or self._is_stale(self._sumo.simulation.getTime()):
            self._release_claimed(self._engine.writer.is_owner)
        else:
            Handback(
                self._engine.writer,
                read_programs(self._sumo),
                loop.signals.rules_by_signal,
                loop.tables.rules,
                loop.controller_state.signal_state,
            ).start()

    def _switch_to_actuated(self) -> None:
        sumo, programs = self._sumo, read_programs(self._sumo)
        selected_ids, step_s = self._controller.config.signal_ids, sumo.simulation.getDeltaT()
        converted = make_actuated(self._network, programs, selected_ids, step_s)
        actuated = {
            new.signal: new for old, new in zip(programs, converted, strict=True) if new != old
        }

        def install_program(program: Program) -> None:
            if program.signal in actuated:
                install_actuated(sumo, actuated[program.signal])

        unclaimed = [program for program in programs if not is_claimed(sumo, program.signal)]
        self._release_claimed(on_resume=install_program)
        for program in unclaimed:
            install_program(program)

    def _release_claimed(
        self,
        is_included: Callable[[str], bool] = bool,
        on_resume: Callable[[Program], None] | None = None,
    ) -> None:
        """Hand back the selected signals that any adapter has claimed, with no timer history."""
        sumo, selected_ids = self._sumo, self._controller.config.signal_ids
        claimed = [
            signal
            for signal in selected_ids or sumo.trafficlight.getIDList()
            if is_claimed(sumo, signal) and is_included(signal)
        ]
        if claimed:
            programs, writer = read_programs(sumo), SignalWriter(sumo)
            signals = SignalSystem(self._network, programs)
            rules = {
                signal: signals.rules_by_signal[signal]
                for signal in claimed
                if signal in signals.rules_by_signal
            }
            for program in (program for program in programs if program.signal in rules):
                writer.set_state(program.signal, program.state)
            signal_state = signals.create_controller_state(sumo.simulation.getTime()).signal_state
            Handback(writer, programs, rules, signals.tables.rules, signal_state, on_resume).start()


def _find_sensed_lanes(signals: SignalSystem) -> Array:
    """Return a mask of the lanes that a camera or a loop covers."""
    (until_m, from_m), loops = compute_field_of_view_m(signals), signals.tables.sensors.loop_lanes
    return (until_m >= 0) | (from_m < np.inf) | (loops["end_zone"] > loops["first_zone"])
