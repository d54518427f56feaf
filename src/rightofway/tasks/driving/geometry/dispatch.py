"""Samples the origin and target of a trip, and finds the shortest route between them."""

from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from rightofway.errors import InputError
from rightofway.jit.records import NONE, Array, Table, define_record
from rightofway.scenario.network import ROAD, Network
from rightofway.tasks.driving.config import MAX_TRIP_M, DrivingConfig
from rightofway.tasks.driving.geometry.lane_geometry import LaneGeometry

# The part of a route on one edge, which may include lane changes. It exits through `link`.
LEG = define_record(from_m="f8", to_m="f8", first_lane="i4", last_lane="i4", link="i4")

_END_MARGIN_M = 6.0  # a trip starts and ends at least this far from a junction
_LANE_CHANGE_COST_M2 = 400.0  # divided by the lane's length: the cost of a lane change, in m
_SNAP_M = 20.0
_MAX_ATTEMPTS = 300
_MAX_CACHED_LANES = 20_000_000


class LanePosition(NamedTuple):
    lane: int
    position_m: float


class RouteSampler:
    def __init__(
        self, network: Network, geometry: LaneGeometry, config: DrivingConfig, source: object
    ) -> None:
        self._network = network
        self._geometry = geometry
        self._config = config
        self._source = source
        lanes, links = geometry.lanes, network.links
        self._is_street = lanes["is_drivable"] & (network.lanes["kind"] == ROAD)
        self._usable_m = np.maximum(lanes["length_m"] - 2 * _END_MARGIN_M, 0) * self._is_street
        self._cumulative_usable_m = self._usable_m.cumsum()
        self._lengths_m, self._edges = lanes["length_m"].tolist(), network.lanes["edge"].tolist()
        self._scales = (lanes["shape_m"] / lanes["length_m"]).tolist()
        lane_pairs = zip(links["from_lane"].tolist(), links["next_lane"].tolist(), strict=True)
        self._links = {lane_pair: link for link, lane_pair in enumerate(lane_pairs)}
        self._graph = self._build_lane_graph()
        self._get_path_tree = lru_cache(max(_MAX_CACHED_LANES // len(lanes), 1))(
            self._compute_path_tree
        )
        self._origin, self._target = (
            self._resolve_position("origin"),
            self._resolve_position("target"),
        )
        self.sample_route(np.random.default_rng(0))  # reject impossible settings at construction

    def sample_route(self, rng: np.random.Generator) -> Table:
        """Return the `LEG` rows of a random trip. Its ends are uniform over lane length."""
        origin, target, config = self._origin, self._target, self._config
        min_length_m = 1.0 if origin and target else config.shortest_trip_m
        for _ in range(_MAX_ATTEMPTS):
            start = origin or self._sample_position(self._cumulative_usable_m, rng)
            end = target or self._sample_position(self._get_path_tree(start.lane)[1], rng)
            legs = self._find_legs(start, end)
            length_m = sum((to_m - from_m) * self._scales[lane] for from_m, to_m, lane, *_ in legs)
            if min_length_m <= length_m <= MAX_TRIP_M:
                return np.array(legs, LEG)
        length_range = f"{config.shortest_trip_m:g} to {MAX_TRIP_M:,} m"
        if target:
            condition = (
                f"from {config.origin} within {MAX_TRIP_M:,} m" if origin else f"in {length_range}"
            )
            raise InputError(
                f"{self._source}: the target {config.target} cannot be reached {condition}"
            )
        condition = f"from the origin {config.origin}" if origin else "from any start"
        raise InputError(
            f"{self._source}: no target lies {length_range} by road {condition}; "
            "lower shortest_trip_m"
        )

    def _build_lane_graph(self) -> csr_array:
        """Return the lane adjacency costs. U-turns are excluded: the ambulance is too long."""
        lanes, links = self._geometry.lanes, self._network.links
        is_open = (
            lanes["is_drivable"][links["from_lane"]] & lanes["is_drivable"][links["next_lane"]]
        )
        open_links = links[is_open & ~np.isin(links["turn"], list(b"tT"))]
        has_left_neighbour = (
            self._is_street[:-1] & self._is_street[1:] & (np.diff(self._edges) == 0)
        )
        right = np.flatnonzero(has_left_neighbour)
        change_costs_m = np.tile(_LANE_CHANGE_COST_M2 / lanes["length_m"][right], 2)
        endpoints = (
            np.r_[open_links["from_lane"], right, right + 1],
            np.r_[open_links["next_lane"], right + 1, right],
        )
        costs_m = np.r_[lanes["length_m"][open_links["from_lane"]], change_costs_m]
        return csr_array((costs_m, np.array(endpoints, np.int32)), (len(lanes),) * 2)

    def _compute_path_tree(self, lane: int) -> tuple[Array, Array]:
        """Return the predecessors, and the cumulative usable length of the lanes in range."""
        limit_m = MAX_TRIP_M + self._lengths_m[lane]
        distances_m, predecessors = dijkstra(
            self._graph, indices=lane, return_predecessors=True, limit=limit_m
        )
        ends_m = distances_m + self._geometry.lanes["length_m"]
        in_range = np.isfinite(distances_m) & (ends_m >= self._config.shortest_trip_m)
        return predecessors, (self._usable_m * in_range).cumsum()

    def _sample_position(self, cumulative_m: Array, rng: np.random.Generator) -> LanePosition:
        sampled_m = rng.random() * cumulative_m[-1]
        lane = int(cumulative_m.searchsorted(sampled_m))
        return LanePosition(lane, _END_MARGIN_M + float(cumulative_m[lane] - sampled_m))

    def _find_legs(
        self, start: LanePosition, end: LanePosition
    ) -> list[tuple[float, float, int, int, int]]:
        """Return the legs of the shortest route, or an empty list if `end` is unreachable."""
        predecessors, lanes = self._get_path_tree(start.lane)[0], [end.lane]
        while lanes[-1] != start.lane and lanes[-1] >= 0:
            lanes.append(int(predecessors[lanes[-1]]))
        if lanes[-1] < 0 or not self._is_street[start.lane] or not self._is_street[end.lane]:
            return []
        runs = [list(run) for _, run in groupby(reversed(lanes), self._edges.__getitem__)]
        runs[0], runs[-1] = runs[0][-1:], runs[-1][:1]  # may be too short for a lane change
        links = [self._links[run[-1], next_run[0]] for run, next_run in pairwise(runs)]
        return [
            (
                start.position_m if run is runs[0] else 0.0,
                end.position_m if link == NONE else self._lengths_m[run[0]],
                run[0],
                run[-1],
                link,
            )
            for run, link in zip(runs, [*links, NONE], strict=True)
        ]

    def _resolve_position(self, name: str) -> LanePosition | None:
        """Resolve the setting `name` to an edge's midpoint, or the lane position nearest x,y."""
        if (value := getattr(self._config, name)) is None:
            return None
        prefix = f"{self._source}: {name} is {value!r}"
        if value in self._network.edge_ids:
            on_edge = self._network.lanes["edge"] == self._network.edge_ids.index(value)
            for lane in np.flatnonzero(on_edge & self._is_street).tolist():
                return LanePosition(lane, self._lengths_m[lane] / 2)
            raise InputError(f"{prefix}, an edge that no ambulance may drive on")
        try:
            x, y = map(float, value.split(","))
        except ValueError:
            raise InputError(f"{prefix}, which is neither an edge's id nor x,y") from None
        stations = self._geometry.stations
        distances_m = np.hypot(stations["x"] - x, stations["y"] - y)
        nearest = int(np.where(self._is_street[stations["lane"]], distances_m, np.inf).argmin())
        if not distances_m[nearest] <= _SNAP_M:
            raise InputError(f"{prefix}, which is not within {_SNAP_M:g} m of a street")
        lane = int(stations["lane"][nearest])
        row = self._geometry.lanes[lane]
        return LanePosition(lane, float((nearest - row["first_station"]) / row["stations_per_m"]))
