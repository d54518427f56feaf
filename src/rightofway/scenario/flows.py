"""Flows with random arrivals, which SUMO and the twin both resample for each seed."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from rightofway.jit.records import NONE, Array, Table, create_table, define_record
from rightofway.scenario.config import ScenarioConfig, parse_seconds

# `probability` is that of a departure in each second, or 0 for Poisson arrivals.
FLOW = define_record(begin_s="f8", end_s="f8", expected_count="f8", probability="f8")
_MIN_EXPECTED_COUNT = 5.0  # a smaller flow keeps the trips that were read
_MAX_DEVIATION = 4.0  # standard deviations; beyond this, another setting affects the count


def parse_random_flow(
    attributes: Mapping[str, str], config: ScenarioConfig
) -> dict[str, float] | None:
    """Return the `FLOW` row for a <flow> with `attributes`, or None if it is not random."""
    poisson = re.fullmatch(r"exp\((.*)\)", attributes.get("period", "").strip())
    if "number" not in attributes and (poisson or "probability" in attributes):
        with suppress(ValueError):  # such as begin="triggered"
            scale = float(config.options.get("scale", 1)) * config.scale
            rate = float(poisson[1] if poisson else attributes["probability"]) * scale
            begin_s = max(parse_seconds(attributes.get("begin", "0")), config.begin_s)
            end_s = min(parse_seconds(attributes.get("end", "inf")), config.end_s)
            probability = 0.0 if poisson or rate > 1 else rate
            expected = rate * (end_s - begin_s)
            return {
                "begin_s": begin_s,
                "end_s": end_s,
                "expected_count": expected,
                "probability": probability,
            }
    return None


def build_flow_table(rows: list[dict[str, float]], trips: Table) -> Table:
    """Return the flows that can be resampled, and set `flow` to NONE in the other `trips`."""
    flows, trip_flows = create_table(FLOW, rows), trips["flow"]
    observed = np.bincount(trip_flows[trip_flows != NONE], minlength=len(flows))
    expected = flows["expected_count"].clip(0)
    is_resampled = (
        (expected >= _MIN_EXPECTED_COUNT)
        & (observed > 0)
        & (abs(observed - expected) <= _MAX_DEVIATION * expected**0.5)
    )
    new_indices = np.append(np.where(is_resampled, np.cumsum(is_resampled) - 1, NONE), NONE)
    trips["flow"] = new_indices[trip_flows]
    return flows[is_resampled]


def resample_flows(trips: Table, flows: Table, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return trip indices and departure times, sampling each flow's trips with replacement."""
    fixed = np.flatnonzero(trips["flow"] == NONE)
    if not len(flows):
        return fixed, trips["depart_s"]
    durations_s = flows["end_s"] - flows["begin_s"]
    counts = np.where(
        flows["probability"] > 0,
        rng.binomial(durations_s.round().astype(int), flows["probability"]),
        rng.poisson(flows["expected_count"]),
    )
    by_flow = np.argsort(trips["flow"], kind="stable")
    offsets = np.searchsorted(trips["flow"][by_flow], np.arange(len(flows) + 1))
    flow = np.repeat(np.arange(len(flows)), counts)
    sampled = by_flow[rng.integers(offsets[flow], offsets[flow + 1])]
    depart_s = flows["begin_s"][flow] + durations_s[flow] * rng.random(len(flow))
    return np.append(fixed, sampled), np.append(trips["depart_s"][fixed], depart_s)


def estimate_max_trips(trips: Table, flows: Table) -> int:
    """Return a bound that `resample_flows` exceeds with a probability under 1e-9."""
    expected = flows["expected_count"].sum()
    return int((trips["flow"] == NONE).sum() + math.ceil(expected + 7 * expected**0.5))
