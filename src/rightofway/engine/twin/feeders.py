"""The upstream lanes whose traffic SUMO checks before it inserts a vehicle on a lane."""

from collections import defaultdict
from typing import Any

from rightofway.jit.records import NONE, define_record
from rightofway.scenario.network import INTERNAL, ROAD, Network

FEEDER = define_record(
    distance_m="f8",  # from the start of `lane` to the start of the lane that it feeds
    lane="i4",
    link="i4",  # the feeder counts only while this link has priority; NONE if always
)


def find_feeders(network: Network) -> list[list[dict[str, Any]]]:
    """For each lane, the `FEEDER` rows of its incoming lanes, and of those before internal ones."""
    kinds, lengths_m = network.lanes["kind"].tolist(), network.lanes["length_m"].tolist()
    from_lanes, turns = network.links["from_lane"].tolist(), network.links["turn"].tolist()
    incoming = defaultdict(list)
    for link, lane in enumerate(network.links["next_lane"].tolist()):
        if kinds[from_lanes[link]] in (ROAD, INTERNAL):
            incoming[lane].append(link)
    feeders: list[list[dict[str, Any]]] = [[] for _ in kinds]
    for target in (lane for lane, kind in enumerate(kinds) if kind == ROAD):
        for link in incoming[target]:
            lane = from_lanes[link]
            distance_m = lengths_m[lane]
            feeders[target].append({"lane": lane, "distance_m": distance_m, "link": NONE})
            if kinds[lane] == INTERNAL and incoming[lane] and turns[link] != ord("t"):
                entry = incoming[lane][0]
                distance_m += lengths_m[from_lanes[entry]]
                row = {"lane": from_lanes[entry], "distance_m": distance_m, "link": entry}
                feeders[target].append(row)
    return feeders
