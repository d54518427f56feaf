"""The road surface as a sparse tiled raster, in which areas without road take no memory."""

import math
from typing import NamedTuple

import numpy as np

from rightofway.errors import InputError
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import Array

VERGE, TARMAC, MARKING = range(3)
CELL_M = 0.2
MAX_EXTENT_M, MAX_TILES = 30_000, 500_000  # about 1,000 km of road, in 512 MB

_SHIFT, _TILE = 5, 32  # cells along a tile's side
_BORDER_M = 20.0


class Surface(NamedTuple):
    x: float  # of the south-west corner
    y: float
    tile_indices: Array  # [row, column]: an index into `tiles`. Tile 0 is all verge.
    tiles: Array


def rasterize_surface(
    strokes: Array, markings: Array, polygons: list[Array], source: object
) -> Surface:
    """Draw `strokes` and `markings`, rows of x0, y0, x1, y1 and half-width, and fill `polygons`."""
    ends = strokes[:, :4].reshape(-1, 2, 2)
    boxes = np.concatenate([ends.min(1) - strokes[:, 4:], ends.max(1) + strokes[:, 4:]], 1)
    boxes = np.vstack([boxes, *(np.r_[polygon.min(0), polygon.max(0)] for polygon in polygons)])
    corner = boxes[:, :2].min(0) - _BORDER_M
    spans = ((boxes - np.tile(corner, 2)) / (CELL_M * _TILE)).astype(int)
    if spans.max() * CELL_M * _TILE > MAX_EXTENT_M:
        raise InputError(
            f"{source}: the network's extent exceeds the driving limit of {MAX_EXTENT_M // 1000} km"
        )
    tile_indices = np.zeros(spans[:, :1:-1].max(0) + 2, np.int32)
    for west, south, east, north in np.unique(spans, axis=0).tolist():
        tile_indices[south : north + 1, west : east + 1] = 1
    if (count := int(tile_indices.sum())) > MAX_TILES:
        raise InputError(
            f"{source}: the network has too much road for driving; the limit is about 1,000 km"
        )
    tile_indices[tile_indices > 0] = np.arange(1, count + 1)
    x, y = corner.tolist()
    surface = Surface(x, y, tile_indices, np.zeros((count + 1, _TILE, _TILE), np.uint8))
    _draw_strokes(surface, strokes, TARMAC)
    for polygon in polygons:
        _fill_polygon(surface, polygon)
    _draw_strokes(surface, markings, MARKING)
    return surface


@jit_kernel
def get_surface_type(surface: Surface, x: float, y: float) -> int:
    return get_cell(surface, int((x - surface.x) / CELL_M), int((y - surface.y) / CELL_M))


@jit_kernel
def get_cell(surface: Surface, column: int, row: int) -> int:
    """Return a cell's surface type. Indices outside the raster read its border, which is verge."""
    rows, columns = surface.tile_indices.shape
    tile = surface.tile_indices[
        np.uint32(min(max(row >> _SHIFT, 0), rows - 1)),
        np.uint32(min(max(column >> _SHIFT, 0), columns - 1)),
    ]
    return surface.tiles[np.uint32(tile), np.uint32(row % _TILE), np.uint32(column % _TILE)]


@jit_kernel
def _set_cell(surface: Surface, column: int, row: int, kind: int) -> None:
    tile = surface.tile_indices[row >> _SHIFT, column >> _SHIFT]
    if tile and surface.tiles[tile, row % _TILE, column % _TILE] == kind - 1:
        surface.tiles[tile, row % _TILE, column % _TILE] = kind


@jit_kernel
def _get_cell_range(origin: float, low: float, high: float) -> range:
    return range(int((low - origin) / CELL_M), int((high - origin) / CELL_M) + 1)


@jit_entry
def _draw_strokes(surface: Surface, strokes: Array, kind: int) -> None:
    for index in range(len(strokes)):
        x0, y0, x1, y1 = strokes[index, 0], strokes[index, 1], strokes[index, 2], strokes[index, 3]
        dx, dy, half_width_m = x1 - x0, y1 - y0, strokes[index, 4]
        for row in _get_cell_range(
            surface.y, min(y0, y1) - half_width_m, max(y0, y1) + half_width_m
        ):
            for column in _get_cell_range(
                surface.x, min(x0, x1) - half_width_m, max(x0, x1) + half_width_m
            ):
                x = surface.x + (column + 0.5) * CELL_M - x0
                y = surface.y + (row + 0.5) * CELL_M - y0
                fraction = min(max((x * dx + y * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
                distance_m2 = (x - fraction * dx) ** 2 + (y - fraction * dy) ** 2
                if distance_m2 <= half_width_m * half_width_m:
                    _set_cell(surface, column, row, kind)


@jit_entry
def _fill_polygon(surface: Surface, polygon: Array) -> None:
    """Fill by the even-odd rule."""
    west, south, east, north = math.inf, math.inf, -math.inf, -math.inf
    for index in range(len(polygon)):
        west, east = min(west, polygon[index, 0]), max(east, polygon[index, 0])
        south, north = min(south, polygon[index, 1]), max(north, polygon[index, 1])
    for row in _get_cell_range(surface.y, south, north):
        for column in _get_cell_range(surface.x, west, east):
            x, y = surface.x + (column + 0.5) * CELL_M, surface.y + (row + 0.5) * CELL_M
            is_inside = False
            for index in range(len(polygon)):
                x0, y0 = polygon[index - 1, 0], polygon[index - 1, 1]
                x1, y1 = polygon[index, 0], polygon[index, 1]
                is_inside ^= (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0)
            if is_inside:
                _set_cell(surface, column, row, TARMAC)
