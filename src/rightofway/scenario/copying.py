"""Copies a scenario's input files into one directory, where they can be modified."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.sumo_files import CONFIG_FILE, INPUT_OPTIONS, create_element, write_xml
from rightofway.scenario.xml import read_root

_TAGS_WITH_INPUT_FILE = "rerouter", "variableSpeedSign", "calibrator"

ElementTransform = Callable[[Element], Element | None]


def copy_inputs(
    config: ScenarioConfig, directory: Path, transform: ElementTransform
) -> dict[str, str]:
    """Copy the input files into `directory`, and return the options of the copy.

    `transform` maps each route or additional element to its replacement, or to None to drop it.
    """
    options = {}
    for name, value in config.options.items():  # keep outputs in `directory`, and drop log paths
        if name.endswith("output") or Path(value).name == value:
            options[name] = Path(value).name
    for option in INPUT_OPTIONS:
        names = []
        for index, file in enumerate(config.get_input_files(option), 1):
            if option in ("route-files", "additional-files"):
                names.append(f"{option[:-6]}-{index}.xml")
                elements = (
                    element
                    for element in map(transform, _iter_flattened_elements(file))
                    if element is not None
                )
                write_xml(directory / names[-1], read_root(file).tag, elements)
            else:
                names.append(Path(shutil.copyfile(file, directory / file.name)).name)
        options[option] = ",".join(names)
    return options


def write_options(directory: Path, options: dict[str, str]) -> Path:
    elements = (create_element(name, value=value) for name, value in options.items() if value)
    write_xml(directory / CONFIG_FILE, "configuration", elements)
    return directory / CONFIG_FILE


def _iter_flattened_elements(file: Path) -> Iterator[Element]:
    for child in read_root(file):
        if child.tag == "include":
            yield from _iter_flattened_elements(file.parent / child.get("href", ""))
        else:
            for key in {"file", "dest"} & child.attrib.keys():
                path = file.parent / child.attrib[key]
                child.set(key, str(path) if child.tag in _TAGS_WITH_INPUT_FILE else path.name)
            yield child
