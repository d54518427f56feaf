"""The options of the built-ins without junctions. Field docstrings are the help text."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from rightofway.errors import InputError
from rightofway.scenario.builders.options import DurationS, TimeS
from rightofway.validation import Share, Validated, validate_value

RING_JAM_SPACING_M = 7.2  # per vehicle at a standstill


@dataclass(frozen=True, kw_only=True)
class Motorway(Validated):
    """A motorway with metered on-ramps, and an hour of demand that peaks above its capacity."""

    ramps: Annotated[int, Meta(ge=1, le=100)] = 3
    """On-ramps, each with a meter, 1 to 100."""
    lanes: Annotated[int, Meta(ge=2, le=6)] = 3
    """Lanes of the mainline, 2 to 6."""
    spacing_m: Annotated[int, Meta(ge=850, le=10_000)] = 850
    """Distance between merges, 850 to 10000."""
    mainline_veh_h: Annotated[float, Meta(ge=1, le=15_000)] = 3800.0
    """Cars per hour that enter the mainline at the peak, 1 to 15000."""
    ramp_veh_h: Annotated[float, Meta(ge=0, le=1800)] = 650.0
    """Cars per hour on each on-ramp at the peak, 0 to 1800."""
    off_ramp_share: Annotated[float, Meta(ge=0, le=0.5)] | None = None
    """Share that leaves between two merges, 0 to 0.5. By default none, or beyond three ramps as
    many as join."""
    headway_s: Annotated[float, Meta(ge=1, le=3)] = 1.2
    """Desired time headway, 1 to 3. Increase it to model rain, for example."""
    incident_s: TimeS | None = None
    """Time at which a car breaks down in the kerb lane before the last merge, 0 to 86400."""
    incident_lasts_s: DurationS = 300
    """Duration of the incident, 1 to 86400."""
    seconds: DurationS = 5400
    """Duration of the run, 1 to 86400."""

    @property
    def exit_share(self) -> float:
        if self.off_ramp_share is not None:
            return self.off_ramp_share
        return self.ramp_veh_h / (self.mainline_veh_h + 3 * self.ramp_veh_h) * (self.ramps > 3)


@dataclass(frozen=True, kw_only=True)
class Highway(Validated):
    """A one-way loop of cars and lorries, with random slowdowns and differing desired speeds."""

    vehicles: Annotated[int, Meta(ge=1, le=100_000)] = 60
    """Vehicles on the loop, 1 to 100000."""
    lanes: Annotated[int, Meta(ge=1, le=6)] = 2
    """Lanes, 1 to 6."""
    length_m: Annotated[float, Meta(ge=200, le=2_000_000)] = 1000.0
    """Length of the loop, 200 to 2000000."""
    accel_m_s2: Annotated[float, Meta(ge=0.5, le=5)] = 1.5
    """Maximum acceleration of cars, 0.5 to 5."""
    decel_m_s2: Annotated[float, Meta(ge=1, le=9)] = 4.5
    """Comfortable deceleration of cars, 1 to 9."""
    speed_spread: Annotated[float, Meta(ge=0, le=0.3)] = 0.1
    """Standard deviation of desired speeds, as a share of the limit of 30 m/s, 0 to 0.3."""
    lorry_share: Share = 0.1
    """Share of the vehicles that are lorries, which go at most 22 m/s, 0 to 1."""
    learning_share: Share = 1.0
    """Share of the vehicles that a controller drives, 0 to 1."""
    seconds: DurationS = 900
    """Duration of the run, 1 to 86400."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_fit(self.vehicles, self.lanes * self.length_m, 9.8 if self.lorry_share else 7.7)


@dataclass(frozen=True, kw_only=True)
class Ring(Validated):
    """A ring of one lane, on which identical drivers develop stop-and-go waves."""

    vehicles: Annotated[int, Meta(ge=2, le=10_000)] = 22
    """Cars on the ring, 2 to 10000."""
    length_m: Annotated[float, Meta(ge=100, le=200_000)] = 260.0
    """Length of the ring, 100 to 200000."""
    learners: Annotated[int, Meta(ge=0, le=10_000)] = 1
    """Cars that a controller drives, from 0 to all of them."""
    seconds: DurationS = 900
    """Duration of the run, 1 to 86400. Speeds are measured from 300 s on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_value("learners", self.learners, Annotated[int, Meta(ge=0, le=self.vehicles)])
        _check_fit(self.vehicles, self.length_m, RING_JAM_SPACING_M)


def _check_fit(vehicles: int, lane_m: float, spacing_m: float) -> None:
    if vehicles > (max_vehicles := int(lane_m / spacing_m)):
        raise InputError(
            f"vehicles is {vehicles}, but at most {max_vehicles} fit on {lane_m:g} m of lane; "
            "reduce vehicles or increase length_m"
        )
