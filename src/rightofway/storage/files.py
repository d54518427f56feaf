"""Atomic file writes, and the location of the cache."""

import os
import tempfile
import uuid
from pathlib import Path

import platformdirs


def write_atomically(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def get_cache_directory(*parts: str) -> Path:
    """Create and return the subdirectory `parts` of the user's cache, outside the installation."""
    root = os.environ.get("RIGHTOFWAY_CACHE") or platformdirs.user_cache_dir("rightofway")
    directory = Path(root, *parts)
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError:  # a read-only home, as in many containers
        os.environ["RIGHTOFWAY_CACHE"] = tempfile.mkdtemp(prefix="rightofway-")
        return get_cache_directory(*parts)
    return directory
