"""Serializes charts as plotly.js figures, in the colour-blind-safe Okabe-Ito palette."""

from html import escape
from typing import Any

import numpy as np

from rightofway.tasks.base.report_sections import Axis, Chart, ChartGroup, Series
from rightofway.tasks.base.task_spec import PLAN

_PLAN_COLOUR, _OTHER_COLOUR, _BACKGROUND_COLOUR = "#c77f00", "#0072b2", "#c9ced4"
# (colour, line width). The width distinguishes the aspects without colour.
_ASPECT_STYLES = {"red": ("#b8320a", 5), "yellow": ("#f0c000", 5), "green": ("#009e73", 1.5)}
_LABEL_STYLE = {"textposition": "top right", "marker": {"color": "#1b2530", "symbol": "square"}}
_LEGEND_KINDS = "line", "dots", "bars"


def serialize_chart_group(group: ChartGroup) -> dict[str, Any]:
    """Serialize `group`. Its speed heatmaps share one colour scale."""
    speeds = [series.z for chart in group.charts for series in chart.marks if series.z is not None]
    max_speed_km_h = max((float(np.nan_to_num(values).max()) for values in speeds), default=0.0)
    charts = [_serialize_chart(chart, round(max_speed_km_h)) for chart in group.charts]
    return {"title": group.title, "note": group.note, "charts": charts}


def _serialize_chart(chart: Chart, max_speed_km_h: float) -> dict[str, Any]:
    layout: dict[str, Any] = {"xaxis": _serialize_axis(chart.x), "yaxis": _serialize_axis(chart.y)}
    layout["showlegend"] = any(
        series.name and series.kind in _LEGEND_KINDS for series in chart.marks
    )
    if chart.is_map:
        layout["yaxis"] |= {"scaleanchor": "x"}
    if any(len(series.x) and isinstance(series.x[0], str) for series in chart.marks):
        layout["xaxis"] |= {"type": "category"}
    data = [_serialize_series(series, max_speed_km_h) for series in chart.marks]
    is_tall = any(series.kind not in _LEGEND_KINDS for series in chart.marks)
    return {"title": chart.title, "is_tall": is_tall, "figure": {"data": data, "layout": layout}}


def _serialize_axis(axis: Axis) -> dict[str, Any]:
    range_options = {"range": _to_json_list(axis.span)} if axis.span else {"rangemode": "tozero"}
    return {"title": {"text": escape(axis.title, False)}} | range_options


def _serialize_series(series: Series, max_speed_km_h: float) -> dict[str, Any]:
    is_plan, is_in_legend = series.name == PLAN, series.kind in _LEGEND_KINDS
    colour = _PLAN_COLOUR if is_plan else _OTHER_COLOUR
    trace: dict[str, Any] = {
        "x": _to_json_list(series.x),
        "y": _to_json_list(series.y),
        "name": escape(series.name, False),
    }
    trace |= {"showlegend": is_in_legend, "mode": "lines"} | (
        {} if is_in_legend else {"hoverinfo": "skip"}
    )
    if series.error:
        trace["error_y"] = {"array": _to_json_list(series.error), "color": "#333", "thickness": 1.2}
    match series.kind:
        case "line":
            line = {"color": colour, "width": 2, "dash": "dot" if is_plan else "solid"}
            return trace | {
                "line": line,
                "mode": "lines+markers" if len(series.x) < 15 else "lines",
            }
        case "traces":
            return trace | {"line": {"color": "#27435c", "width": 0.7}}
        case "ground":
            return trace | {"line": {"color": _BACKGROUND_COLOUR, "width": 3}}
        case "aspect":
            colour, width = _ASPECT_STYLES[series.name]
            return trace | {"line": {"color": colour, "width": width}}
        case "labels":
            return (
                trace | {"mode": "markers+text", "text": _to_json_list(series.texts)} | _LABEL_STYLE
            )
        case "dots":
            is_sparse = len(series.x) < 100
            marker = {"color": colour, "symbol": "diamond" if is_plan else "circle"}
            marker_size = {"size": 9 if is_sparse else 4, "opacity": 1 if is_sparse else 0.5}
            return trace | {"mode": "markers", "marker": marker | marker_size}
        case "bars":
            pattern = {"shape": "/" if is_plan else "", "solidity": 0.7}
            return trace | {"type": "bar", "marker": {"color": colour, "pattern": pattern}}
        case "speeds":
            colour_bar = {"title": {"text": "Speed (km/h)", "side": "right"}, "thickness": 10}
            scale = {
                "zmin": 0,
                "zmax": max_speed_km_h,
                "colorscale": "Cividis",
                "colorbar": colour_bar,
            }
            return (
                trace
                | scale
                | {"type": "heatmap", "z": _to_json_list(series.z), "hoverinfo": "x+y+z"}
            )


def _to_json_list(values: Any) -> list[Any]:
    """Replace NaN, which JSON lacks, with None. Escape strings, which plotly.js parses as HTML."""
    array = np.asarray(values)
    if array.dtype.kind == "U":
        return [escape(text, False) for text in array.tolist()]
    array = array.astype(float)
    return np.where(np.isfinite(array), array.round(2).astype(object), np.array(None)).tolist()
