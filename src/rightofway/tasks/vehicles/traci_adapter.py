"""Runs a fleet controller in the user's own SUMO loop."""

from typing import Any

from rightofway.engine.sumo.fleet import SumoFleet
from rightofway.tasks.base.traci_adapter import TraciAdapter
from rightofway.tasks.vehicles.control_loop import FleetControlLoop
from rightofway.tasks.vehicles.controller import FleetController
from rightofway.tasks.vehicles.fleet_selection import FleetSelector


class FleetTraciAdapter(TraciAdapter):
    def __init__(self, controller: FleetController, sumo: Any) -> None:
        super().__init__(sumo)
        self._controller = controller
        self._selector = FleetSelector.from_config(
            controller.config, self._network, self._read_additionals(), self._net_file
        )
        self._selector.check_type(list(sumo.vehicletype.getIDList()), self._net_file)
        self._restart_control()

    def _has_lost_control(self) -> bool:
        return self._fleet.has_lost_vehicles()

    def _restart_control(self) -> None:
        self._control = FleetControlLoop.from_sumo(
            self._sumo, self._network, self._controller, self._selector, self._selector.max_slots
        )
        assert isinstance(self._control.fleet, SumoFleet)
        self._fleet, self.assurance = self._control.fleet, self._control.assurance

    def _step_control(self) -> None:
        self._control.step()

    def _release_control(self) -> None:
        self._fleet.release_control()
