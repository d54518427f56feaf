"""The heading-up bird's-eye image. One frame holds the whole observation.

The route is blue and ends at a pink target. Its stop lines have their signals' colours. Other
vehicles range from yellow at rest to red at speed. Bars at the bottom show the ego's speed and
steering.
"""

import math
from typing import NamedTuple

import numpy as np

from rightofway.engine.twin.junctions import is_red, is_yellow
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table
from rightofway.tasks.driving.geometry.lane_geometry import (
    LaneGeometry,
    to_global_frame,
    to_local_frame,
)
from rightofway.tasks.driving.geometry.route import (
    get_route_point,
    get_station_index,
    get_stop_line_aspect,
)
from rightofway.tasks.driving.geometry.surface import CELL_M, Surface, get_cell
from rightofway.tasks.driving.simulation.dynamics import (
    HALF_LENGTH_M,
    HALF_WIDTH_M,
    MAX_SPEED_M_S,
    MAX_WHEEL_ANGLE,
)
from rightofway.tasks.driving.simulation.scene import SceneBatch

VIEW_M = 30.0  # the paper's
WIDE_VIEW_M, WIDE_PX = 90.0, 450  # for rendering and films
_CENTRE_OFFSET = 0.25  # fraction of the view by which its centre is ahead of the ego
_SURFACE_COLOURS = np.array([(0, 0, 0), (70, 70, 70), (130, 130, 130)], np.uint8)  # by surface type
_ROUTE, _TARGET, _EGO = (0.0, 90.0, 255.0), (255.0, 60.0, 255.0), (255.0, 255.0, 255.0)
_RED, _YELLOW, _GREEN = (255.0, 0.0, 0.0), (255.0, 160.0, 0.0), (0.0, 255.0, 0.0)
_GAUGE = 0.0, 255.0, 255.0
_SEGMENT_STATIONS = 3  # route stations drawn as one box
_FRACTION_BITS = 16  # of the fixed-point raster coordinates

Colour = tuple[float, float, float]


class _Canvas(NamedTuple):
    image: Array
    ego: Row
    view_m: float


@jit_entry
def render_birdseye(
    geometry: LaneGeometry, scenes: SceneBatch, indices: Array, view_m: float, images: Array
) -> None:
    for index in indices:
        ego = scenes.egos[index]
        canvas = _Canvas(images[index], ego, view_m)
        _draw_surface(canvas, geometry.surface)
        _draw_route(canvas, geometry, scenes.routes[index][: ego.stations], scenes.aspects[index])
        for other in scenes.others[index][: ego.other_count]:
            colour = 255.0, 255 * max(1 - other.speed_m_s / 15, 0.0), 60.0
            _draw_body(canvas, other, other.length_m / 2, other.width_m / 2, colour)
        _draw_body(canvas, ego, HALF_LENGTH_M, HALF_WIDTH_M, _EGO)
        if view_m <= VIEW_M:
            _draw_gauges(canvas)


@jit_kernel
def _draw_surface(canvas: _Canvas, surface: Surface) -> None:
    image, ego, view_m = canvas
    size = len(image)
    pixel_m, scale = view_m / size, (1 << _FRACTION_BITS) / CELL_M
    step_x, step_y = int(ego.sin * pixel_m * scale), int(-ego.cos * pixel_m * scale)
    for row in range(size):
        ahead_m = (0.5 + _CENTRE_OFFSET) * view_m - (row + 0.5) * pixel_m
        x, y = to_global_frame(ego, ahead_m, (view_m - pixel_m) / 2)
        fixed_x, fixed_y = int((x - surface.x) * scale), int((y - surface.y) * scale)
        for column in range(size):
            surface_type = get_cell(
                surface,
                (fixed_x + column * step_x) >> _FRACTION_BITS,
                (fixed_y + column * step_y) >> _FRACTION_BITS,
            )
            for channel in range(3):
                image[row, column, channel] = _SURFACE_COLOURS[surface_type, channel]


@jit_kernel
def _draw_route(canvas: _Canvas, geometry: LaneGeometry, route: Table, aspects: Array) -> None:
    ego, view_m = canvas.ego, canvas.view_m
    first, last = (
        get_station_index(route, ego.along_m - view_m / 2),
        get_station_index(route, ego.along_m + view_m),
    )
    for index in range(first - first % _SEGMENT_STATIONS, last + 1, _SEGMENT_STATIONS):
        _draw_body(canvas, route[index], _SEGMENT_STATIONS / 2 + 0.2, 0.6, _ROUTE)
    for index in range(first, last + 1):
        station = route[index]
        if station.link != NONE and geometry.links[station.link].head != NONE:
            aspect = get_stop_line_aspect(geometry, aspects, station)
            colour = _RED if is_red(aspect) else _YELLOW if is_yellow(aspect) else _GREEN
            _draw_body(canvas, station, 0.4, geometry.lanes[station.lane].width_m / 2, colour)
    x, y = get_route_point(route, ego.route_m, 0.0)
    ahead_m, left_m = to_local_frame(ego, x, y)
    _draw_box(canvas, ahead_m, left_m, 1.0, 0.0, 2.0, 2.0, _TARGET)


@jit_kernel
def _draw_gauges(canvas: _Canvas) -> None:
    ego, view_m = canvas.ego, canvas.view_m
    bottom_m, thickness_m = (_CENTRE_OFFSET - 0.5) * view_m, view_m / 40
    half_m = abs(ego.speed_m_s) / MAX_SPEED_M_S * view_m / 2
    _draw_box(
        canvas, bottom_m + thickness_m, view_m / 2 - half_m, 1.0, 0.0, thickness_m, half_m, _GAUGE
    )
    half_m = ego.wheel / MAX_WHEEL_ANGLE * view_m / 4
    _draw_box(
        canvas, bottom_m + 3 * thickness_m, half_m, 1.0, 0.0, thickness_m / 2, abs(half_m), _GAUGE
    )


@jit_kernel
def _draw_body(
    canvas: _Canvas, body: Row, half_length_m: float, half_width_m: float, colour: Colour
) -> None:
    ego = canvas.ego
    ahead_m, left_m = to_local_frame(ego, body.x, body.y)
    cos, sin = body.cos * ego.cos + body.sin * ego.sin, body.sin * ego.cos - body.cos * ego.sin
    _draw_box(canvas, ahead_m, left_m, cos, sin, half_length_m, half_width_m, colour)


@jit_kernel
def _draw_box(
    canvas: _Canvas,
    ahead_m: float,
    left_m: float,
    cos: float,
    sin: float,
    half_length_m: float,
    half_width_m: float,
    colour: Colour,
) -> None:
    """Draw a box given in the ego's frame. Antialiasing preserves gap widths in small images."""
    image, size = canvas.image, len(canvas.image)
    px_per_m = size / canvas.view_m
    mid_row, mid_column = (
        size * (0.5 + _CENTRE_OFFSET) - ahead_m * px_per_m,
        size / 2 - left_m * px_per_m,
    )
    half_length_px, half_width_px = half_length_m * px_per_m + 0.5, half_width_m * px_per_m + 0.5
    rows, columns = (
        abs(cos) * half_length_px + abs(sin) * half_width_px,
        abs(sin) * half_length_px + abs(cos) * half_width_px,
    )
    for row in range(max(int(mid_row - rows), 0), min(math.ceil(mid_row + rows), size)):
        for column in range(
            max(int(mid_column - columns), 0), min(math.ceil(mid_column + columns), size)
        ):
            up, left = mid_row - row - 0.5, mid_column - column - 0.5
            coverage = min(
                half_length_px - abs(up * cos + left * sin),
                half_width_px - abs(left * cos - up * sin),
                1.0,
            )
            if coverage > 0:
                for channel in range(3):
                    background = image[row, column, channel]
                    image[row, column, channel] = background + coverage * (
                        colour[channel] - background
                    )
