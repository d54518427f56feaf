"""A SUMO run whose metrics are computed from its tripinfo output."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from rightofway.engine.metrics import TRIP_RESULT, compute_trip_metrics
from rightofway.engine.trajectory import Trajectories, TrajectoryRecorder, TrajectorySampler
from rightofway.jit.records import create_table
from rightofway.scenario import modes
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.launch import SumoSimulation
from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.reader import read_programs
from rightofway.scenario.xml import iter_elements

_TRIP_ATTRIBUTES = {
    "time_loss_s": "timeLoss",
    "depart_delay_s": "departDelay",
    "waiting_s": "waitingTime",
    "duration_s": "duration",
    "stops": "waitingCount",
    "distance_m": "routeLength",
}
_EMISSION_ATTRIBUTES = {"fuel_g_km": "fuel_abs", "co2_g_km": "CO2_abs"}
_TEMPORARY_PREFIX = "rightofway-own-"


class SumoRun(SumoSimulation):
    """One episode. The scenario's output files are written to the directory `outputs`."""

    def __init__(
        self,
        config: ScenarioConfig,
        seed: int,
        outputs: Path | None = None,
        emissions: bool = False,
    ) -> None:
        self._trip_file = _get_output_name(config, "tripinfo-output")
        self._person_file, options = self._trip_file, ["--tripinfo-output", self._trip_file]
        if "personinfo-output" in config.options:
            self._person_file = _get_output_name(config, "personinfo-output")
            options += ["--personinfo-output", self._person_file]
        options += ["--device.tripinfo.probability", "1"]
        options += ["--tripinfo-output.write-unfinished", "--tripinfo-output.write-undeparted"]
        options += ["--device.emissions.probability", "1"] * (emissions or config.has_emissions)
        super().__init__(config, seed, outputs, options)
        self._recorder: TrajectoryRecorder | None = None
        self._programs = read_programs(self.sumo) if config.is_recorded else []

    def step(self, network: Network) -> None:
        """Advance SUMO by one step, and record it if `config.is_recorded`."""
        if self.config.is_recorded and not self._recorder:
            self._recorder = TrajectoryRecorder(
                self.sumo, TrajectorySampler(self.sumo, network, self._programs)
            )
        self.sumo.simulationStep()
        if self._recorder:
            self._recorder.record_step()

    def get_trajectories(self) -> list[Trajectories]:
        return self._recorder.get_trajectories() if self._recorder else []

    def finish_run(self) -> dict[str, float]:
        """Close SUMO and return the episode's metrics."""
        types = self.sumo.vehicletype
        classes = {name: types.getVehicleClass(name) for name in types.getIDList()}
        self.sumo.close()
        trips, pedestrian_delays_s, rider_counts = [], [], Counter[str | None]()
        emitted_mg = Counter[str]()
        # SUMO creates the personinfo file only when the first person appears.
        has_person_file = (self.outputs / self._person_file).exists()
        for name in {self._trip_file, self._person_file if has_person_file else self._trip_file}:
            for element in iter_elements(self.outputs / name, {"tripinfo", "personinfo"}):
                if element.tag == "tripinfo":
                    trips.append(dict(element.attrib))
                    for emissions in element.iter("emissions"):
                        emitted_mg.update(
                            {
                                key: float(emissions.attrib[attribute])
                                for key, attribute in _EMISSION_ATTRIBUTES.items()
                            }
                        )
                else:
                    rider_counts.update(ride.get("vehicle") for ride in element.iter("ride"))
                    pedestrian_delays_s += _compute_walking_delay_s(element)
            if name.startswith(_TEMPORARY_PREFIX):
                (self.outputs / name).unlink()
        rows = create_table(TRIP_RESULT, self._iter_trip_rows(trips, classes, rider_counts))
        driven_m = max(float(rows["distance_m"].sum()), 1.0)
        return compute_trip_metrics(
            rows, pedestrian_delays_s, self.config.end_s - self.config.begin_s
        ) | {name: total_mg / driven_m for name, total_mg in emitted_mg.items()}

    def _iter_trip_rows(
        self,
        trips: list[dict[str, str]],
        classes: dict[str, str],
        rider_counts: Counter[str | None],
    ) -> Iterator[dict[str, Any]]:
        files = self.config.get_input_files("route-files", "additional-files")
        passenger_counts = _read_passenger_counts(
            tuple((file, file.stat().st_mtime_ns) for file in files)
        )
        mode_by_class = {
            name: modes.MODES.index(modes.get_travel_mode(name)) for name in {"", *classes.values()}
        }
        for trip in trips:
            vehicle_class = classes.get(trip["vType"].partition("@")[0], "")
            passenger_count = (
                passenger_counts.get(modes.find_definition_id(trip["id"], passenger_counts), 0)
                + rider_counts[trip["id"]]
            )
            yield {name: float(trip[key]) for name, key in _TRIP_ATTRIBUTES.items()} | {
                "arrived": float(trip["arrival"]) >= 0,
                "mode": mode_by_class[vehicle_class],
                "person_count": modes.get_person_count(vehicle_class, passenger_count),
            }


def _get_output_name(config: ScenarioConfig, option: str) -> str:
    """Return the scenario's file name for `option` if it is XML, else a temporary name."""
    name = Path(config.options.get(option, "")).name
    return name if name.endswith((".xml", ".xml.gz")) else f"{_TEMPORARY_PREFIX}{option}.xml"


@lru_cache(1)
def _read_passenger_counts(versions: tuple[tuple[Path, int], ...]) -> dict[str, int]:
    return modes.read_passenger_counts(file for file, _ in versions)


def _compute_walking_delay_s(person: Element) -> list[float]:
    """Return [delay], or [] if `person` has not walked. An unfinished walk has no `timeLoss`."""
    walks = [walk.attrib for walk in person.iter("walk") if float(walk.attrib["depart"]) >= 0]
    delays_s = [max(float(walk["timeLoss"]), float(walk["waitingTime"])) for walk in walks]
    return [sum(delays_s)] if walks else []
