"""The audit of every signal in a running SUMO."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rightofway.tasks.base.faults import FaultEvent, FaultLog
from rightofway.tasks.signals.safety.audit.derivation import derive_rules
from rightofway.tasks.signals.safety.audit.files import SignalDefinition, read_definitions
from rightofway.tasks.signals.safety.audit.monitor import SignalMonitor
from rightofway.tasks.signals.safety.audit.rules import DEFAULT_MAX_WAIT_S, Rules

_WAIT_CHECK_INTERVAL_S = 2.0
_ONLINE, _OFF = "online", "off"  # SUMO's program ids for states set over TraCI, and for no signal


class Audit:
    """Create it before any controller acts, and call `check_step` after each simulation step.

    `reference_paths` are the network and additional files whose programs are the specification.
    A program that SUMO has loaded from elsewhere is checked against them, like any controller.
    """

    def __init__(self, sumo: Any, reference_paths: Iterable[Path]) -> None:
        self.faults = FaultLog()
        self._sumo, self._waits_checked_s = sumo, sumo.simulation.getTime()
        definitions = read_definitions(reference_paths)
        self._signals = {
            signal_id: _Signal(sumo, signal_id, definitions[signal_id])
            for signal_id in sumo.trafficlight.getIDList()
            if signal_id in definitions
        }
        self._crossings = {
            edge_id: (signal, link)
            for signal in self._signals.values()
            for edge_id, link in signal.definition.geometry.crossing_links.items()
        }
        self._reported: set[tuple[str, str]] = set()  # by fault kind and road user's id

    def check_step(self, time_s: float) -> None:
        """`time_s` is when the step began, which is when its states were first shown."""
        get_state = self._sumo.trafficlight.getRedYellowGreenState
        for signal_id, signal in self._signals.items():
            if (state := get_state(signal_id)) != signal.state:
                for event in signal.check_state(state, time_s):
                    self.faults.add_event(event)
        if time_s - self._waits_checked_s >= _WAIT_CHECK_INTERVAL_S:
            self._waits_checked_s = time_s
            for signal in self._signals.values():
                if time_s >= signal.wait_deadline_s and signal.monitor.state:
                    self._check_vehicle_waits(signal, time_s)
            if self._crossings:
                self._check_pedestrian_waits(time_s)

    def _check_vehicle_waits(self, signal: "_Signal", time_s: float) -> None:
        vehicles, monitor = self._sumo.vehicle, signal.monitor
        signal.wait_deadline_s = monitor.find_wait_deadline_s(signal.used_links, time_s)
        for lane_id in signal.lane_ids if time_s >= signal.wait_deadline_s else ():
            for vehicle_id in self._sumo.lane.getLastStepVehicleIDs(lane_id)[-1:]:
                if (waited_s := vehicles.getWaitingTime(vehicle_id)) > DEFAULT_MAX_WAIT_S:
                    for signal_id, link, _, _ in vehicles.getNextTLS(vehicle_id)[:1]:
                        if signal_id == monitor.signal_id:
                            self._report_wait(
                                vehicle_id, monitor.check_wait(link, waited_s, time_s)
                            )

    def _check_pedestrian_waits(self, time_s: float) -> None:
        persons = self._sumo.person
        for person_id in persons.getIDList():
            waited_s = persons.getWaitingTime(person_id)
            if waited_s > DEFAULT_MAX_WAIT_S and (
                crossing := self._crossings.get(persons.getNextEdge(person_id))
            ):
                signal, link = crossing
                if signal.monitor.state:
                    event = signal.monitor.check_wait(link, waited_s, time_s, is_on_foot=True)
                    self._report_wait(person_id, event)

    def _report_wait(self, user_id: str, event: FaultEvent | None) -> None:
        """Each road user is reported once."""
        if event and (event.kind, user_id) not in self._reported:
            self._reported.add((event.kind, user_id))
            self.faults.add_event(event._replace(detail=f"{event.detail}; {user_id}"))


class _Signal:
    """Keeps one signal's monitor on the reference program that is in force."""

    def __init__(self, sumo: Any, signal_id: str, definition: SignalDefinition) -> None:
        self._traffic_lights = traffic_lights = sumo.trafficlight
        self.definition, self.state, self.wait_deadline_s = definition, "", 0.0
        self.lane_ids = sorted(set(traffic_lights.getControlledLanes(signal_id)))
        self.used_links = [
            link for link, lanes in enumerate(traffic_lights.getControlledLinks(signal_id)) if lanes
        ]
        self._begin_s = sumo.simulation.getTime()
        self._running_id = self._initial_id = traffic_lights.getProgram(signal_id)
        self._start_indices = {}
        if self._running_id in definition.programs:
            self._start_indices[self._running_id] = traffic_lights.getPhase(signal_id)
        else:
            self._initial_id = self._find_replaced_program_id()
        rules = self._derive_rules(self._initial_id)
        self.monitor = SignalMonitor(signal_id, rules, sumo.simulation.getDeltaT())

    def check_state(self, state: str, time_s: float) -> list[FaultEvent]:
        monitor, programs = self.monitor, self.definition.programs
        previous_id = self._running_id
        running_id = self._traffic_lights.getProgram(monitor.signal_id)
        self.state, self._running_id = state, running_id
        if running_id != previous_id and _ONLINE not in (previous_id, running_id):
            monitor.discard_history()  # SUMO's time-of-day switch jumps into the new program
        if running_id == _OFF and _OFF not in programs:
            monitor.discard_history()
            return []
        if len(programs) > 1:
            program_id = running_id if running_id in programs else self._find_scheduled_id(time_s)
            if program_id in programs:
                monitor.switch_rules(self._derive_rules(program_id))
        return monitor.check_state(state, time_s, is_program_driven=running_id != _ONLINE)

    def _derive_rules(self, program_id: str) -> Rules:
        logic, geometry = self.definition.programs[program_id], self.definition.geometry
        return derive_rules(logic, geometry, self._start_indices.get(program_id, 0))

    def _find_last_switch(self, time_s: float) -> tuple[float, str] | None:
        schedules = self.definition.schedules
        switches = (item for waut in schedules for item in waut.list_latest_switches(time_s))
        return max(switches, default=None)

    def _find_scheduled_id(self, time_s: float) -> str:
        switch = self._find_last_switch(time_s)
        return switch[1] if switch and switch[0] >= self._begin_s else self._initial_id

    def _find_replaced_program_id(self) -> str:
        """Return the program that SUMO would begin with if it had loaded only the reference."""
        program_ids = [*self.definition.programs]
        program_ids += [schedule.start_program_id for schedule in self.definition.schedules]
        if switch := self._find_last_switch(self._begin_s):
            program_ids.append(switch[1])
        return [item for item in program_ids if item in self.definition.programs][-1]
