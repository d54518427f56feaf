"""The file names of a scenario, and helpers that write SUMO's XML."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, indent

from rightofway.scenario.tools import run_tool

CONFIG_FILE = "scenario.sumocfg"
NETWORK_FILE = "scenario.net.xml"
ROUTES_FILE = "scenario.rou.xml"
ADDITIONAL_FILE = "scenario.add.xml"
INPUT_OPTIONS = ("net-file", "route-files", "additional-files", "load-state", "weight-files")
SETTINGS_POI_TYPE = "rightofway.settings"  # SUMO loads such a <poi> and otherwise ignores it

# SUMO stores time in milliseconds, which the headway of a lower rate would overflow.
MIN_RATE_PER_H = 1e-3


def parse_file_options(options: Mapping[str, str], *names: str) -> list[Path]:
    """Return the files listed in the options `names`, by default in all of `INPUT_OPTIONS`."""
    values = (options.get(name, "") for name in names or INPUT_OPTIONS)
    return [Path(file) for value in values for file in value.split(",") if file]


def create_element(tag: str, *children: Element, **attributes: object) -> Element:
    """Create an XML element. A trailing underscore is stripped from names such as `from_`."""
    element = Element(
        tag, {name.rstrip("_"): _format_attribute(value) for name, value in attributes.items()}
    )
    element.extend(children)
    return element


def _format_attribute(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(_format_attribute, value))
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def create_car_flow(name: str, edges: list[str], **timing: object) -> Element:
    """Create a flow of cars that depart at maximum speed, in the best lane for their route."""
    route = create_element("route", edges=edges)
    return create_element("flow", route, id=name, **timing, departLane="best", departSpeed="max")


def create_settings_element(**settings: object) -> Element:
    """Create a <poi> for an additional file that stores run settings, such as `task`."""
    parameters = (create_element("param", key=key, value=value) for key, value in settings.items())
    return create_element(
        "poi", *parameters, id=SETTINGS_POI_TYPE, type=SETTINGS_POI_TYPE, x=0, y=0, color="0,0,0,0"
    )


def format_poisson_period(rate_per_h: float) -> str:
    """Return the `period` attribute of a flow with Poisson arrivals at `rate_per_h`."""
    return f"exp({rate_per_h / 3600:.9g})"


def write_xml(path: Path, tag: str, children: Iterable[Element]) -> None:
    root = create_element(tag, *children)
    indent(root)
    root.tail = "\n"
    ElementTree(root).write(path, encoding="utf-8")


def write_network(
    directory: Path, tool: str, *arguments: str | Path, source: Path | None = None
) -> None:
    """Write the network with `tool`, netconvert or netgenerate. Errors name `source`."""
    path = directory / NETWORK_FILE
    run_tool(tool, *arguments, "--no-turnarounds", "--output-file", path, source=source or tool)
    # Strip the header comment, which contains a timestamp and absolute paths.
    text = re.sub(rb"<!--.*?-->\s*", b"", path.read_bytes(), count=1, flags=re.DOTALL)
    path.write_bytes(text)


def write_config(
    directory: Path, end_s: int, processing: Mapping[str, object] | None = None
) -> list[str]:
    """Write the .sumocfg for the scenario files in `directory`, and return their names."""
    option_by_file = {
        NETWORK_FILE: "net-file",
        ROUTES_FILE: "route-files",
        ADDITIONAL_FILE: "additional-files",
    }
    names = [name for name in option_by_file if (directory / name).exists()]
    inputs = create_element(
        "input", *(create_element(option_by_file[name], value=name) for name in names)
    )
    time = create_element(
        "time", create_element("begin", value=0), create_element("end", value=end_s)
    )
    sections = [inputs, time]
    if processing:
        settings = (create_element(name, value=value) for name, value in processing.items())
        sections.append(create_element("processing", *settings))
    write_xml(directory / CONFIG_FILE, "configuration", sections)
    return names
