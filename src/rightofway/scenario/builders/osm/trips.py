"""Generates random trips on a network, and estimates the capacity of its signals."""

import heapq
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from rightofway.errors import InputError
from rightofway.scenario.builders.options import Osm
from rightofway.scenario.builders.osm.streets import NetworkSummary
from rightofway.scenario.builders.sources import MAX_TRIPS
from rightofway.scenario.sumo_files import NETWORK_FILE, ROUTES_FILE, write_xml
from rightofway.scenario.tools import run_script, run_tool
from rightofway.scenario.xml import read_root

HOUR_S = 3600
SAMPLE_TRIP_COUNT = 2000
# A lane with under 50% green carries about 700 veh/h, and less with turning traffic.
SIGNAL_LANE_VEH_H = 450
OTHER_LANE_VEH_H = 900
JAM_THRESHOLD_S = 300
DRAIN_S = 600
MAX_WAITING_SHARE = 0.01
MAX_ENTRY_WAIT_S = 10  # a longer mean means that queues reach the network boundary


class TrialResult(NamedTuple):
    """The result of a SUMO run under the network's default plans."""

    is_jammed: bool
    delay_s: float


@dataclass(frozen=True)
class TripGenerator:
    source: Path
    options: Osm
    streets: NetworkSummary
    directory: Path

    def estimate_capacity_veh_h(self) -> float:
        """Estimate the demand that saturates the busiest lane, from a sample of routes."""
        cars = [
            element
            for element in self._sample_trips("passenger", SAMPLE_TRIP_COUNT, HOUR_S)
            if len(element)
        ]
        edge_counts = Counter(edge for car in cars for edge in car[0].attrib["edges"].split()[:-1])
        controlled = set().union(*self.streets.signals.values())
        if not controlled & set(edge_counts):
            raise InputError(f"{self.source}: no trip across the map passes one of its signals")
        return len(cars) * min(
            (SIGNAL_LANE_VEH_H if edge in controlled else OTHER_LANE_VEH_H)
            * self.streets.lanes[edge]
            / count
            for edge, count in edge_counts.items()
        )

    def write_routes(self, vehicles_h: float, seconds: int) -> Counter[str]:
        """Write the route file, and return the trip count of each vehicle class."""
        rates_h = {
            "passenger": vehicles_h,
            "bicycle": self.options.bicycles_h,
            "pedestrian": self.options.pedestrians_h,
        }
        if sum(rates_h.values()) * self.options.seconds / HOUR_S > MAX_TRIPS:
            raise InputError(
                f"{self.source}: more than the limit of {MAX_TRIPS:,} trips; "
                "lower --seconds or the demand"
            )
        trips_by_class = {
            vehicle_class: self._sample_trips(vehicle_class, rate, seconds)
            for vehicle_class, rate in rates_h.items()
            if rate
        }
        ordered = heapq.merge(
            *trips_by_class.values(), key=lambda element: float(element.get("depart", -1))
        )
        write_xml(self.directory / ROUTES_FILE, "routes", ordered)
        return Counter(
            vehicle_class
            for vehicle_class in trips_by_class
            for element in trips_by_class[vehicle_class]
            if element.tag != "vType"
        )

    def run_trial(self, seconds: int, scale: float = 1.0) -> TrialResult:
        """Run SUMO and treat any teleport as a jam: without one, it equals a run with them off."""
        output = self.directory / "statistics.xml"
        settings = {
            "net-file": self.directory / NETWORK_FILE,
            "route-files": self.directory / ROUTES_FILE,
            "end": seconds + DRAIN_S,
            "scale": scale,
            "time-to-teleport": JAM_THRESHOLD_S,
            "statistic-output": output,
            "duration-log.statistics": True,
            "no-warnings": True,
            "no-step-log": True,
        }
        run_tool("sumo", *(f"--{k}={v}" for k, v in settings.items()), source=self.source)
        statistics = {element.tag: element.attrib for element in read_root(output)}
        trips, teleports = statistics["vehicleTripStatistics"], statistics["teleports"]
        entry_wait_s = float(trips["departDelay"])
        has_teleports = any(int(teleports[cause]) for cause in ("jam", "yield", "wrongLane"))
        # Some vehicles are always waiting if the demand continues past the trial's end.
        loaded, waiting = (int(statistics["vehicles"][name]) for name in ("loaded", "waiting"))
        is_entry_blocked = entry_wait_s > MAX_ENTRY_WAIT_S or waiting > MAX_WAITING_SHARE * loaded
        return TrialResult(
            has_teleports or is_entry_blocked, float(trips["timeLoss"]) + entry_wait_s
        )

    def _sample_trips(self, vehicle_class: str, rate_per_h: float, seconds: int) -> list[Element]:
        """Return the <vType> and the routed trips of `vehicle_class`, in order of departure."""
        routes = self.directory / "drawn.rou.xml"
        settings = {
            "net-file": NETWORK_FILE,
            "route-file": routes.name,
            "prefix": f"{vehicle_class}.",
            "end": seconds,
            "insertion-rate": max(rate_per_h, HOUR_S / seconds),  # randomTrips fails on 0 trips
            "seed": self.options.seed,
            "threads": 1,
        }
        arguments = [f"--{name}={value}" for name, value in settings.items()]
        if vehicle_class == "pedestrian":
            arguments += ["--pedestrians", "--max-distance=1000"]
        else:
            # Most traffic on a small map is through traffic.
            arguments += [f"--vehicle-class={vehicle_class}", "--fringe-factor=20", "--lanes"]
            arguments += [f"--min-distance={min(self.streets.extent_m / 4, 300):.0f}"]
            arguments += ['--trip-attributes=departLane="best" departSpeed="max"']
        arguments += ["--random-depart", "--validate", "--min-success-rate=0.01"]
        run_script("randomTrips.py", *arguments, directory=self.directory, source=self.source)
        return list(read_root(routes))
