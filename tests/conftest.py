import os
from pathlib import Path

import pytest
from hypothesis import settings

# Kept between runs, so that the kernels are compiled once, and apart from the user's own cache.
os.environ.setdefault(
    "RIGHTOFWAY_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "rightofway")
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def grid():
    from rightofway import load_scenario

    return load_scenario("grid", seconds=600)


@pytest.fixture(scope="session")
def grid_twin(grid):
    from rightofway.engine.twin.simulator import Twin

    return Twin(grid)


@pytest.fixture(scope="module")
def browser():
    from browsers import CHROMIUM_PATH, launch_chromium

    if not CHROMIUM_PATH:
        pytest.skip("there is no Chromium on PATH")
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture(scope="session")
def signal_study(tmp_path_factory):
    """The output directory of a full study, on a crossroads whose names are injection payloads."""
    from html import escape

    from report_fixtures import INJECTION_PAYLOAD, JAM_DETECTORS
    from scenario_fixtures import BUSY_FLOWS, build_crossroads

    from rightofway import study

    root = tmp_path_factory.mktemp("signal-study")
    config_xml = '<additional-files value="jams.add.xml"/>'
    path = build_crossroads(root / "<img src=x>", BUSY_FLOWS, seconds=300, config=config_xml)
    (path.parent / "jams.add.xml").write_text(JAM_DETECTORS)
    net_path = path.with_name("city.net.xml")
    for attribute in ("<tlLogic id", " tl"):
        net_path.write_text(
            net_path.read_text().replace(
                f'{attribute}="c"', f'{attribute}="{escape(INJECTION_PAYLOAD)}"'
            )
        )
    study(path, root / "out", steps=1)
    return root / "out"
