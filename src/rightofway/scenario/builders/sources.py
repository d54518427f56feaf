"""Reads user-supplied files within size limits, and sanitizes their text for output."""

import gzip
import xml.etree.ElementTree as ET
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from rightofway.errors import InputError

MB = 1_000_000
MAX_TRIPS = 2_000_000  # as many as a run can load
MAX_LISTED_NAMES = 12


def check_file(path: Path, max_mb: int) -> None:
    if not path.is_file():
        raise InputError(f"{path}: {'is a directory' if path.is_dir() else 'no such file'}")
    check_size(path, path.stat().st_size, max_mb)


def check_size(path: Path, size_bytes: int, max_mb: int) -> None:
    if size_bytes > max_mb * MB:
        raise InputError(f"{path}: it exceeds the limit of {max_mb} MB; reduce its size")


def copy_decompressed(source: Path, destination: Path, max_mb: int) -> None:
    """Copy a plain or gzipped file for SUMO's tools, which fail on a path with a comma."""
    check_file(source, max_mb)
    opener = gzip.open if source.suffix.lower() == ".gz" else open
    try:
        with opener(source, "rb") as stream, destination.open("wb") as output:
            while chunk := stream.read(MB):
                output.write(chunk)
                check_size(source, output.tell(), max_mb)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{source}: cannot be read ({error})") from None


def iter_children(
    copy_path: Path, root_tag: str, source: Path, format_name: str
) -> Iterator[ET.Element]:
    """Yield each child of an XML file's root. A child is valid until the next is yielded."""
    try:
        with copy_path.open("rb") as stream:
            events = ET.iterparse(stream, ("start", "end"))
            root, depth = next(events)[1], 0
            if root.tag != root_tag:
                raise InputError(f"{source}: not {format_name}: its root element is {root.tag!r}")
            for event, child in events:
                depth += 1 if event == "start" else -1
                if depth == 0:
                    yield child
                    root.clear()
    except InputError:
        raise
    except (ET.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{source}: not {format_name}: {error}") from None


def sanitize_text(text: str) -> str:
    """Return `text` as one line without control characters."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    return " ".join(text.split())


def format_names(names: Iterable[object]) -> str:
    """Join the `repr` of the first `MAX_LISTED_NAMES` names, and count the remainder."""
    all_names = list(names)
    omitted_count = len(all_names) - MAX_LISTED_NAMES
    return ", ".join(map(repr, all_names[:MAX_LISTED_NAMES])) + (
        f" and {omitted_count:,} more" if omitted_count > 0 else ""
    )
