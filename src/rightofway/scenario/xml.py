"""Streaming parser for SUMO's XML files, which may be gzipped and larger than memory."""

import gzip
import xml.etree.ElementTree as ET
import zlib
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rightofway.errors import InputError


def iter_elements(path: Path, tags: Container[str]) -> Iterator[ET.Element]:
    """Yield each element whose tag is in `tags`, following `<include>` as SUMO does.

    An element has its children, and is valid until the next is yielded.
    """
    return (element for _, element in _iter_elements(path, tags, ()) if element.tag in tags)


def find_included_files(files: Iterable[Path]) -> list[Path]:
    """Return the files that `files` pull in with `<include>`, at any depth."""
    included = (
        _resolve_include(path, element)
        for file in files
        for path, element in _iter_elements(file, {"vehicle", "trip", "person"}, ())
        if element.tag == "include"
    )
    return list(dict.fromkeys(included))


def _iter_elements(
    path: Path, tags: Container[str], parents: tuple[Path, ...]
) -> Iterator[tuple[Path, ET.Element]]:
    """Yield (file, element) for each element in `tags` and each `<include>`."""
    if path in parents:
        raise InputError(f"{path}: it includes itself, through {parents[-1].name}")
    with _open_xml(path) as stream:
        for _, element in ET.iterparse(stream):
            if element.tag == "include":
                yield path, element
                yield from _iter_elements(_resolve_include(path, element), tags, (*parents, path))
            elif element.tag in tags:
                yield path, element
                element.clear()


def _resolve_include(path: Path, include: ET.Element) -> Path:
    return (path.parent / include.get("href", "")).resolve()


def read_root(path: Path) -> ET.Element:
    """Parse the whole file and return its root element."""
    with _open_xml(path) as stream:
        return ET.parse(stream).getroot()


@contextmanager
def _open_xml(path: Path) -> Iterator[Any]:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as stream:
            yield stream
    except InputError:
        raise
    except (ET.ParseError, EOFError, zlib.error, LookupError, ValueError) as error:
        raise InputError(f"{path}: not well-formed XML: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
