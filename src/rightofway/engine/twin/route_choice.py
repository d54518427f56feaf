"""Alternative routes for trips that SUMO routes on departure, by current travel times."""

from collections import Counter, defaultdict

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from rightofway.jit.records import NONE, Array
from rightofway.scenario.network import ROAD, Network

Route = tuple[int, ...]

_SAMPLE_COUNT = 24
_MAX_ALTERNATIVES = 5
_MAX_SEARCH_COST = 3e7  # origins x edges x samples; above it, trips use free-flow routes
_MIN_SPEED_FRACTION = 0.12  # of the speed limit, on a signalled edge that is mostly queued
_JAM_PROBABILITY, _MEAN_JAM_DELAY_S = 0.04, 60.0
_MINOR_PENALTY_S, _TURNAROUND_PENALTY_S = 1.5, 5.0  # SUMO's defaults


def compute_turn_times_s(network: Network, vehicle_class: int) -> dict[tuple[int, int], float]:
    """Return the cost in SUMO's router of each (from edge, to edge) turn."""
    lanes, links = network.lanes, network.links
    is_usable = (lanes["allowed_classes"] >> vehicle_class & 1).astype(bool) & (
        lanes["kind"] == ROAD
    )
    free_flow_s = lanes["length_m"] / lanes["speed_m_s"]
    turn_times_s: dict[tuple[int, int], float] = {}
    for index in np.flatnonzero(is_usable[links["from_lane"]] & is_usable[links["to_lane"]]):
        link = links[index]
        time_s = float(free_flow_s[network.get_internal_lanes(int(index))].sum())
        if link["signal"] == NONE and not chr(link["priority"]).isupper():
            time_s += _MINOR_PENALTY_S
        if chr(link["turn"]) in "tT":
            time_s += _TURNAROUND_PENALTY_S
        turn = int(lanes["edge"][link["from_lane"]]), int(lanes["edge"][link["to_lane"]])
        turn_times_s.setdefault(turn, time_s)
    return turn_times_s


def find_alternative_routes(
    network: Network, turn_times_s: dict[tuple[int, int], float], routes: set[Route]
) -> dict[Route, list[Route]]:
    """Return each route's most frequent fastest alternatives under random edge travel times."""
    origins = sorted({route[0] for route in routes})
    if not turn_times_s or len(origins) * len(network.edges) * _SAMPLE_COUNT > _MAX_SEARCH_COST:
        return {}
    lanes, links = network.lanes, network.links
    free_flow_s = (lanes["length_m"] / lanes["speed_m_s"])[network.edges["first_lane"]]
    is_signalled = np.isin(
        np.arange(len(free_flow_s)), lanes["edge"][links["from_lane"][links["head"] >= 0]]
    )
    from_edges, to_edges = np.array(list(turn_times_s), np.int32).T
    row_by_origin = {origin: index for index, origin in enumerate(origins)}
    rng = np.random.default_rng(0)
    counts_by_route: dict[Route, Counter[Route]] = defaultdict(Counter)
    for _ in range(_SAMPLE_COUNT):
        min_speed_fraction = np.where(is_signalled, _MIN_SPEED_FRACTION, 0.75)
        edge_s = free_flow_s / min_speed_fraction ** rng.random(len(free_flow_s))
        edge_s += (rng.random(len(free_flow_s)) < _JAM_PROBABILITY) * rng.exponential(
            _MEAN_JAM_DELAY_S, len(free_flow_s)
        )
        graph = csr_array(
            (edge_s[to_edges] + list(turn_times_s.values()), (from_edges, to_edges)),
            (len(free_flow_s),) * 2,
        )
        predecessors = dijkstra(graph, indices=origins, return_predecessors=True)[1]
        for route in routes:
            alternative = _build_route(predecessors[row_by_origin[route[0]]], route[-1])
            if alternative != route and alternative[0] == route[0]:
                counts_by_route[route][alternative] += 1
    return {
        route: [alternative for alternative, _ in counts.most_common(_MAX_ALTERNATIVES)]
        for route, counts in counts_by_route.items()
    }


def _build_route(predecessors: Array, edge: int) -> Route:
    edges = []
    while edge >= 0:
        edges.append(edge)
        edge = predecessors.item(edge)
    return tuple(reversed(edges))
