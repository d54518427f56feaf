"""Selects the vehicles of a scenario that belong to the fleet."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rightofway.engine.fleet import is_selected
from rightofway.engine.twin.state import INFINITY, SimulationState
from rightofway.errors import InputError
from rightofway.scenario.additionals import Additionals
from rightofway.scenario.motorways import JAM_SPACING_M
from rightofway.scenario.network import ROAD, Network
from rightofway.tasks.vehicles.config import FleetConfig


@dataclass(frozen=True)
class FleetSelector:
    share: float
    vehicle_type: str | None
    warm_up_s: float  # excluded from the speed and flow metrics
    lane_m: float  # total lane length of the network

    @classmethod
    def from_config(
        cls, fleet_config: FleetConfig, network: Network, additionals: Additionals, source: Path
    ) -> "FleetSelector":
        def read_setting(name: str, default: float, maximum: float) -> float:
            text = additionals.get_setting(name) or default
            try:
                if 0 <= float(text) <= maximum:
                    return float(text)
            except ValueError:
                pass
            raise InputError(f"{source}: {name} is {text!r}; it must be from 0 to {maximum:g}")

        share = (
            read_setting("share", 1.0, 1.0) if fleet_config.share is None else fleet_config.share
        )
        lane_m = float(network.lanes["length_m"][network.lanes["kind"] == ROAD].sum())
        return cls(share, fleet_config.vehicle_type, read_setting("warm_up_s", 0.0, 86_400), lane_m)

    @property
    def max_slots(self) -> int:
        return int(1.5 * self.lane_m / JAM_SPACING_M) + 1

    def check_type(self, type_ids: list[str], source: Path) -> None:
        names = list(dict.fromkeys(name.partition("@")[0] for name in type_ids))
        if self.vehicle_type not in (None, *names):
            raise InputError(
                f"vehicle_type is {self.vehicle_type!r}, but {source} has only {', '.join(names)}"
            )

    def mark_controlled_vehicles(self, state: SimulationState, type_ids: list[str]) -> int:
        """Set `is_fleet_member` on the vehicles of `state`, and return the number of members."""
        vehicles = state.vehicles
        is_type_eligible = np.array(
            [self.vehicle_type in (None, name.partition("@")[0]) for name in type_ids]
        )
        eligible = is_type_eligible[vehicles["type"]] & (vehicles["depart_s"] < INFINITY)
        vehicles["is_fleet_member"] = eligible & is_selected(np.cumsum(eligible) - 1, self.share)
        return int(vehicles["is_fleet_member"].sum())
