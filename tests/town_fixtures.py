"""Small towns for the driving tests."""

from functools import cache
from pathlib import Path

import pytest
from scenario_fixtures import SHARED_DIRECTORY

import rightofway
from rightofway.scenario.builders import OpenDrive, Town, build, build_opendrive
from rightofway.storage.files import get_cache_directory


@cache
def load_small_town():
    """Four blocks, and ten minutes of traffic."""
    options = Town(blocks=2, seconds=900)
    return rightofway.load_scenario(
        build(options, get_cache_directory("tests", "village"), overwrite=True)
    )


def get_shared_file(name) -> Path:
    if not (path := SHARED_DIRECTORY / "data" / name).exists():
        pytest.skip("../shared is absent")
    return path


@cache
def load_town02():
    source, output_directory = (
        get_shared_file("maps/Town02.xodr"),
        get_cache_directory("tests", "town02"),
    )
    build_result = build_opendrive(source, output_directory, OpenDrive(seconds=600), overwrite=True)
    return rightofway.load_scenario(build_result.config)
