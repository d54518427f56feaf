"""Generates random districts with varied geometry, signals and demand, for pretraining."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise, product
from pathlib import Path
from xml.etree.ElementTree import Element

from rightofway.scenario.builders.layout import NetworkLayout
from rightofway.scenario.sumo_files import (
    CONFIG_FILE,
    ROUTES_FILE,
    create_element,
    format_poisson_period,
    write_config,
    write_xml,
)

Node = tuple[int, int]  # column and row; the entries lie one outside the grid
Street = tuple[Node, Node]

DURATION_S = 1800
_CAPACITY_VEH_H = 1500.0  # summed over a signal's critical lanes
_LEFT_TURN_EQUIVALENT = 2.5  # through cars per permitted left turn
_ROUTES_PER_ENTRY = 8


def write_district(seed: int, directory: Path) -> Path:
    """Write the district for `seed` into `directory`, and return the path of its .sumocfg."""
    district = _District(random.Random(seed))
    district.write_network(directory)
    write_xml(directory / ROUTES_FILE, "routes", district.generate_traffic())
    write_config(directory, DURATION_S)
    return directory / CONFIG_FILE


class _District:
    def __init__(self, rng: random.Random) -> None:
        self._rng, self._size = rng, rng.choice([(1, 1), (3, 1), (4, 1), (5, 1), (2, 2), (3, 2)])
        self._junctions = list(product(*map(range, self._size)))
        self._has_pedestrians = rng.random() < 0.2
        self._lanes: dict[Street, int] = {}
        self._speeds_m_s: dict[Street, float] = {}
        for axis in (0, 1):
            for line in range(self._size[1 - axis]):
                lanes = rng.choice([1, 1, 2] if axis else [1, 1, 2, 2, 3])
                speed_m_s = rng.choice([8.33, 13.89, 13.89, 13.89, 13.89, 16.67, 19.44])
                nodes = [
                    (index, line)[:: 1 - 2 * axis] for index in range(-1, self._size[axis] + 1)
                ]
                streets = list(pairwise(nodes))
                if axis and rng.random() < 0.45:  # creates a T junction
                    streets.pop(rng.choice([0, -1]))
                for street in (*streets, *(segment[::-1] for segment in streets)):
                    self._lanes[street], self._speeds_m_s[street] = lanes, speed_m_s  # type: ignore[index]
        pocket_share = rng.choice([0.0, 0.3, 0.6])
        self._pockets = {
            street
            for street in self._lanes
            if street[1] in self._junctions and rng.random() < pocket_share
        }

    def write_network(self, directory: Path) -> None:
        rng, layout = self._rng, NetworkLayout()
        xs, ys = (
            [0.0, *accumulate(math.exp(rng.uniform(4.2, 6.0)) for _ in range(count + 1))]
            for count in self._size
        )
        positions = {
            (x, y): complex(xs[x + 1] + rng.uniform(-5, 5), ys[y + 1] + rng.uniform(-5, 5))
            for (x, y), _ in self._lanes
        }
        for node, position in positions.items():
            kind = "traffic_light" if node in self._junctions else "priority"
            phase_layout = "incoming" if rng.random() < 0.08 else "opposites"
            attributes = {"tlLayout": phase_layout, "radius": rng.choice([4, 6, 10])}
            layout.add_node(_format_id(node), position.real, position.imag, kind, **attributes)
        for street, lanes in self._lanes.items():
            (start, end), name = map(_format_id, street), _format_id(*street)
            speed_m_s = self._speeds_m_s[street]
            if street in self._pockets:  # an extra lane on the final segment
                span = positions[street[0]] - positions[street[1]]
                pocket_m = min(rng.uniform(25, 90), abs(span) * 0.55)
                position = positions[street[1]] + span / abs(span) * pocket_m
                layout.add_node(name, position.real, position.imag, radius=1)
                layout.add_edge(f"{name}.end", name, end, lanes + 1, speed=speed_m_s)
                end = name
            layout.add_edge(name, start, end, lanes, speed=speed_m_s)
        layout.write_network(
            directory,
            f"--tls.yellow.time={rng.choice([3, 3, 3, 4, 5])}",
            f"--tls.allred.time={rng.choice([0, 0, 0, 0, 1, 2, 3, 5])}",
            f"--tls.left-green.time={rng.choice([0, 6, 6, 6])}",
            f"--tls.minor-left.max-speed={rng.choice([5, 30, 30, 30, 30])}",
            *(("--sidewalks.guess", "--sidewalks.guess.max-speed=20") * self._has_pedestrians),
            *(("--crossings.guess", "--crossings.guess.speed-threshold=0") * self._has_pedestrians),
        )

    def generate_traffic(self) -> Iterator[Element]:
        rng, flows = self._rng, self._sample_routes()
        yield create_element(
            "vType",
            id="car",
            length=rng.uniform(4.3, 5),
            minGap=rng.uniform(1.5, 2.5),
            sigma=rng.choice([0.2, 0.5, 0.5, 0.5]),
            tau=rng.choice([1, 1, 1, 1.3]),
            accel=rng.choice([2, 2.6, 2.6, 2.6]),
        )
        scale = rng.uniform(0.3, 1.2) * _CAPACITY_VEH_H / self._compute_critical_flow(flows)
        scale *= 0.7 if self._has_pedestrians else 1.0
        type_shares = {
            "car": 1.0,
            "bus": rng.choice([0, 0.01]),
            "bicycle": 0.1 * (rng.random() < 0.1),
        }
        for kind in ("bus", "bicycle"):
            yield create_element("vType", id=kind, vClass=kind)
        speed = rng.choice(["0", "max"])
        for index, ((path, share), kind) in enumerate(product(flows.items(), type_shares)):
            if type_shares[kind]:
                edges = [name for street in pairwise(path) for name in self._get_edge_ids(street)]
                timing = {
                    "end": DURATION_S,
                    "period": format_poisson_period(share * scale * type_shares[kind]),
                }
                departure = {"type": kind, "departLane": "best", "departSpeed": speed}
                yield create_element(
                    "flow", create_element("route", edges=edges), id=index, **timing, **departure
                )
        yield from self._iter_pedestrian_flows() if self._has_pedestrians else ()

    def _iter_pedestrian_flows(self) -> Iterator[Element]:
        per_h = self._rng.uniform(5, 40)
        for street in self._lanes:
            if street[1] in self._junctions:
                exit_street = self._rng.choice(
                    [candidate for candidate in self._lanes if candidate[0] == street[1]]
                )
                ends = {"from_": self._get_edge_ids(street)[-1], "to": _format_id(*exit_street)}
                walk = create_element("walk", **ends, arrivalPos=2)
                timing = {
                    "end": DURATION_S,
                    "period": format_poisson_period(per_h),
                    "departPos": -2,
                }
                yield create_element("personFlow", walk, id=_format_id(*street), begin=0, **timing)

    def _sample_routes(self) -> Counter[tuple[Node, ...]]:
        """Return weighted random walks from each entry to an exit, biased to go straight."""
        rng, flows = self._rng, Counter[tuple[Node, ...]]()
        straight_weight = rng.choice([1.5, 3, 6])
        for entry in [street for street in self._lanes if street[0] not in self._junctions]:
            weight = self._lanes[entry] * rng.lognormvariate(0, 0.5)
            for _ in range(_ROUTES_PER_ENTRY * 3):
                path = list(entry)
                while path[-1] in self._junctions:
                    successors = [
                        to for node, to in self._lanes if node == path[-1] and to not in path
                    ]
                    if not successors:
                        break
                    weights = [
                        straight_weight if _compute_turn_sign(path[-2], path[-1], to) == 0 else 1
                        for to in successors
                    ]
                    path += rng.choices(successors, weights)
                flows[tuple(path)] += weight * rng.lognormvariate(0, 0.8)  # type: ignore[assignment]
        return flows

    def _compute_critical_flow(self, flows: Counter[tuple[Node, ...]]) -> float:
        """Return the maximum over signals of the critical lane flows, summed over both axes."""
        loads: Counter[Street] = Counter()
        for path, share in flows.items():
            for start, node, to in zip(path, path[1:], path[2:], strict=False):
                equivalent = _LEFT_TURN_EQUIVALENT if _compute_turn_sign(start, node, to) > 0 else 1
                lanes = self._lanes[start, node] + 0.5 * ((start, node) in self._pockets)
                loads[start, node] += share * equivalent / lanes  # type: ignore[assignment]
        return max(
            max(loads[(x - 1, y), (x, y)], loads[(x + 1, y), (x, y)])
            + max(loads[(x, y - 1), (x, y)], loads[(x, y + 1), (x, y)])
            for x, y in self._junctions
        )

    def _get_edge_ids(self, street: Street) -> list[str]:
        return [_format_id(*street), f"{_format_id(*street)}.end"][: 1 + (street in self._pockets)]


def _compute_turn_sign(start: Node, node: Node, to: Node) -> int:
    """Return a positive value for a left turn, 0 for straight and negative for right."""
    return (node[0] - start[0]) * (to[1] - node[1]) - (node[1] - start[1]) * (to[0] - node[0])


def _format_id(*nodes: Node) -> str:
    return "".join(f"{chr(ord('B') + x)}{y + 1}" for x, y in nodes)
