"""The options of the scenarios for the driving task. Field docstrings are the help text."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from rightofway.scenario.builders.options import DurationS
from rightofway.validation import Seed, Validated


@dataclass(frozen=True, kw_only=True)
class OpenDrive(Validated):
    """The roads and signals of an OpenDRIVE map, with background traffic for an ambulance."""

    density_veh_km: Annotated[float, Meta(ge=1, le=40)] = 12.0
    """Cars per lane-kilometre, 1 to 40."""
    green_s: Annotated[int, Meta(ge=5, le=120)] = 20
    """Duration of each green, 5 to 120."""
    seconds: DurationS = 3600
    """Duration of the run, 1 to 86400."""
    seed: Seed = 0
    """Random seed, 0 to 2147483647."""


@dataclass(frozen=True, kw_only=True)
class Town(OpenDrive):
    """Uneven blocks of two-way streets, with background traffic for an ambulance."""

    blocks: Annotated[int, Meta(ge=2, le=20)] = 3
    """Blocks along each side, 2 to 20."""
    block_m: Annotated[float, Meta(ge=60, le=500)] = 90.0
    """Mean length of a block, 60 to 500."""
    lane_width_m: Annotated[float, Meta(ge=3, le=5)] = 4.0
    """Width of each lane, 3 to 5."""
