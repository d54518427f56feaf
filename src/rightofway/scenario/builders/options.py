"""The options of the builders. Field docstrings are the command line's help text."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from rightofway.errors import InputError
from rightofway.validation import Seed, Share, Validated, validate_value

Arrivals = Literal["steady", "random"]

DAY_S = 86_400

DurationS = Annotated[int, Meta(ge=1, le=DAY_S)]
TimeS = Annotated[int, Meta(ge=0, le=DAY_S)]


@dataclass(frozen=True, kw_only=True)
class Junction(Validated):
    """One four-arm junction with protected left turns, and demand that rises and falls."""

    vehicles: Annotated[int, Meta(ge=1, le=100_000)] = 1000
    """Vehicles in the whole run, 1 to 100000."""
    seconds: DurationS = 5400
    """Duration of the run, 1 to 86400."""
    turn_share: Share = 0.25
    """Share of cars that turn, half left and half right, 0 to 1."""
    one_sided_share: Share = 0.0
    """Share of cars that all come from the west, 0 to 1. The rest use the four arms evenly."""
    two_wheeler_share: Share = 0.0
    """Share of the vehicles that are motorcycles and mopeds, using sublanes, 0 to 1."""
    arm_m: Annotated[float, Meta(ge=100, le=5000)] = 750.0
    """Length of each arm, 100 to 5000."""
    seed: Seed = 0
    """Seed for the departure times and routes, 0 to 2147483647."""


@dataclass(frozen=True, kw_only=True)
class Corridor(Validated):
    """Coordinated signals along an arterial, with side streets, buses and pedestrians."""

    signals: Annotated[int, Meta(ge=1, le=50)] = 5
    """Signals along the arterial, 1 to 50."""
    spacing_m: Annotated[float, Meta(ge=150, le=2000)] = 300.0
    """Distance between signals, 150 to 2000."""
    arterial_veh_h: Annotated[float, Meta(ge=1, le=4000)] = 950.0
    """Cars per hour each way along the arterial, 1 to 4000."""
    side_street_veh_h: Annotated[float, Meta(ge=0, le=2000)] = 190.0
    """Cars per hour that go straight across from each side street, 0 to 2000."""
    turn_share: Annotated[float, Meta(ge=0, le=0.5)] = 0.15
    """Share of the arterial's cars that turn off at each signal, 0 to 0.5. As many enter."""
    bus_headway_s: TimeS = 600
    """Time between buses each way, 60 to 86400, or 0 for no buses."""
    bus_passengers: Annotated[int, Meta(ge=0, le=85)] = 30
    """Passengers on each bus, 0 to 85."""
    emergency_headway_s: TimeS = 0
    """Time between emergency vehicles, which alternate in direction, 30 to 86400, or 0 for none."""
    pedestrians_h: Annotated[float, Meta(ge=0, le=2000)] = 160.0
    """Pedestrians per hour who cross at each signal, 0 to 2000."""
    seconds: DurationS = 3600
    """Duration of the run, 1 to 86400."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, minimum in (("bus_headway_s", 60), ("emergency_headway_s", 30)):
            if headway_s := getattr(self, name):
                validate_value(name, headway_s, Annotated[int, Meta(ge=minimum, le=DAY_S)])


@dataclass(frozen=True, kw_only=True)
class Grid(Validated):
    """A grid of two-stage signals with traffic entering at both ends of every street."""

    rows: Annotated[int, Meta(ge=1, le=32)] = 2
    """Streets that run east to west, 1 to 32."""
    columns: Annotated[int, Meta(ge=1, le=32)] = 2
    """Streets that run north to south, 1 to 32."""
    block_m: Annotated[float, Meta(ge=60, le=2000)] = 200.0
    """Distance between signals, and length of the entries, 60 to 2000."""
    lanes: Annotated[int, Meta(ge=1, le=4)] = 1
    """Lanes each way, 1 to 4."""
    entry_veh_h: Annotated[float, Meta(ge=1, le=7200)] = 500.0
    """Cars per hour at each entry, 1 to 7200."""
    turn_share: Share = 0.0
    """Share of cars that turn once on their way, half left and half right, 0 to 1."""
    arrivals: Arrivals = "steady"
    """Even headways on each route, or Poisson arrivals drawn from the run's seed."""
    lull_veh_h: Annotated[float, Meta(ge=0, le=7200)] | None = None
    """Cars per hour at every entry but the first from the west, during a lull, 0 to 7200."""
    lull_begin_s: TimeS = 0
    """Start time of the lull, 0 to 86400."""
    lull_end_s: TimeS = DAY_S
    """End time of the lull, up to 86400."""
    green_s: Annotated[int, Meta(ge=5, le=90)] = 13
    """Green time of each stage in the fixed plan, 5 to 90."""
    seconds: DurationS = 3600
    """Duration of the run, 1 to 86400."""

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_value(
            "lull_end_s", self.lull_end_s, Annotated[int, Meta(ge=self.lull_begin_s, le=DAY_S)]
        )


@dataclass(frozen=True, kw_only=True)
class Osm(Validated):
    """The streets and signals of an OpenStreetMap extract, with random trips."""

    vehicles_h: Annotated[float, Meta(ge=1, le=100_000)] | None = None
    """Cars per hour in all, 1 to 100000. By default, enough to load the signals without a jam."""
    bicycles_h: Annotated[float, Meta(ge=0, le=100_000)] = 0.0
    """Bicycles per hour, 0 to 100000. Above 0, imports the map's cycle lanes."""
    pedestrians_h: Annotated[float, Meta(ge=0, le=100_000)] = 0.0
    """Pedestrians per hour, 0 to 100000. Above 0, adds sidewalks and crossings."""
    guess_signals: bool = False
    """Put signals at the main crossroads, as well as where the map has them."""
    left_hand: bool = False
    """Traffic keeps left. By default, the side is that of the map's country."""
    right_hand: bool = False
    """Traffic keeps right, whatever the map's country."""
    seconds: DurationS = 3600
    """Duration of the run, 1 to 86400."""
    seed: Seed = 0
    """Seed for the trips, 0 to 2147483647."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.left_hand and self.right_hand:
            raise InputError("--left-hand and --right-hand exclude each other")


@dataclass(frozen=True, kw_only=True)
class Counts(Validated):
    """Traffic from turning-movement counts, at a junction built to fit or on your network."""

    junction: tuple[str, ...] = ()
    """A junction's name, or words from it. By default the busiest, or all with --network."""
    begin: str | None = None
    """Time of day to start at, such as 16:30. By default the peak hour."""
    end: str | None = None
    """Time of day to end at. By default an hour after the start."""
    date: str | None = None
    """The day, as the file writes it. By default the busiest."""
    sheet: str | None = None
    """The sheet of a workbook in which several contain counts."""
    encoding: str = "utf-8-sig"
    """Encoding of a CSV file, such as cp1252 or utf-16."""
    network: Path | None = None
    """A SUMO network to put the traffic on, or a .sumocfg for its network and signal programs."""
    additional_files: tuple[Path, ...] = ()
    """A SUMO additional file with signal programs for --network. Repeatable."""
    match: tuple[str, ...] = ()
    """NAME=ID: a junction in the counts, and its junction or signal in the network. Repeatable."""
    skip_missing_turns: bool = False
    """Skip counts for turns that the junction lacks, and list them."""
    left_hand: bool = False
    """Left-hand traffic at the junction that is built."""
    speed_km_h: Annotated[float, Meta(ge=20, le=100)] = 50.0
    """Speed limit at the junction that is built, 20 to 100."""
    seed: Seed = 0
    """Seed for the departure times and routes, 0 to 2147483647."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.network is None and (self.match or self.additional_files or len(self.junction) > 1):
            raise InputError(
                "--match, --additional-files and more than one --junction need --network"
            )
        if self.network is not None and (self.left_hand or self.speed_km_h != Counts.speed_km_h):
            raise InputError("--left-hand and --speed-km-h do not apply to a given --network")
