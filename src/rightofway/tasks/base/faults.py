"""The faults that an audit finds in one run."""

from collections import Counter
from typing import NamedTuple

from rightofway.storage.schema import Schema

MAX_EVENTS_PER_KIND = 20


class FaultEvent(NamedTuple):
    kind: str
    signal: str
    time_s: float  # simulation time
    detail: str


FAULT_SCHEMA = Schema(FaultEvent, "kind", "signal", "time_s", "detail")


class FaultLog:
    """Counts every fault by kind, and stores the first `MAX_EVENTS_PER_KIND` events of each."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.events: list[FaultEvent] = []

    def add_event(self, event: FaultEvent) -> None:
        self.counts[event.kind] += 1
        if self.counts[event.kind] <= MAX_EVENTS_PER_KIND:
            self.events.append(event)
