"""Renders the Jinja templates in a package's `assets`, with all values autoescaped."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rightofway.scenario.modes import MODES

_SHARED_PACKAGE = "rightofway.reporting"


def render_template(package: str, template: str, **values: Any) -> str:
    return _get_environment(package).get_template(template).render(values)


@cache
def _get_environment(package: str) -> Environment:
    environment = Environment(
        loader=PackageLoader(package, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals |= {
        "inline_asset": lambda name: _read_asset(package, "assets", name),
        "inline_shared_asset": lambda name: _read_asset(_SHARED_PACKAGE, "assets", name),
        "inline_plotly": lambda: _read_asset("plotly", "package_data", "plotly.min.js"),
        "modes": MODES,
    }
    return environment


def _read_asset(package: str, directory: str, name: str) -> Markup:
    return Markup(files(package).joinpath(directory).joinpath(name).read_text("utf-8"))
