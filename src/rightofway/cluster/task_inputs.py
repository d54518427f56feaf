"""The protocols by which a task's input files reach a node that shares no file system."""

from typing import Any, Protocol


class FileBundle(Protocol):
    """The manifest of an archive of input files. It is small, and is sent with every task."""

    def unpack_archive(self, archive: memoryview, inputs: Any) -> Any:
        """Extract `archive` on this node, and return a copy of `inputs` that refers to it."""

    def translate_paths(self, message: str) -> str:
        """Replace the paths of the extracted files in `message` with the original paths."""


class TaskInputs(Protocol):
    """The first argument of a task: a picklable value that refers to input files."""

    @property
    def bundle_key(self) -> str:
        """A cache key, equal for all values for which `pack_files` gives the same result."""

    def pack_files(self) -> tuple[FileBundle, bytes]:
        """Return the manifest and the archive of the input files."""
