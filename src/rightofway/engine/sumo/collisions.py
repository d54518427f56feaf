"""SUMO's collisions and emergency braking in one run, measured without changing its traffic.

SUMO looks for collisions inside junctions only on request, and has one action for all collisions,
which by default teleports a vehicle. So the run checks junctions with the action `warn`. If it has
a collision that the scenario's own options would have acted on, it is repeated under those options,
and only the count inside junctions is taken from the first run.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from rightofway.engine.sumo.episode import SumoRun
from rightofway.scenario.config import ScenarioConfig, parse_seconds
from rightofway.scenario.network import Network

_DEFAULT_ACTIONS = {"collision": "teleport", "intermodal-collision": "warn"}
_PASSIVE_OPTIONS = {"collision.check-junctions": "true"} | {
    f"{prefix}.{name}": value
    for prefix in _DEFAULT_ACTIONS
    for name, value in (("action", "warn"), ("stoptime", "0"))
}
_PEDESTRIAN_JUNCTION_TYPES = "crossing", "walkingarea"


def run_with_collision_metrics[T](
    config: ScenarioConfig, seed: int, outputs: Path | None, simulate: Callable[[SumoRun], T]
) -> tuple[T, dict[str, float]]:
    """Return the result of `simulate`, and the metrics `collisions` and `emergency_braking`.

    `simulate` must call `step` and `finish_run`. It may be called twice, on separate runs.
    """
    options = config.options | config.overrides
    checks_junctions = options.get("collision.check-junctions", "").lower() in ("true", "1")
    junction_count = None
    if not (checks_junctions or config.has_gui):
        passive = replace(config, overrides=config.overrides | _PASSIVE_OPTIONS)
        run = _CountingRun(passive, seed, outputs, _find_active_prefixes(options))
        with closing(run), run.translate_errors():
            result = simulate(run)
        if not run.has_diverged:
            return result, run.get_metrics()
        junction_count = run.junction_count
    with closing(_CountingRun(config, seed, outputs, set())) as run, run.translate_errors():
        result = simulate(run)
    if junction_count is not None:
        run.junction_count = junction_count
    return result, run.get_metrics()


def _find_active_prefixes(options: dict[str, str]) -> set[str]:
    """Return the option prefixes under which a collision changes the traffic."""
    return {
        prefix
        for prefix, default in _DEFAULT_ACTIONS.items()
        if (action := options.get(f"{prefix}.action", default)) != "none"
        if action != "warn" or parse_seconds(options.get(f"{prefix}.stoptime", "0")) > 0
    }


class _CountingRun(SumoRun):
    """Counts each contact once, however many steps it lasts.

    `suppressed_prefixes` name the scenario's collision actions that `config` has turned off.
    """

    def __init__(
        self, config: ScenarioConfig, seed: int, outputs: Path | None, suppressed_prefixes: set[str]
    ) -> None:
        super().__init__(config, seed, outputs)
        self.junction_count, self.has_diverged = 0, False
        self._road_count = self._braking_count = 0
        self._suppressed_prefixes = suppressed_prefixes
        self._contacts: dict[frozenset[str], Any] = {}

    def step(self, network: Network) -> None:
        super().step(network)
        collisions = self.sumo.simulation.getCollisions()
        if not (collisions or self._contacts):
            return
        contacts = {frozenset((item.collider, item.victim)): item for item in collisions}
        for pair in contacts.keys() - self._contacts.keys():
            if contacts[pair].lane.startswith(":"):
                self.junction_count += 1
            else:
                self._road_count += 1
        self._contacts = contacts
        if self._suppressed_prefixes and not self.has_diverged:
            self.has_diverged = any(map(self._is_action_suppressed, collisions))

    def finish_run(self) -> dict[str, float]:
        count = self.sumo.simulation.getParameter("", "stats.safety.emergencyBraking")
        self._braking_count = int(count)
        return super().finish_run()

    def get_metrics(self) -> dict[str, float]:
        return {
            "collisions": self._road_count + self.junction_count,
            "emergency_braking": self._braking_count,
        }

    def _is_action_suppressed(self, collision: Any) -> bool:
        """Whether the scenario, which does not check junctions, may have acted on `collision`."""
        if collision.type in _PEDESTRIAN_JUNCTION_TYPES:
            return False
        if collision.victim in self.sumo.person.getIDList():
            return "intermodal-collision" in self._suppressed_prefixes
        return "collision" in self._suppressed_prefixes and self._may_share_lane(collision)

    def _may_share_lane(self, collision: Any) -> bool:
        """Two vehicles can share an internal lane only if they make the same movement."""
        vehicle_ids = {collision.collider, collision.victim}
        if not collision.lane.startswith(":") or vehicle_ids - set(self.sumo.vehicle.getIDList()):
            return True
        exit_edge = self.sumo.lane.getEdgeID(self.sumo.lane.getLinks(collision.lane)[0][0])
        first, second = (set(pairwise(self.sumo.vehicle.getRoute(item))) for item in vehicle_ids)
        return any(to_edge == exit_edge for _, to_edge in first & second)
