"""Runs a ramp controller inside a user's TraCI loop."""

from collections.abc import Sequence
from typing import Any

from rightofway.engine.sumo.engine import SumoEngine
from rightofway.errors import InputError
from rightofway.scenario.additionals import Additionals, Outage
from rightofway.scenario.signal_programs.reader import read_programs
from rightofway.tasks.base.loading import load_task_from_sumo
from rightofway.tasks.base.task_spec import LEARNED
from rightofway.tasks.base.traci_adapter import TraciAdapter
from rightofway.tasks.ramps.runtime.control_loop import RampControlLoop
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.ramps.runtime.meter_system import MeterSystem, build_outage_table
from rightofway.tasks.ramps.training.online_learning import OnlineLearner


class RampTraciAdapter(TraciAdapter):
    """With `learn`, the default policy continues to train while it controls the meters."""

    def __init__(
        self, controller: RampController, sumo: Any, task_class: Any, learn: bool = False
    ) -> None:
        super().__init__(sumo)
        self._controller, meters = controller, self._build_meters(controller)
        self._online_learner: OnlineLearner | None = None
        if learn and (controller.kind != LEARNED or controller.agent or not controller.fallback):
            raise InputError(
                f"{controller.source}: learn=True needs the default policy, with a fallback"
            )
        if learn or controller.needs_tuning:
            task = load_task_from_sumo(task_class, sumo, controller)
            self._controller = task.prepare_controller(controller)
            self._online_learner = OnlineLearner(task, self._controller) if learn else None
        self._start_control(meters)

    @property
    def controller(self) -> RampController:
        """The controller, including any online updates. Its `save` method stores it."""
        return self._online_learner.controller if self._online_learner else self._controller

    def set_outages(self, outages: Sequence[Outage]) -> None:
        meters = self._control.meters
        outage_table = build_outage_table(meters.network, Additionals(tuple(outages)))
        meters.tables = meters.tables._replace(outages=outage_table)

    def _build_meters(self, controller: RampController) -> MeterSystem:
        programs, additionals = read_programs(self._sumo), self._read_additionals()
        try:
            return MeterSystem(self._network, programs, controller.config, additionals)
        except InputError as error:
            raise InputError(f"{self._net_file}: {error}") from None

    def _start_control(self, meters: MeterSystem) -> None:
        self._engine = SumoEngine(self._sumo, meters.network, meters.programs)
        self._control = RampControlLoop.from_controller(self._engine, meters, self.controller)
        self.assurance = self._control.assurance

    def _has_lost_control(self) -> bool:
        return self._engine.writer.has_lost_signals()

    def _restart_control(self) -> None:
        self._release_control()  # loading a state does not reset the speed limits
        self._start_control(self._build_meters(self._controller))

    def _step_control(self) -> None:
        self._control.step()
        if self._online_learner:
            self._online_learner.update_policy(self._control, self._control.time_s)

    def _release_control(self) -> None:
        self._engine.release_control()
