"""The `town` built-in: a grid of irregular blocks, some merged so that junction types vary."""

import random
from collections import Counter
from itertools import accumulate, product
from pathlib import Path

from rightofway.scenario.builders.circulating_traffic import (
    PROCESSING_OPTIONS,
    get_signal_options,
    write_traffic,
)
from rightofway.scenario.builders.town_options import Town
from rightofway.scenario.sumo_files import create_element, write_network, write_xml

GridNode = tuple[int, int]

_BLOCK_VARIATION = 0.35  # as a fraction of `block_m`
_CORNER_RADIUS_M = 10.0  # at the four corners of the grid
_REMOVAL_PROBABILITY = 0.6  # for each street between two four-arm junctions


def write_town(options: Town, directory: Path) -> dict[str, float]:
    rng = random.Random(options.seed)
    shares = (1 - _BLOCK_VARIATION, 1 + _BLOCK_VARIATION)
    xs, ys = (
        [0.0, *accumulate(options.block_m * rng.uniform(*shares) for _ in range(options.blocks))]
        for _ in range(2)
    )
    streets = _sample_streets(options.blocks, rng)
    arm_counts = _count_arms(streets)
    positions = {(x, y): complex(xs[x], ys[y]) for x, y in arm_counts}

    def compute_approach_shape(corner: GridNode, origin: GridNode) -> list[complex]:
        """Return a street's shape at `corner`: half of an arc at a corner of the grid."""
        if arm_counts[corner] > 2:
            return [positions[corner]]
        inwards = complex(-1 if corner[0] else 1, -1 if corner[1] else 1)
        heading = complex(origin[0] - corner[0], origin[1] - corner[1])
        radial_vectors = (heading - inwards - share / 4 * heading for share in range(5))
        return [
            positions[corner] + _CORNER_RADIUS_M * (inwards + vector / abs(vector))
            for vector in radial_vectors
        ]

    nodes, edges = {}, []
    for street in streets:
        for start, end in (street, street[::-1]):
            shape = [
                *reversed(compute_approach_shape(start, end)),
                *compute_approach_shape(end, start),
            ]
            kind = "traffic_light" if arm_counts[end] > 2 else "priority"
            x, y = round(shape[-1].real, 2), round(shape[-1].imag, 2)
            nodes[end] = create_element(
                "node", id=_format_node_id(end), x=x, y=y, type=kind, radius=5
            )
            ends = {"from_": _format_node_id(start), "to": _format_node_id(end)}
            points = [f"{point.real:.2f},{point.imag:.2f}" for point in shape]
            edges.append(create_element("edge", id="-".join(ends.values()), shape=points, **ends))
    write_xml(node_file := directory / "town.nod.xml", "nodes", nodes.values())
    write_xml(edge_file := directory / "town.edg.xml", "edges", edges)
    write_network(
        directory,
        "netconvert",
        *("--node-files", node_file, "--edge-files", edge_file),
        f"--default.lanewidth={options.lane_width_m}",
        *get_signal_options(options),
    )
    write_traffic(options, directory, "town")
    return PROCESSING_OPTIONS


def _sample_streets(blocks: int, rng: random.Random) -> list[tuple[GridNode, GridNode]]:
    """Return the grid's streets. Removing one between two crossroads leaves two T junctions."""
    streets = [
        ((x, y), (x + east, y + north))
        for x, y in product(range(blocks + 1), repeat=2)
        for east, north in ((1, 0), (0, 1))
        if max(x + east, y + north) <= blocks
    ]
    arm_counts = _count_arms(streets)
    for street in rng.sample(streets, len(streets)):
        if all(arm_counts[end] == 4 for end in street) and rng.random() < _REMOVAL_PROBABILITY:
            streets.remove(street)
            arm_counts.subtract(street)
    return streets


def _count_arms(streets: list[tuple[GridNode, GridNode]]) -> Counter[GridNode]:
    return Counter(end for street in streets for end in street)


def _format_node_id(corner: GridNode) -> str:
    return f"{chr(ord('A') + corner[0])}{corner[1]}"
