"""The geometric relations between each signal's heads. A head is one index of a state string."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from rightofway.scenario.network import CROSSING, INTERNAL, Network

type HeadPair = tuple[int, int]


@dataclass
class Geometry:
    """The geometry of one signal."""

    foes: set[HeadPair] = field(default_factory=set)  # heads whose paths meet, in both orders
    opposed_turns: set[HeadPair] = field(default_factory=set)  # (turn, opposing through)
    crossing_lengths_m: dict[int, float] = field(default_factory=dict)  # of pedestrian-only heads
    widths_m: dict[int, float] = field(default_factory=dict)  # to the exit or the waiting point


def find_geometries(network: Network) -> dict[str, Geometry]:
    """Return each signal's geometry by signal id. An id with no links gives an empty one."""
    geometries: dict[str, Geometry] = defaultdict(Geometry)
    _add_lengths(network, geometries)
    links = network.links[["signal", "head", "turn"]].tolist()
    edges = network.lanes["edge"][network.links["from_lane"]].tolist()
    opposed_directions = b"rRT" if network.is_lefthand else b"lLt"
    for pair in network.foes.tolist():
        for link, foe in (pair, pair[::-1]):
            (signal, head, direction), (foe_signal, foe_head, foe_direction) = (
                links[link],
                links[foe],
            )
            if signal != foe_signal or signal < 0 or head == foe_head:
                continue
            geometry = geometries[network.signal_ids[signal]]
            geometry.foes.add((head, foe_head))
            if (
                direction in opposed_directions
                and foe_direction == ord("s")
                and edges[link] != edges[foe]
                and geometry.crossing_lengths_m.keys().isdisjoint((head, foe_head))
            ):
                geometry.opposed_turns.add((head, foe_head))
    return geometries


def _add_lengths(network: Network, geometries: dict[str, Geometry]) -> None:
    links = network.links[network.links["head"] >= 0]

    def get_lengths_m(column: str, kind: int) -> np.ndarray:
        lanes = network.lanes[links[column]]
        return lanes["length_m"] * (lanes["kind"] == kind)

    crossings_m = get_lengths_m("from_lane", CROSSING) + get_lengths_m("to_lane", CROSSING)
    vehicle_heads = set(links[["signal", "head"]][crossings_m == 0].tolist())
    for (signal, head), crossing_m, width_m in zip(
        links[["signal", "head"]].tolist(),
        crossings_m.tolist(),
        get_lengths_m("next_lane", INTERNAL).tolist(),
        strict=True,
    ):
        geometry = geometries[network.signal_ids[signal]]
        geometry.widths_m[head] = max(width_m, geometry.widths_m.get(head, 0.0))
        if (signal, head) not in vehicle_heads:
            lengths_m = geometry.crossing_lengths_m
            lengths_m[head] = max(crossing_m, lengths_m.get(head, 0.0))
