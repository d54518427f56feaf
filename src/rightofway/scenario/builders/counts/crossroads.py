"""Designs a junction's arms, lanes and fixed-time plan from its counts."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rightofway.scenario.builders.counts.columns import ARM_BY_DIRECTION, MOVEMENTS
from rightofway.scenario.builders.layout import ARM_VECTORS, NetworkLayout, Phase, get_exit_arm

SIGNAL_ID = "C"
ARM_LENGTH_M = 400.0
MAX_MOVEMENT_LANES = 5  # for one movement
# Design flow per lane, and minimum flow for an exclusive turn lane, in veh/h.
THROUGH_LANE_VEH_H = 600
FAR_LANE_VEH_H, FAR_EXCLUSIVE_LANE_VEH_H = 300, 20
NEAR_LANE_VEH_H, NEAR_EXCLUSIVE_LANE_VEH_H = 450, 150
# A turn across traffic is protected from this flow, or this product with the opposing flow.
PROTECTED_TURN_VEH_H, PROTECTED_TURN_CROSS_PRODUCT = 200, 50_000
SATURATION_VEH_H = 1700
YIELDING_EQUIVALENT = 2.0  # through cars per permitted turn
MIN_GREEN_S, ALL_RED_S = 7, 2
MIN_CYCLE_S, MAX_CYCLE_S = 60, 150

Stage = dict[str, str]  # the aspect of each movement that has green


def get_movement_arms(movement: str) -> tuple[str, str]:
    """Return the approach arm and the exit arm of a movement such as NBL."""
    return ARM_BY_DIRECTION[movement[:2]], get_exit_arm(ARM_BY_DIRECTION[movement[:2]], movement[2])


class JunctionDesign:
    """A junction with only the movements that have traffic. `near_turn` is the kerbside turn."""

    def __init__(self, peaks_veh_h: Counter[str], left_hand: bool, speed_m_s: float) -> None:
        self.peaks_veh_h = Counter(
            {movement: peaks_veh_h[movement] for movement in MOVEMENTS if peaks_veh_h[movement]}
        )
        self.left_hand, self.speed_m_s = left_hand, speed_m_s
        self.near_turn, self.far_turn = "LR" if left_hand else "RL"
        self.lanes = {
            movement: lanes
            for direction in ARM_BY_DIRECTION
            for movement, lanes in self._assign_lanes(direction)
        }

    def get_movement_edges(self, movement: str) -> tuple[str, str]:
        start, end = get_movement_arms(movement)
        return f"{start}_in", f"{end}_out"

    def write_network(self, directory: Path, flows_veh_h: Counter[str]) -> list[str]:
        """Write the network with a plan for `flows_veh_h`, and return lines for the report."""
        layout, lane_counts = NetworkLayout(), Counter[str]()
        for movement, lanes in self.lanes.items():
            start, end = self.get_movement_edges(movement)
            lane_counts |= Counter({start: lanes.stop, end: len(lanes)})
        layout.add_node(SIGNAL_ID, 0, 0, "traffic_light")
        for arm, (east, north) in ARM_VECTORS.items():
            ends = {f"{arm}_in": (arm, SIGNAL_ID), f"{arm}_out": (SIGNAL_ID, arm)}
            if any(lane_counts[edge] for edge in ends):
                layout.add_node(arm, east * ARM_LENGTH_M, north * ARM_LENGTH_M)
            for edge in filter(lane_counts.__getitem__, ends):
                layout.add_edge(edge, *ends[edge], lane_counts[edge], speed=self.speed_m_s)
        links, movements = [], []
        for movement, lanes in self.lanes.items():
            start, end = self.get_movement_edges(movement)
            first_exit_lane = (
                lane_counts[end] - len(lanes) if movement[2] in (self.far_turn, "U") else 0
            )
            links += [
                layout.add_connection(start, lane, end, exit_lane)
                for exit_lane, lane in enumerate(lanes, first_exit_lane)
            ]
            movements += [movement] * len(lanes)
        stages = [
            stage for street in (("NB", "SB"), ("EB", "WB")) for stage in self._iter_stages(street)
        ]
        greens_s = self._compute_greens_s(stages, flows_veh_h)
        plan = list(self._iter_phases(stages, greens_s))
        layout.add_program(SIGNAL_ID, links, movements, plan)
        layout.write_network(directory, *(["--lefthand"] if self.left_hand else []))
        timing = (
            f"{' '.join(stage)} {green_s} s"
            for stage, green_s in zip(stages, greens_s, strict=True)
        )
        return [
            f"Lanes, from the kerb: {'; '.join(self._iter_lane_markings())}.",
            f"Plan, on a {sum(phase.duration_s for phase in plan)} s cycle: {'; '.join(timing)}.",
        ]

    def _assign_lanes(self, direction: str) -> Iterator[tuple[str, range]]:
        """Yield the lanes of each movement from `direction`, indexed from the kerb."""
        near, through, far, u_turn = (
            self.peaks_veh_h[direction + turn] for turn in (self.near_turn, "T", self.far_turn, "U")
        )
        near_lanes = _count_lanes(near, NEAR_LANE_VEH_H) if near >= NEAR_EXCLUSIVE_LANE_VEH_H else 0
        far_lanes = (
            _count_lanes(far + u_turn, FAR_LANE_VEH_H)
            if far + u_turn >= FAR_EXCLUSIVE_LANE_VEH_H
            else 0
        )
        shared = through + (0 if near_lanes else near) + (0 if far_lanes else far + u_turn)
        through_lanes = range(near_lanes, near_lanes + _count_lanes(shared, THROUGH_LANE_VEH_H))
        lane_count = through_lanes.stop + far_lanes
        lanes_by_turn = {
            self.near_turn: range(max(near_lanes, 1)),
            "T": through_lanes,
            self.far_turn: range(lane_count - max(far_lanes, 1), lane_count),
            "U": range(lane_count - 1, lane_count),
        }
        return (
            (direction + turn, lanes)
            for turn, lanes in lanes_by_turn.items()
            if self.peaks_veh_h[direction + turn]
        )

    def _iter_stages(self, street: tuple[str, str]) -> Iterator[Stage]:
        """Yield the protected-turn stage of `street` if it needs one, then its main stage."""
        protected_stage: Stage = {}
        main_stage: Stage = {}
        for direction, opposite in (street, street[::-1]):
            far = direction + self.far_turn
            opposing = (
                self.peaks_veh_h[opposite + "T"] + self.peaks_veh_h[opposite + self.near_turn]
            )
            far_veh_h = self.peaks_veh_h[far]
            is_heavy = (
                far_veh_h >= PROTECTED_TURN_VEH_H
                or far_veh_h * opposing >= PROTECTED_TURN_CROSS_PRODUCT
            )
            crossing = {far: "G", direction + "U": "g"}
            main_stage |= {direction + "T": "G", direction + self.near_turn: "G"}
            if opposing and is_heavy and far_veh_h >= FAR_EXCLUSIVE_LANE_VEH_H:
                protected_stage |= crossing
            else:
                main_stage |= crossing | ({far: "g"} if opposing else {})
        for stage in (protected_stage, main_stage):
            if aspects := {
                movement: stage[movement]
                for movement in MOVEMENTS
                if movement in stage and movement in self.lanes
            }:
                yield aspects

    def _compute_greens_s(self, stages: list[Stage], flows_veh_h: Counter[str]) -> list[int]:
        """Split Webster's optimal cycle in proportion to each stage's critical flow ratio."""
        ratios = []
        for stage in stages:
            approaches = (
                [movement for movement in stage if movement.startswith(direction)]
                for direction in ARM_BY_DIRECTION
            )
            loads = {
                movement: flows_veh_h[movement]
                * (YIELDING_EQUIVALENT if stage[movement] == "g" else 1)
                for movement in stage
            }
            ratios.append(
                max(self._compute_critical_lane_veh_h(movements, loads) for movements in approaches)
                / SATURATION_VEH_H
            )
        lost_s = len(stages) * (self.yellow_s + ALL_RED_S)
        cycle_s = (1.5 * lost_s + 5) / max(1 - sum(ratios), 0.01)
        green_s = min(max(cycle_s, MIN_CYCLE_S), MAX_CYCLE_S) - lost_s
        return [max(round(green_s * ratio / sum(ratios)), MIN_GREEN_S) for ratio in ratios]

    def _compute_critical_lane_veh_h(self, movements: list[str], loads: dict[str, float]) -> float:
        """Return an approach's highest lane flow, with each movement spread over its lanes."""
        return max(
            (
                sum(
                    loads[movement]
                    for movement in movements
                    if set(self.lanes[movement]) <= set(lanes)
                )
                / len(lanes)
                for lanes in (self.lanes[movement] for movement in movements)
            ),
            default=0,
        )

    @property
    def yellow_s(self) -> int:
        """A reaction time of 1 s plus braking at 3 m/s², clamped to 3 to 6 s."""
        return min(max(math.ceil(1 + self.speed_m_s / 6), 3), 6)

    def _iter_phases(self, stages: list[Stage], greens_s: list[int]) -> Iterator[Phase]:
        for stage, green_s in zip(stages, greens_s, strict=True):
            yield Phase(green_s, stage)
            yield Phase(self.yellow_s, dict.fromkeys(stage, "y"))
            yield Phase(ALL_RED_S, {})

    def _iter_lane_markings(self) -> Iterator[str]:
        for direction in ARM_BY_DIRECTION:
            lanes_by_turn = {
                movement[2]: lanes
                for movement, lanes in self.lanes.items()
                if movement.startswith(direction)
            }
            lanes = range(
                max((turn_lanes.stop for turn_lanes in lanes_by_turn.values()), default=0)
            )
            if lanes:
                yield " ".join(
                    [
                        direction,
                        *(
                            "".join(turn for turn in lanes_by_turn if lane in lanes_by_turn[turn])
                            for lane in lanes
                        ),
                    ]
                )


def _count_lanes(flow_veh_h: int, lane_veh_h: int) -> int:
    return min(math.ceil(flow_veh_h / lane_veh_h), MAX_MOVEMENT_LANES)
