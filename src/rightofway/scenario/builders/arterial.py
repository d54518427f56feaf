"""The network and the coordinated fixed-time plan of the `corridor` built-in."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from rightofway.scenario.builders.layout import (
    ARM_VECTORS,
    ARMS,
    SPEED_M_S,
    Arm,
    NetworkLayout,
    Phase,
    get_exit_arm,
    map_aspects,
)

THROUGH_LANES = {"N": 1, "E": 2, "S": 1, "W": 2}
LANE_WIDTH_M = 3.2
SIDEWALK_WIDTH_M = 2.0
ENTRY_LENGTH_M = 300.0
BAY_LENGTH_M = 70.0  # from the junction's centre to the start of a left-turn bay

LEFT_GREEN_S = 8
ARTERIAL_GREEN_S = 36
SIDE_GREEN_S = 28
YELLOW_S = 4
ALL_RED_S = 2
WALKING_SPEED_M_S = 1.07  # the MUTCD's speed for pedestrian clearance
PLATOON_SPEED_M_S = 0.85 * SPEED_M_S


@dataclass(frozen=True)
class Arterial:
    """Signals numbered from the west. Every approach has a left-turn bay in the median."""

    signals: int
    spacing_m: float

    def get_signal_id(self, signal: int) -> str:
        return f"J{signal + 1}"

    def list_signals_from(self, arm: str) -> range:
        """Return the signals in travel order for traffic from `arm`, which is W or E."""
        return range(self.signals)[:: 1 if arm == "W" else -1]

    def get_approach_edges(self, signal: int, arm: str) -> list[str]:
        """Return the edge upstream of an arm's left-turn bay, and the edge with the bay."""
        return [f"{self.get_signal_id(signal)}{arm}_in", f"{self.get_signal_id(signal)}{arm}_bay"]

    def get_exit_edge(self, signal: int, arm: str) -> str:
        neighbour = self._find_neighbour(signal, arm)
        if neighbour is None:
            return f"{self.get_signal_id(signal)}{arm}_out"
        return self.get_approach_edges(neighbour, get_exit_arm(arm, "T"))[0]

    def get_through_route(self, arm: str) -> list[str]:
        signals = self.list_signals_from(arm)
        edges = [edge for signal in signals for edge in self.get_approach_edges(signal, arm)]
        return [*edges, self.get_exit_edge(signals[-1], get_exit_arm(arm, "T"))]

    def build_layout(self) -> NetworkLayout:
        layout, plan = NetworkLayout(), list(_iter_phases())
        cycle_s = sum(phase.duration_s for phase in plan)
        for signal in range(self.signals):
            layout.add_node(self.get_signal_id(signal), signal * self.spacing_m, 0, "traffic_light")
            arms = {arm: self._add_arm(layout, signal, arm) for arm in ARMS}
            layout.add_signal(
                self.get_signal_id(signal), arms, plan, self._compute_offset_s(signal, cycle_s)
            )
        return layout

    def _compute_offset_s(self, signal: int, cycle_s: int) -> int:
        """Round a platoon's travel time to a half cycle, which serves both directions equally."""
        travel_s = signal * self.spacing_m / PLATOON_SPEED_M_S
        return round(travel_s / (cycle_s / 2)) % 2 * cycle_s // 2

    def _find_neighbour(self, signal: int, arm: str) -> int | None:
        other = signal + ARM_VECTORS[arm][0]
        return other if other != signal and 0 <= other < self.signals else None

    def _add_arm(self, layout: NetworkLayout, signal: int, arm: str) -> Arm:
        east, north = ARM_VECTORS[arm]
        centre, lanes = self.get_signal_id(signal), THROUGH_LANES[arm]

        def compute_point(distance_m: float, right_m: float = 0) -> tuple[float, float]:
            """Return the point `distance_m` along the arm, `right_m` right of inbound traffic."""
            x_m = signal * self.spacing_m + east * distance_m - north * right_m
            return x_m, north * distance_m + east * right_m

        def add_edge(
            name: str, ends: tuple[str, str], lanes: int, *shape: tuple[float, float]
        ) -> None:
            points = [f"{x_m:.2f},{y_m:.2f}" for x_m, y_m in shape]
            layout.add_edge(name, *ends, lanes, shape=points, sidewalkWidth=SIDEWALK_WIDTH_M)

        # Lanes lie to the right of an edge's shape, so these leave a median one lane wide.
        median_m = LANE_WIDTH_M / 2
        neighbour = self._find_neighbour(signal, arm)
        if neighbour is None:
            far_node, far_m = f"{centre}{arm}_end", ENTRY_LENGTH_M
            layout.add_node(far_node, *compute_point(far_m))
            shape = compute_point(0, -median_m), compute_point(far_m, -median_m)
            add_edge(self.get_exit_edge(signal, arm), (centre, far_node), lanes, *shape)
        else:
            far_node, far_m = self.get_signal_id(neighbour), self.spacing_m
        taper, (upstream_edge, bay) = f"{centre}{arm}_taper", self.get_approach_edges(signal, arm)
        layout.add_node(taper, *compute_point(BAY_LENGTH_M, median_m))
        add_edge(
            upstream_edge,
            (far_node, taper),
            lanes,
            compute_point(far_m, median_m),
            compute_point(BAY_LENGTH_M, median_m),
        )
        add_edge(
            bay,
            (taper, centre),
            lanes + 1,
            compute_point(BAY_LENGTH_M, -median_m),
            compute_point(0, -median_m),
        )
        through = range(1, lanes + 1)  # lane 0 is the sidewalk
        for lane in range(1, lanes + 2):
            layout.add_connection(upstream_edge, min(lane, lanes), bay, lane)
        return Arm(bay, self.get_exit_edge(signal, arm), through, through)


def _iter_phases() -> Iterator[Phase]:
    """Yield the phases of the arterial, the side streets, then the protected left turns."""
    # Right turns yield to parallel pedestrians, and permitted left turns to all traffic.
    arterial = map_aspects("G", "EW", "T") | map_aspects("g", "EW", "R")
    side_streets = map_aspects("G", "NS", "T") | map_aspects("g", "NS", "RL")
    yield from _iter_stage_phases(ARTERIAL_GREEN_S, arterial, crossed="NS")
    yield from _iter_stage_phases(SIDE_GREEN_S, side_streets, crossed="EW")
    yield from _iter_stage_phases(LEFT_GREEN_S, map_aspects("G", "EW", "L"))


def _iter_stage_phases(green_s: int, greens: dict[str, str], crossed: str = "") -> Iterator[Phase]:
    """Yield a green and its change interval. Crossings of `crossed` arms clear before yellow."""
    clearance_s = 0
    if crossed:
        width_m = (2 * THROUGH_LANES[crossed[0]] + 1) * LANE_WIDTH_M
        clearance_s = math.ceil(width_m / WALKING_SPEED_M_S)
    yield Phase(green_s - clearance_s, greens | map_aspects("G", crossed, "X"))
    if clearance_s:
        yield Phase(clearance_s, greens)
    yield Phase(YELLOW_S, dict.fromkeys(greens, "y"))
    yield Phase(ALL_RED_S, {})
