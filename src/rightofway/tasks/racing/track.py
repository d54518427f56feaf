"""A DeepRacer track, and projection onto its centre line."""

from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np

from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.scenario.builders.sources import check_file

BUILT_IN_TRACK = "circuit"
MAX_FILE_MB, MAX_WAYPOINTS = 1, 10_000
_LENGTHS_M, _WIDTHS_M = (3, 1000), (0.2, 10)
_SPACING_M = 0.1  # between samples of the centre line
_SEARCH_OFFSETS = np.arange(-12, 13)  # the samples that one step can reach
_TOLERANCE_M = 1e-6
_MAX_OFF_CENTRE = 0.5  # of half the width


class TrackPositions(NamedTuple):
    along_m: Array  # from the start line, within one lap
    offset_m: Array  # to the left of the centre line


class Track:
    """Points are complex numbers. The centre line is resampled at equal intervals."""

    def __init__(self, source: str | Path = BUILT_IN_TRACK) -> None:
        self.name = str(source)
        rows = _build_circuit() if source == BUILT_IN_TRACK else _read_waypoints(Path(source))
        self.waypoints = list(map(tuple, rows[:, :2].tolist()))
        centre, inner, outer = (rows[:, 0::2] + 1j * rows[:, 1::2]).T
        if abs(centre[-1] - centre[0]) > _TOLERANCE_M:
            if abs(centre[-1] - centre[0]) > 2 * np.abs(np.diff(centre)).max():
                raise InputError(f"{source}: not a closed track: it ends far from where it begins")
            centre, inner, outer = (np.r_[line, line[0]] for line in (centre, inner, outer))
        self.waypoint_m = np.r_[0, np.abs(np.diff(centre)).cumsum()]
        self.length_m, widths_m = float(self.waypoint_m[-1]), np.abs(outer - inner)
        for quantity, (low, high), values in (
            ("length", _LENGTHS_M, [self.length_m]),
            ("width", _WIDTHS_M, [widths_m.min(), widths_m.max()]),
        ):
            for value in (item for item in values if not low <= item <= high):
                raise InputError(
                    f"{source}: its {quantity} is {value:.3g}; "
                    f"it must be from {low} to {high} metres"
                )
        if np.median(np.abs(2 * centre - inner - outer) / widths_m) > _MAX_OFF_CENTRE:
            raise InputError(
                f"{source}: its centre line does not run between its edges; the columns must be "
                "x and y of the centre, the inner edge and the outer edge"
            )
        sample_count = round(self.length_m / _SPACING_M)
        self._spacing_m = self.length_m / sample_count
        samples_m = np.arange(sample_count) * self._spacing_m
        self._points = np.interp(samples_m, self.waypoint_m, centre)
        self._widths_m = np.interp(samples_m, self.waypoint_m, widths_m)
        self._directions = np.exp(1j * np.angle(np.roll(self._points, -1) - self._points))
        self.inner, self.outer = inner, outer
        self.is_clockwise = bool((centre[:-1].conj() * centre[1:]).imag.sum() < 0)

    def get_point(self, along_m: Array) -> Array:
        index = self._get_sample_index(along_m)
        return self._points[index] + self._directions[index] * (along_m % self._spacing_m)

    def get_direction(self, along_m: Array) -> Array:
        """Return the unit tangent of the centre line at `along_m`."""
        return self._directions[self._get_sample_index(along_m)]

    def get_width_m(self, along_m: Array) -> Array:
        return self._widths_m[self._get_sample_index(along_m)]

    def project_points(self, points: Array, previous_m: Array) -> TrackPositions:
        """Project `points` onto the centre line, searching within about 1 m of `previous_m`."""
        indices = (self._get_sample_index(previous_m)[:, None] + _SEARCH_OFFSETS) % len(
            self._points
        )
        local = (points[:, None] - self._points[indices]) * self._directions[indices].conj()
        ahead_m = local.real.clip(0, self._spacing_m)
        distances_m2 = (local.real - ahead_m) ** 2 + local.imag**2
        best = np.arange(len(points)), distances_m2.argmin(1)
        along_m = (indices[best] * self._spacing_m + ahead_m[best]) % self.length_m
        return TrackPositions(along_m, np.copysign(np.sqrt(distances_m2[best]), local.imag[best]))

    def _get_sample_index(self, along_m: Array) -> Array:
        return (along_m // self._spacing_m).astype(int) % len(self._points)


def _read_waypoints(path: Path) -> Array:
    check_file(path, MAX_FILE_MB)
    try:
        rows = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError, SyntaxError, TokenError, OverflowError) as error:
        raise InputError(f"{path}: not a NumPy .npy file of numbers ({error})") from None
    if rows.ndim != 2 or rows.shape[1] != 6 or rows.dtype.kind not in "fiu":
        raise InputError(
            f"{path}: it holds {rows.dtype} of shape {list(rows.shape)}; a track has a row of six "
            "numbers for each waypoint: x and y of the centre, the inner edge and the outer edge"
        )
    if not 4 <= len(rows) <= MAX_WAYPOINTS:
        raise InputError(f"{path}: {len(rows)} waypoints; there must be 4 to {MAX_WAYPOINTS:,}")
    values = np.array(rows, float)
    for row in np.flatnonzero(~(np.abs(values) < 1e6).all(1)):
        raise InputError(f"{path}: waypoint {row} has a number that is NaN, infinite or huge")
    return values


def _build_circuit() -> Array:
    """Return the waypoints of a loop of about 21 m, with left and right curves."""
    angles = np.linspace(0, 2 * np.pi, 141)
    centre = (2.8 + 0.7 * np.cos(2 * angles) + 0.45 * np.sin(3 * angles)) * np.exp(1j * angles)
    tangents = np.roll(centre[:-1], -1) - np.roll(centre[:-1], 1)
    left = 0.5j * np.exp(1j * np.angle(np.r_[tangents, tangents[0]]))
    return np.column_stack([centre, centre + left, centre - left]).view(float)
