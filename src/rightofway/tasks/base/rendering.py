"""A top-down image of the roads, the vehicles and the controlled signals."""

import numpy as np

from rightofway.engine.base import HALTING_SPEED_M_S
from rightofway.jit.records import Array, Table
from rightofway.scenario.network import Network

SIZE_PX = 512
_MARGIN_M = 150.0  # shown around the controlled signals
_WIDTH_M = 2.5  # of lanes and markers
_BACKGROUND_COLOUR, _ROAD_COLOUR, _MOVING_COLOUR, _HALTED_COLOUR = (
    (245, 245, 240),
    (170, 170, 170),
    (20, 70, 200),
    (30, 30, 30),
)
_ASPECT_COLOURS = {"G": (0, 170, 0), "g": (120, 200, 60), "y": (240, 200, 0), "u": (255, 130, 0)}
_RED = 220, 0, 0


class TopDownRenderer:
    """Shows the area around the signalised `links`, or the whole network if there are none."""

    def __init__(self, network: Network, links: Array) -> None:
        from PIL import Image, ImageDraw  # not at start-up: few runs render

        self._lanes, self._points = network.lanes, network.points @ (1, -1j)  # image y points down
        self._offsets_m = np.abs(np.diff(self._points, prepend=0)).cumsum()
        # 3 m along each link, so that the heads of one lane do not overlap.
        heads = self._interpolate_points(network.links["next_lane"][links], 3.0)
        visible_points, margin_m = (heads, _MARGIN_M) if len(links) else (self._points, 10.0)
        low, high = (
            complex(bound(visible_points.real), bound(visible_points.imag))
            for bound in (np.min, np.max)
        )
        px_per_m = SIZE_PX / (max((high - low).real, (high - low).imag) + 2 * margin_m)
        self._points, self._heads = (
            (points - (low + high) / 2) * px_per_m + SIZE_PX * (0.5 + 0.5j)
            for points in (self._points, heads)
        )
        self._width_px = max(round(_WIDTH_M * px_per_m), 2)
        self._background = Image.new("RGB", (SIZE_PX, SIZE_PX), _BACKGROUND_COLOUR)
        draw = ImageDraw.Draw(self._background)
        for first, end in self._lanes[["first_point", "end_point"]].tolist():
            draw.line(self._points[first:end].view(float).tolist(), _ROAD_COLOUR, self._width_px)

    def render_frame(self, detections: Table, aspects: bytes = b"") -> Array:
        """Return an RGB image. `aspects` has a signal state character for each link."""
        from PIL import ImageDraw

        image = self._background.copy()
        draw = ImageDraw.Draw(image)
        vehicles = self._interpolate_points(detections["lane"], detections["position_m"])
        colours = [
            _HALTED_COLOUR if speed < HALTING_SPEED_M_S else _MOVING_COLOUR
            for speed in detections["speed_m_s"]
        ]
        colours += [_ASPECT_COLOURS.get(aspect, _RED) for aspect in aspects.decode()]
        for point, colour in zip(np.r_[vehicles, self._heads].tolist(), colours, strict=True):
            draw.circle((point.real, point.imag), self._width_px / 2, colour)
        return np.array(image)

    def _interpolate_points(self, lanes: Array, positions_m: Array | float) -> Array:
        rows, offsets_m = self._lanes[lanes], self._offsets_m
        start_m, end_m = offsets_m[rows["first_point"]], offsets_m[rows["end_point"] - 1]
        fractions = np.minimum(positions_m / rows["length_m"], 1.0)
        return np.interp(start_m + (end_m - start_m) * fractions, offsets_m, self._points)
