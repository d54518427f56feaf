"""The report's size and writing time, the viewer's frame rate, and the README's picture.

python benchmarks/report.py write SCENARIO CONTROLLER OUT
python benchmarks/report.py frames
python benchmarks/report.py picture STUDY docs/replay.png
"""

import sys
import tempfile
import time
from pathlib import Path
from threading import Thread
from unittest.mock import patch

import numpy as np

from rightofway.scenario.builders.options import Grid
from rightofway.scenario.builders.registry import build
from rightofway.studies import finalization
from rightofway.studies.config import ScenarioSettings
from rightofway.viewer.options import read_viewer_options
from rightofway.viewer.server import open_server

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browsers import launch_chromium, open_page
from report_fixtures import create_report

FRAME_TIMES_JS = """async (count) => {
  const times = [];
  while (times.length < count) times.push(await new Promise(requestAnimationFrame));
  return times;
}"""


def run_write_benchmark(scenario, controller, out):
    """Time the report for one seed. Only the first is recorded, so more seeds add little."""
    write_outputs = finalization.write_study_outputs

    def measure_outputs(*arguments):
        start_s, cpu_s = time.monotonic(), time.process_time()
        write_outputs(*arguments)
        print(f"{time.monotonic() - start_s:.1f} s, and {time.process_time() - cpu_s:.1f} of CPU")

    with patch.object(finalization, "write_study_outputs", measure_outputs):
        create_report(scenario, controller, out, [101])
    report = Path(out, "report.html").absolute()
    print(f"{report.stat().st_size / 1e6:.1f} MB")
    with launch_chromium() as browser:
        start_s = time.monotonic()
        with open_page(browser, report.as_uri()):
            print(f"opened in {time.monotonic() - start_s:.1f} s")


def run_frames_benchmark():
    with tempfile.TemporaryDirectory() as directory:
        path = build(Grid(rows=8, columns=8), Path(directory))
        options = read_viewer_options(str(path), "max-pressure", ScenarioSettings(), None)
        with open_server(options, 0) as (server, session), launch_chromium() as browser:
            Thread(target=server.serve_forever, daemon=True).start()
            session.start(str(path), None, 1, True)
            while session.call_live_run("advance_simulation", 10)["metrics"]["vehicles"] < 1050:
                session.call_live_run("add_vehicles", 50)
            session.call_live_run("set_demand", 1.5)
            with open_page(browser, f"http://127.0.0.1:{server.port}/") as page:
                for speed in ("1", "5", "30"):
                    page.select_option("#speed", speed)
                    before = session.call_live_run("advance_simulation", 0)
                    gaps_ms = np.diff(page.evaluate(FRAME_TIMES_JS, 500))
                    after = session.call_live_run("advance_simulation", 0)
                    print(
                        f"{speed}x: {1000 / gaps_ms.mean():.0f} frames a second, "
                        f"95% within {np.percentile(gaps_ms, 95):.0f} ms, with "
                        f"{len(before['road_users'])} to {len(after['road_users'])} vehicles, at "
                        f"{1000 * (after['time_s'] - before['time_s']) / gaps_ms.sum():.1f}x"
                    )
            server.shutdown()


def save_picture(directory, out):
    """Save a screenshot of the top of a study's report."""
    url = Path(directory, "report.html").absolute().as_uri()
    with (
        launch_chromium() as browser,
        open_page(browser, url, {"width": 900, "height": 1200}) as page,
    ):
        page.click("#zoom-in")
        page.mouse.move(0, 0)
        box = page.locator("#replay").bounding_box()
        area = {"x": 0, "y": 15, "width": 900, "height": box["y"] + box["height"]}
        page.screenshot(path=out, clip=area)


if __name__ == "__main__":
    {"write": run_write_benchmark, "frames": run_frames_benchmark, "picture": save_picture}[
        sys.argv[1]
    ](*sys.argv[2:])
