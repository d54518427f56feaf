"""The lanes that lead to a signal, and the lanes upstream of them on which detectors can lie."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from rightofway.jit.records import NONE, Array
from rightofway.scenario.network import CLASS_INDEX, INTERNAL, Network


def get_class_mask(*names: str) -> int:
    return sum(1 << CLASS_INDEX[name] for name in names)


PEDESTRIAN_MASK = get_class_mask("ignoring", "pedestrian")
UNMOTORISED_MASK = PEDESTRIAN_MASK | get_class_mask("bicycle")


class Approaches:
    """Queries on `network`. The indices are built on first use, which static programs avoid."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def get_links(self, signal: str) -> list[int]:
        return self._links_by_signal.get(signal, [])

    def get_vehicle_lanes(self, signal: str) -> dict[int, list[int]]:
        """The controlled links of each incoming lane that admits vehicles."""
        links_by_lane = defaultdict(list)
        for link in self.get_links(signal):
            lane = int(self.network.links["from_lane"][link])
            if self.supports_other_classes(lane, PEDESTRIAN_MASK):
                links_by_lane[lane].append(link)
        return dict(links_by_lane)

    def get_foes(self, link: int) -> list[int]:
        foes = self.network.foes
        first, end = np.searchsorted(self._foe_keys, [link, link + 1])
        return foes[first:end, 1].tolist()

    def supports_other_classes(self, lane: int, class_mask: int) -> bool:
        return bool(int(self.network.lanes["allowed_classes"][lane]) & ~class_mask)

    def iter_upstream(
        self, lane: int, distance_m: float, only_unambiguous: bool
    ) -> Iterator[tuple[int, float]]:
        """Yield each lane within `distance_m` of the end of `lane`, with its start's distance.

        The search prefers straight links. With `only_unambiguous` it stops at merges and signals.
        """
        links, start_m = self.network.links, 0.0
        while True:
            start_m += max(float(self.network.lanes["length_m"][lane]), 0.1)
            yield lane, start_m
            incoming = self._get_incoming_links(lane)
            if start_m >= distance_m or not incoming:
                return
            link = max(incoming, key=lambda candidate: links["turn"][candidate] == ord("s"))
            if only_unambiguous and (len(incoming) > 1 or self._is_signalled(link)):
                return
            lane = int(links["from_lane"][link])

    def _is_signalled(self, link: int) -> bool:
        """Whether a signal controls the entry to the junction that `link` is part of."""
        links, kinds = self.network.links, self.network.lanes["kind"]
        while kinds[lane := links["from_lane"][link]] == INTERNAL:
            if not (incoming := self._get_incoming_links(lane)):
                break
            link = incoming[0]
        return bool(links["signal"][link] != NONE)

    def _get_incoming_links(self, lane: int) -> list[int]:
        order, next_lanes = self._links_by_next_lane
        first, end = np.searchsorted(next_lanes, np.array([lane, lane + 1], next_lanes.dtype))
        return order[first:end].tolist()

    @cached_property
    def _foe_keys(self) -> Array:
        return self.network.foes[:, 0].astype(np.int64)

    @cached_property
    def _links_by_next_lane(self) -> tuple[Array, Array]:
        order = np.argsort(self.network.links["next_lane"], kind="stable")
        return order, self.network.links["next_lane"][order]

    @cached_property
    def _links_by_signal(self) -> dict[str, list[int]]:
        links_by_signal, links = defaultdict(list), self.network.links
        for link in np.flatnonzero(links["head"] >= 0).tolist():
            links_by_signal[self.network.signal_ids[links["signal"][link]]].append(link)
        return dict(links_by_signal)
