"""Archives a scenario's input files for a node that cannot read the originals."""

import gzip
import hashlib
import html
import io
import os
import re
import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement, tostring

from rightofway.scenario.sumo_files import parse_file_options
from rightofway.storage.files import get_cache_directory

_CONFIG_NAME = "bundled.sumocfg"
# Options that name an input file, in addition to `INPUT_OPTIONS`.
_OTHER_INPUT_OPTIONS = (
    "astar.all-distances",
    "astar.landmark-distances",
    "device.fcd-replay.files",
    "device.ssm.filter-edges.input-file",
    "fcd-output.filter-edges.input-file",
)
_DIRECTORY_OPTIONS = ("phemlight-path",)
_PATH_ATTRIBUTE = re.compile(rb"""\s(href|file|output|dest)\s*=\s*(["'])(.*?)\2""")
_TAGS_WITH_INPUT_FILE = (b"<include", b"<calibrator", b"<rerouter", b"<variableSpeedSign")


@dataclass(frozen=True)
class ScenarioBundle:
    """The manifest of an archive. It is small, and is sent with every task."""

    digest: str
    options: dict[str, str]
    inputs: list[str]  # the keys of `options` that name files in the archive
    originals: dict[str, Path]  # source paths, by name in the archive

    def unpack_archive(self, archive: memoryview, config: Any) -> Any:
        """Extract `archive` unless it is cached, and return `config` with the extracted paths."""
        directory = self._get_directory()
        if not directory.is_dir():
            with tempfile.TemporaryDirectory(dir=directory.parent) as staging:
                with zipfile.ZipFile(io.BytesIO(archive)) as files:
                    files.extractall(Path(staging, "files"))
                try:
                    Path(staging, "files").rename(directory)
                except OSError:
                    if not directory.is_dir():  # otherwise another worker extracted it first
                        raise
        inputs = {
            option: ",".join(str(directory / name) for name in self.options[option].split(","))
            for option in self.inputs
        }
        return replace(config, path=directory / _CONFIG_NAME, options=self.options | inputs)

    def translate_paths(self, message: str) -> str:
        """Replace the paths of the extracted files in `message` with the original paths."""
        directory = self._get_directory()
        for name, original in self.originals.items():
            message = message.replace(str(directory / name), str(original))
            message = message.replace(name, original.name)
        return message

    def _get_directory(self) -> Path:
        return get_cache_directory("bundles") / self.digest


def pack_scenario(config_path: Path, sumo_options: dict[str, str]) -> tuple[ScenarioBundle, bytes]:
    """Archive all input files in one flat directory, rewriting the paths inside them."""
    writer, options, inputs = _ArchiveWriter(), {}, []
    referring_files = parse_file_options(sumo_options, "route-files", "additional-files")
    for option, value in sumo_options.items():
        files = parse_file_options(sumo_options, option)
        if option in _OTHER_INPUT_OPTIONS:
            files = [Path(unquote(str(file))) for file in files]
        if files and (
            option in _OTHER_INPUT_OPTIONS or files[0] in parse_file_options(sumo_options)
        ):
            value = ",".join(writer.add_file(file, file in referring_files) for file in files)
            inputs.append(option)
        elif files and files[0].is_absolute() and option not in _DIRECTORY_OPTIONS:
            value = ",".join(_get_output_name(str(file)) for file in files)
        options[option] = value
    root = Element("configuration")
    for option, value in options.items():
        SubElement(root, option, value=value)
    writer.write_file(_CONFIG_NAME, tostring(root))
    originals = {name: file for file, name in writer.names.items()} | {_CONFIG_NAME: config_path}
    return ScenarioBundle(
        writer.digest.hexdigest()[:32], options, inputs, originals
    ), writer.build_archive()


def _get_output_name(path: str) -> str:
    """Strip the directory of an output file: it must exist for SUMO, but may not on the node."""
    return path if path == os.devnull else Path(path).name


class _ArchiveWriter:
    def __init__(self) -> None:
        self.names: dict[Path, str] = {}
        self.digest = hashlib.sha256()
        self._stream = io.BytesIO()
        self._zip = zipfile.ZipFile(self._stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1)

    def add_file(self, file: Path, has_references: bool) -> str:
        """Add `file` once, and return its name in the archive."""
        if file not in self.names:
            safe_name = re.sub(r"[^A-Za-z0-9.-]", "_", file.name.removesuffix(".gz"))
            name = self.names[file] = f"input{len(self.names)}-{safe_name}"
            with (gzip.open if file.suffix == ".gz" else open)(file, "rb") as stream:
                content = stream.read()
            if has_references:
                content = _PATH_ATTRIBUTE.sub(
                    lambda match: self._rewrite_attribute(match, file), content
                )
            self.write_file(name, content)
        return self.names[file]

    def write_file(self, name: str, content: bytes) -> None:
        self.digest.update(name.encode() + hashlib.sha256(content).digest())
        self._zip.writestr(name, content)

    def build_archive(self) -> bytes:
        self._zip.close()
        return self._stream.getvalue()

    def _rewrite_attribute(self, match: re.Match[bytes], parent_file: Path) -> bytes:
        """Return the matched path attribute as it must appear in the archive."""
        text, attribute, path = match.string, match[1], os.fsdecode(match[3])
        if attribute != b"output" and text.startswith(
            _TAGS_WITH_INPUT_FILE, text.rfind(b"<", 0, match.start())
        ):
            file = (parent_file.parent / html.unescape(path)).resolve()
            path = self.add_file(file, True) if file.is_file() else path  # it may be commented out
        else:
            path = _get_output_name(path)
        return b" %b=%b%b%b" % (attribute, match[2], os.fsencode(path), match[2])
