"""Perturbations of a scenario: changed demand, a closed lane or a failed detector."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from rightofway.jit.records import NONE, Array, create_table
from rightofway.scenario.additionals import Outage
from rightofway.scenario.demand import STOP, TRIP, Demand
from rightofway.scenario.flows import resample_flows
from rightofway.scenario.loader import Scenario

CLOSURE_S = 300.0
_INACTIVE_DEPART_S = 1e17  # of a breakdown trip, until a perturbation activates it
_DUPLICATE_JITTER_S = 40.0  # standard deviation of a duplicated trip's departure time


@dataclass(frozen=True, kw_only=True)
class Perturbation:
    kind: str
    level: float = 1.0  # multiplier of all demand, for the whole run
    begin_s: float = 0.0  # start of the interval in which the fields below apply
    end_s: float = 0.0
    entries: tuple[str, ...] = ()  # entry edges whose demand is multiplied by `factor`
    factor: float = 1.0
    others: float = 1.0  # multiplier of the demand on all other entry edges
    closed_lane: str | None = None  # blocked by a broken-down vehicle for CLOSURE_S
    outage: Outage | None = None

    def format_description(self) -> str:
        parts = [f"demand at {self.level:.0%}"] if self.level != 1 else []
        interval_text = f"from {self.begin_s:.0f} s to {self.end_s:.0f} s"
        if self.entries:
            overflow_text = f" and {len(self.entries) - 3} more" if len(self.entries) > 3 else ""
            others_text = f", and {self.others:.0%} elsewhere" if self.others != 1 else ""
            entries_text = ", ".join(self.entries[:3])
            parts.append(
                f"{self.factor:.0%} of the traffic on {entries_text}{overflow_text}{others_text}, "
                f"{interval_text}"
            )
        if self.closed_lane:
            parts.append(f"lane {self.closed_lane} closed {interval_text}")
        if self.outage:
            parts.append(f"the detector on {self.outage.lane} {self.outage.kind} {interval_text}")
        return "; ".join(parts) or "the scenario as it is"

    def compute_demand_levels(self, scenario: Scenario) -> Array:
        """Return the expected number of vehicles for each trip."""
        demand, depart_s = scenario.demand, scenario.demand.trips["depart_s"]
        is_entry = np.isin(scenario.network.edge_ids, self.entries)
        factors = np.where(is_entry[get_entry_edges(demand)], self.factor, self.others)
        return self.level * np.where(
            (self.begin_s <= depart_s) & (depart_s < self.end_s), factors, 1
        )

    def sample_departures(
        self, scenario: Scenario, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return trip indices and departure times. A closure requires `add_breakdowns` first."""
        demand = scenario.demand
        trips, depart_s = resample_departures(
            demand, self.compute_demand_levels(scenario), 0.0, rng
        )
        if self.closed_lane:
            inactive = np.flatnonzero(depart_s == _INACTIVE_DEPART_S)
            lanes = demand.stops["lane"][demand.trips["first_stop"][trips[inactive]]]
            depart_s[inactive[lanes == scenario.network.lane_ids.index(self.closed_lane)]] = (
                self.begin_s
            )
        return trips, depart_s


def get_entry_edges(demand: Demand) -> Array:
    return demand.route_edges[demand.route_starts[demand.trips["route"]]]


def resample_departures(
    demand: Demand, levels: Array, jitter_s: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Drop or duplicate trips to match `levels`, except those with stops, and jitter the times."""
    trips, depart_s = resample_flows(demand.trips, demand.flows, rng)
    has_stops = (demand.trips["end_stop"] > demand.trips["first_stop"])[trips]
    copy_counts = np.where(has_stops, 1, levels[trips] + rng.random(len(trips))).astype(int)
    sampled = np.repeat(np.arange(len(trips)), copy_counts)
    deviation_s = np.where(np.diff(sampled, prepend=NONE) == 0, _DUPLICATE_JITTER_S, jitter_s)
    return trips[sampled], depart_s[sampled] + rng.normal(0, deviation_s) * ~has_stops[sampled]


def add_breakdowns(scenario: Scenario, lane_ids: Iterable[str]) -> Scenario:
    """Return `scenario` with an inactive trip for each lane, which stops at its midpoint."""
    network, demand = scenario.network, scenario.demand
    lanes = np.flatnonzero(np.isin(network.lane_ids, list(lane_ids)))
    edges, midpoints_m = network.lanes["edge"][lanes], network.lanes["length_m"][lanes] / 2
    stops = np.zeros(len(lanes), STOP)
    stops["lane"], stops["edge"], stops["position_m"] = lanes, edges, midpoints_m
    stops["duration_s"] = CLOSURE_S
    types_by_frequency = np.argsort(-np.bincount(demand.trips["type"], minlength=len(demand.types)))
    is_allowed = (
        network.lanes["allowed_classes"][lanes, None]
        >> demand.types["vehicle_class"][types_by_frequency]
        & 1
    )
    trips = create_table(
        TRIP,
        [{"depart_s": _INACTIVE_DEPART_S, "person_count": 1, "arrival_position_m": NONE}]
        * len(lanes),
    )
    trips["flow"] = NONE
    trips["type"] = types_by_frequency[is_allowed.argmax(1)]
    trips["depart_lane"] = lanes - network.edges["first_lane"][edges]
    trips["depart_position_m"] = midpoints_m - 1
    trips["route"] = len(demand.route_starts) - 1 + np.arange(len(lanes))
    trips["first_stop"] = len(demand.stops) + np.arange(len(lanes))
    trips["end_stop"] = trips["first_stop"] + 1
    ends = demand.route_starts[-1] + 1 + np.arange(len(lanes))
    extended = replace(
        demand,
        trips=np.concatenate([demand.trips, trips], dtype=TRIP),
        stops=np.concatenate([demand.stops, stops], dtype=STOP),
        route_edges=np.concatenate([demand.route_edges, edges], dtype=np.int32),
        route_starts=np.concatenate([demand.route_starts, ends], dtype=np.int32),
    )
    return replace(scenario, demand=extended)
