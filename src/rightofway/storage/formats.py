"""Controller and checkpoint files: safetensors with JSON metadata, a version and a checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from rightofway.errors import InputError
from rightofway.storage.files import write_atomically
from rightofway.storage.migrations import upgrade_file

FORMAT_VERSION = 4
_HEADER_KEY = "rightofway"

type Array = NDArray[Any]


def save_tensors(path: Path, task: str, header: dict[str, Any], tensors: dict[str, Array]) -> None:
    tensors = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    header = {"format_version": FORMAT_VERSION, "task": task} | header
    # One key, because safetensors writes several in no fixed order.
    metadata = {_HEADER_KEY: json.dumps(header | {"sha256": _compute_checksum(header, tensors)})}
    write_atomically(path, safetensors.numpy.save(tensors, metadata))


def read_task_name(path: Path) -> str:
    return _read_file(path)[0]["task"]


def load_tensors(path: Path, task: str) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the JSON header and the tensors of the file `path`, migrated to the current format.

    Raises:
        InputError: The file is damaged, is from a later release, or is not for `task`.
    """
    header, tensors = _read_file(path)
    if header["task"] != task:
        raise InputError(f"{path}: made for the {header['task']} task, not for {task}")
    return upgrade_file(header, tensors)


def _read_file(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = dict(json.loads(file.metadata()[_HEADER_KEY]))
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        version, checksum, _ = int(header["format_version"]), header.pop("sha256"), header["task"]
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise InputError(f"{path}: damaged, or not a controller file ({error})") from None
    except (KeyError, TypeError):
        raise InputError(f"{path}: damaged, or not a controller that rightofway wrote") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: in format {version}, from a later release; upgrade rightofway")
    if checksum != _compute_checksum(header, tensors):
        raise InputError(f"{path}: damaged: its contents do not match its checksum")
    return header, tensors


def _compute_checksum(header: dict[str, Any], tensors: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{tensor.shape}".encode() + tensor.tobytes())
    return digest.hexdigest()


def add_key_prefix(prefix: str, tensors: dict[str, Array]) -> dict[str, Array]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def extract_key_prefix(prefix: str, tensors: dict[str, Array]) -> dict[str, Array]:
    key_prefix = f"{prefix}/"
    return {
        name.removeprefix(key_prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(key_prefix)
    }
