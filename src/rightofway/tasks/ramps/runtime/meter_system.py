"""Builds the kernels' static tables of meters and detectors.

All carriageways are concatenated on one axis, which is divided into cells. Positions are along that
axis.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rightofway.engine.base import compute_head_offsets
from rightofway.errors import InputError
from rightofway.jit.records import NONE, Array, Table, assign_spans, create_table, define_record
from rightofway.scenario.additionals import STUCK, Additionals
from rightofway.scenario.motorways import (
    MIN_RAMP_STORAGE_VEH,
    NO_RAMP_MESSAGE,
    OnRamp,
    compute_storage_veh,
    describe_other_signals,
    find_motorways,
)
from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.program import Program
from rightofway.tasks.ramps.config import CENTRAL, INDEPENDENT, RampConfig

CELL_M = 50.0
MARGIN_CELLS = 30  # empty cells around each carriageway, so that kernels need no bounds checks
MAX_GROUP_SIZE = 5  # consecutive meters in one optimisation, or in the central features
UNMONITORED, THROUGH, KERB, MERGING, STORAGE, RUN_UP = range(6)  # lane roles

LANE = define_record(start_m="f8", role="i4", head="i4")  # on a ramp, 0 m is at the meter
CELL = define_record(lanes="f8", free_m_s="f8", meter="i4", is_merge="?")  # `meter` is the nearest
METER = define_record(
    merge_m="f8",
    run_up_m="f8",  # from the meter to the merge
    limit_veh="f8",
    free_flow_s="f8",  # travel time along the ramp to the meter
    upstream="i4",  # indices of the adjacent meters
    downstream="i4",
    first_peer="i4",  # the index range of its group
    end_peer="i4",
    first_head="i4",
    end_head="i4",
    first_sign="i4",
    end_sign="i4",
)
HEAD = define_record(meter="i4", lane="i4", first_aspect="i4", end_aspect="i4")  # one for each lane
OUTAGE = define_record(begin_s="f8", end_s="f8", length_m="f8", lane="i4", is_stuck="?")


class MeterTables(NamedTuple):
    lanes: Table
    cells: Table
    meters: Table
    heads: Table
    aspects: Array  # each head's indices in the array of all aspects
    signs: Array  # lanes that a variable speed limit covers
    entry_edges: Array  # edges where vehicles may wait for insertion
    entry_meters: Array  # by entry edge: its meter, or for a carriageway -1 - its first meter
    outages: Table
    min_rate_veh_h: float
    max_rate_veh_h: float
    min_red_s: float
    has_neighbour_features: bool
    has_group_features: bool
    has_speed_limits: bool


class MeterSystem:
    """The meters that `config` selects on a network, upstream first."""

    def __init__(
        self,
        network: Network,
        programs: list[Program],
        config: RampConfig,
        additionals: Additionals,
    ) -> None:
        self.network, self.programs, self.config = network, programs, config
        motorways = find_motorways(network, programs)
        self.signal_notes = describe_other_signals(motorways, programs)
        self.unmetered = [
            network.edge_ids[ramp.edges[-1]] for ramp in motorways.ramps if not ramp.meter
        ]
        ramps = _select_ramps(motorways.ramps, config, self.signal_notes)
        self.names = [str(ramp.meter) for ramp in ramps]
        self._lanes, self._cells = np.zeros(len(network.lanes), LANE), list[Table]()
        self._meter_rows: list[dict[str, Any]] = []
        self._signs: list[list[int]] = []
        self._entries: list[tuple[int, int]] = []
        for edges in motorways.carriageways:
            if carriageway_ramps := [ramp for ramp in ramps if ramp.merge_edge in edges]:
                self._add_carriageway(edges, carriageway_ramps)
        lanes = [self._add_ramp(index, ramp) for index, ramp in enumerate(ramps)]
        meters = create_table(METER, self._meter_rows)
        heads = create_table(HEAD, assign_spans(meters, "head", lanes))
        self._assign_heads(ramps, meters)
        self.links = self._get_signal_links(heads)
        aspects = assign_spans(
            heads, "aspect", [self._get_aspect_indices(links) for links in self.links]
        )
        # A meter at its merge may also have heads on the carriageway, which stay green.
        signals = [network.signal_ids.index(name) for name in self.names]
        meter_links = np.flatnonzero(np.isin(network.links["signal"], signals)).tolist()
        self.mainline_aspects = sorted(set(self._get_aspect_indices(meter_links)) - set(aspects))
        entries, entry_meters = np.array(self._entries, np.int32).T.copy()
        self.tables = MeterTables(
            self._lanes,
            np.concatenate(self._cells, dtype=CELL),
            meters,
            heads,
            np.array(aspects, np.int32),
            np.array(assign_spans(meters, "sign", self._signs), np.int32),
            entries,
            entry_meters,
            build_outage_table(network, additionals),
            float(config.min_rate_veh_h),
            float(config.max_rate_veh_h),
            float(config.min_red_s),
            config.coordination != INDEPENDENT,
            config.coordination == CENTRAL,
            config.speed_limits,
        )

    def _get_lanes(self, edge: int) -> range:
        return range(*self.network.edges[["first_lane", "end_lane"]][edge])

    def _find_links_between(self, start: int, end: int) -> list[int]:
        network = self.network
        links = (link for lane in self._get_lanes(start) for link in network.get_links_from(lane))
        return [link for link in links if network.links["to_lane"][link] in self._get_lanes(end)]

    def _assign_positions(self, edges: list[int], start_m: float, role: int) -> dict[int, float]:
        """Set the lanes' positions and role. Return each edge's start, and under NONE the end."""
        network, lanes, starts_m = self.network, self._lanes, {}
        for edge, next_edge in pairwise([*edges, NONE]):
            edge_lanes, starts_m[edge] = self._get_lanes(edge), start_m
            lanes["start_m"][edge_lanes], lanes["role"][edge_lanes] = start_m, role
            start_m = end_m = start_m + network.lanes["length_m"][edge_lanes[0]]
            for link in self._find_links_between(edge, next_edge) if next_edge != NONE else ():
                start_m = end_m
                for lane in network.get_internal_lanes(link):
                    lanes[lane] = start_m, role, 0
                    start_m += network.lanes["length_m"][lane]
        return starts_m | {NONE: start_m}

    def _add_carriageway(self, edges: list[int], ramps: list[OnRamp]) -> None:
        network = self.network
        first_cell = sum(map(len, self._cells))
        first_meter = len(self._meter_rows)
        starts_m = self._assign_positions(edges, (first_cell + MARGIN_CELLS) * CELL_M, THROUGH)
        cells = np.zeros(int(starts_m[NONE] / CELL_M) + 1 + MARGIN_CELLS - first_cell, CELL)
        centres_m = (first_cell + np.arange(len(cells)) + 0.5) * CELL_M
        through_lanes = list(self._get_lanes(edges[0]))
        for edge, next_edge in pairwise([*edges, NONE]):
            roles = self._lanes["role"]
            roles[self._get_lanes(edge)[0] : through_lanes[0]], roles[through_lanes[0]] = (
                MERGING,
                KERB,
            )
            is_inside = (centres_m >= starts_m[edge]) & (centres_m < starts_m[next_edge])
            cells["lanes"][is_inside] = len(through_lanes)
            cells["free_m_s"][is_inside] = network.lanes["speed_m_s"][through_lanes].max()
            if next_edge != NONE:
                links = network.links[self._find_links_between(edge, next_edge)]
                onward_links = links[np.isin(links["from_lane"], through_lanes)]
                onward_links = onward_links if len(onward_links) else links
                roles[onward_links["next_lane"][onward_links["to_lane"].argmin()]] = KERB
                through_lanes = list(
                    range(onward_links["to_lane"].min(), self._get_lanes(next_edge).stop)
                )
        merges_m = np.array([starts_m[ramp.merge_edge] for ramp in ramps])
        offsets_m = centres_m[:, None] - merges_m
        cells["meter"] = first_meter + np.abs(offsets_m).argmin(1)
        cells["is_merge"] = ((offsets_m > -100) & (offsets_m < 300)).any(1)
        self._cells.append(cells)
        self._entries.append((edges[0], -1 - first_meter))
        groups = np.array_split(
            first_meter + np.arange(len(ramps)), -(-len(ramps) // MAX_GROUP_SIZE)
        )
        for group in groups:
            for index in group.tolist():
                ramp = ramps[index - first_meter]
                self._signs.append(list(self._get_lanes(edges[edges.index(ramp.merge_edge) - 1])))
                self._meter_rows.append(
                    {
                        "merge_m": starts_m[ramp.merge_edge],
                        "upstream": index - 1 if index > first_meter else NONE,
                        "downstream": index + 1 if index + 1 < first_meter + len(ramps) else NONE,
                        "first_peer": group[0],
                        "end_peer": group[-1] + 1,
                    }
                )

    def _add_ramp(self, index: int, ramp: OnRamp) -> list[dict[str, int]]:
        """Add the ramp of meter `index`, and return the rows of its heads."""
        network, storage = self.network, ramp.edges[: ramp.storage_edge_count]
        run_up_m = self._assign_positions(ramp.edges[ramp.storage_edge_count :], 0.0, RUN_UP)[NONE]
        self._assign_positions(
            storage, -self._assign_positions(storage, 0.0, STORAGE)[NONE], STORAGE
        )
        next_edge = [*ramp.edges, ramp.merge_edge][ramp.storage_edge_count]
        links = network.links[self._find_links_between(storage[-1], next_edge)]
        heads = np.unique(links["from_lane"]).tolist()
        lanes = network.lanes[[lane for edge in storage for lane in self._get_lanes(edge)]]
        lanes = lanes[
            lanes["allowed_classes"] & network.lanes["allowed_classes"][heads[0]] > 1
        ]  # excludes footways
        storage_veh = compute_storage_veh(lanes["length_m"].sum(), len(heads))
        if storage_veh < MIN_RAMP_STORAGE_VEH:
            raise InputError(
                f"the ramp at edge {network.edge_ids[storage[-1]]!r} holds "
                f"{max(storage_veh, 0)} cars before its meter {ramp.meter!r}, too few for a queue "
                f"of {MIN_RAMP_STORAGE_VEH}; move the meter, or leave it out with --meters"
            )
        first_lanes = network.lanes[network.edges["first_lane"][storage]]
        self._meter_rows[index] |= {
            "run_up_m": run_up_m,
            "limit_veh": self.config.max_queue_veh or storage_veh,
            "free_flow_s": (first_lanes["length_m"] / first_lanes["speed_m_s"]).sum(),
        }
        self._entries += [(edge, index) for edge in storage]
        return [{"meter": index, "lane": lane} for lane in heads]

    def _assign_heads(self, ramps: list[OnRamp], meters: Table) -> None:
        """Assign each lane of a ramp, internal lanes included, to one head."""
        for ramp, (first, end) in zip(ramps, meters[["first_head", "end_head"]], strict=True):
            for edge, next_edge in pairwise([*ramp.edges, NONE]):
                edge_lanes = self._get_lanes(edge)
                self._lanes["head"][edge_lanes] = np.maximum(
                    end - len(edge_lanes) + np.arange(len(edge_lanes)), first
                )
                for link in self._find_links_between(edge, next_edge) if next_edge != NONE else ():
                    from_lane = self.network.links["from_lane"][link]
                    self._lanes["head"][self.network.get_internal_lanes(link)] = self._lanes[
                        "head"
                    ][from_lane]

    def _get_signal_links(self, heads: Table) -> list[list[int]]:
        is_signalled = self.network.links["head"] >= 0
        return [
            [link for link in self.network.get_links_from(lane) if is_signalled[link]]
            for lane in heads["lane"]
        ]

    def _get_aspect_indices(self, links: list[int]) -> list[int]:
        head_offsets = dict(
            zip(
                (program.signal for program in self.programs),
                compute_head_offsets(self.programs),
                strict=False,
            )
        )
        rows = self.network.links[links]
        return [head_offsets[self.network.signal_ids[row["signal"]]] + row["head"] for row in rows]


def build_outage_table(network: Network, additionals: Additionals) -> Table:
    lanes = [network.lane_ids.index(outage.lane) for outage in additionals.outages]
    rows = [
        (outage.begin_s, outage.end_s, network.lanes["length_m"][lane], lane, outage.kind == STUCK)
        for outage, lane in zip(additionals.outages, lanes, strict=True)
    ]
    return np.array(rows, OUTAGE)


def _select_ramps(ramps: list[OnRamp], config: RampConfig, signal_notes: list[str]) -> list[OnRamp]:
    if not ramps:
        raise InputError(" ".join([f"{NO_RAMP_MESSAGE}.", *signal_notes]))
    metered = {ramp.meter: ramp for ramp in ramps if ramp.meter}
    if not metered:
        cause = "none of the network's on-ramps has a meter; `build meters` adds them."
        raise InputError(" ".join([cause, *signal_notes]))
    names = config.meters.replace(",", " ").split() if config.meters else list(metered)
    for name in set(names) - metered.keys():
        raise InputError(f"meters names {name!r}, but the network's are {', '.join(metered)}")
    return [ramp for name, ramp in metered.items() if name in names]
