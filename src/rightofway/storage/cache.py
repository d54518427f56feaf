"""Disk cache entries: checksummed, rebuilt when damaged, and deleted when long unused."""

import hashlib
import shutil
import time
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from rightofway.storage.files import get_cache_directory, write_atomically

MAX_UNUSED_S = 30 * 86400.0
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def read_cache_entry(category: str, name: str) -> bytes | None:
    """Return the content of an entry and mark it as used, or None if it is missing or damaged."""
    path = get_cache_directory(category) / name
    try:
        data = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):  # the cache may be read-only
        path.touch()
    checksum, content = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def write_cache_entry(category: str, name: str, content: bytes) -> None:
    """Store `content`, and delete the entries of `category` unused for MAX_UNUSED_S."""
    directory = get_cache_directory(category)
    write_atomically(directory / name, hashlib.sha256(content).digest() + content)
    for path in directory.iterdir():
        with suppress(OSError):  # another process may be pruning too
            if time.time() - path.stat().st_mtime > MAX_UNUSED_S:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


@cache
def hash_package_sources() -> str:
    """Return a digest of every module of the package, for results that any of them may affect."""
    digest = hashlib.sha256()
    for path in sorted(Path(str(files(__name__.partition(".")[0]))).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:32]
