"""The metrics of one episode, computed from the same per-vehicle totals for both engines."""

from collections.abc import Sequence

import numpy as np

from rightofway.jit.records import Table, define_record
from rightofway.scenario.modes import MODES, PEDESTRIAN

COST_METRIC = "delay_per_person_s"  # the objective of training and model selection
PEDESTRIAN_DELAY_METRIC = f"delay_{PEDESTRIAN}_s"

# One row per vehicle due to depart, whether it arrived, is still running or was never inserted.
TRIP_RESULT = define_record(
    time_loss_s="f8",
    depart_delay_s="f8",
    waiting_s="f8",
    duration_s="f8",
    stops="f8",
    distance_m="f8",
    person_count="f8",
    mode="i4",
    arrived="?",
)


def compute_trip_metrics(
    trips: Table, pedestrian_delays_s: Sequence[float], duration_s: float
) -> dict[str, float]:
    """Aggregate `trips` and `pedestrian_delays_s`. Only modes that occur get a delay metric."""
    delays_s = trips["time_loss_s"] + trips["depart_delay_s"]
    delays_by_mode = {mode: delays_s[trips["mode"] == index] for index, mode in enumerate(MODES)}
    delays_by_mode[PEDESTRIAN] = np.array(pedestrian_delays_s)
    trip_count = max(len(trips), 1)
    totals = {name: float(trips[name].sum()) for name in TRIP_RESULT.names or ()}
    return {
        "delay_s": (totals["time_loss_s"] + totals["depart_delay_s"]) / trip_count,
        "delay_per_person_s": float(delays_s @ trips["person_count"] + sum(pedestrian_delays_s))
        / max(totals["person_count"] + len(pedestrian_delays_s), 1),
        **{
            f"delay_{mode}_s": float(mode_delays_s.mean())
            for mode, mode_delays_s in delays_by_mode.items()
            if len(mode_delays_s)
        },
        "waiting_s": totals["waiting_s"] / trip_count,
        "stops": totals["stops"] / trip_count,
        "speed_m_s": totals["distance_m"]
        / max(totals["duration_s"] + totals["depart_delay_s"], 1e-9),
        "throughput_veh_h": totals["arrived"] * 3600 / float(duration_s),
        "arrived": totals["arrived"] / trip_count,
        "time_spent_veh_h": (totals["duration_s"] + totals["depart_delay_s"]) / 3600,
        "vehicles": float(len(trips)),
    }
