"""Signal performance measures from a study's event log, by the `atspm` package.

    python examples/atspm_measures.py runs/grid/exports learned

It needs only atspm, which is best installed apart from rightofway.
"""

import json
import sys
from pathlib import Path

from atspm import SignalDataProcessor

exports, controller = Path(sys.argv[1]), sys.argv[2]
thresholds = {"red_occupancy_threshold": 0.8, "green_occupancy_threshold": 0.8}
measures = {
    "actuations": {},
    "arrival_on_green": {"latency_offset_seconds": 0},
    "split_failures": {"red_time": 5, "by_approach": True, **thresholds},
}
with SignalDataProcessor(
    raw_data=str(exports / f"events-{controller}.csv"),
    detector_config=str(exports / "detectors.csv"),
    bin_size=15,
    remove_incomplete=False,
    verbose=0,
    aggregations=[{"name": name, "params": params} for name, params in measures.items()],
) as processor:
    processor.load()
    processor.aggregate()
    tables = {name: processor.conn.table(name).df().to_dict("records") for name in measures}
print(json.dumps(tables, default=str, indent=1))
