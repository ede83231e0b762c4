"""A tree of JSON values and tensors in one safetensors file, with a version and a checksum."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from demur.atomic import replacing
from demur.errors import DemurError, InputError, is_out_of_memory
from demur.limits import MAX_HEADER_BYTES
from demur.paths import user_path

FORMAT_VERSION = 3
_MARK = "$tensor"


def write_tree(path: str | os.PathLike[str], kind: str, tree: dict[str, Any]) -> None:
    """Write `tree` atomically. `kind` says what the file is: "model" or "checkpoint"."""
    tensors: dict[str, Tensor] = {}
    # The version stands here too, where the checksum covers it.
    text = json.dumps(_extract(tree | {"format_version": FORMAT_VERSION}, "", tensors))
    header = {"kind": kind, "format_version": FORMAT_VERSION, "sha256": checksum(text, tensors)}
    # One key, because safetensors writes several in no fixed order.
    data = safetensors.torch.save(tensors, {"demur": f"{json.dumps(header)}\n{text}"})
    if int.from_bytes(data[:8], "little") > MAX_HEADER_BYTES:
        raise InputError(
            f"The {kind}'s column names and categories take more than the limit of "
            f"{MAX_HEADER_BYTES // 2**20} MiB. Leave out the columns with the most categories."
        )
    # A checkpoint's negatives are made from training rows, and keep most of their cells.
    with replacing(path, is_private=kind == "checkpoint") as partial:
        partial.write_bytes(data)


def read_tree(path: str | os.PathLike[str], kind: str) -> dict[str, Any]:
    """What `write_tree` wrote, with its "format_version". Nothing in the file is run."""
    path = user_path(path)
    _check_header_size(path, kind)
    try:
        with safetensors.safe_open(path, "pt") as file:
            described = (file.metadata() or {}).get("demur")
            if described is None:
                raise InputError(f"{path} is a safetensors file, but not a demur {kind}.")
            first_line, _, text = described.partition("\n")
            header = json.loads(first_line)
            _check_kind_and_version(path, header, kind)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if checksum(text, tensors) != header["sha256"]:
            raise InputError(f"{path} was altered or damaged: its checksum does not match.")
        tree = _insert(json.loads(text), tensors)
        if tree.setdefault("format_version", header["format_version"]) != header["format_version"]:
            raise InputError(f"{path} was altered or damaged: it states two format versions.")
        return tree
    except InputError:
        raise
    except (
        safetensors.SafetensorError,
        AttributeError,
        ValueError,
        KeyError,
        TypeError,
        RuntimeError,
    ) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{path} is truncated or damaged ({error}).") from error


@contextmanager
def interpreting(path: object, kind: str) -> Iterator[None]:
    """A checksum does not prove that a tree has the right parts. Blame the file if it lacks any."""
    try:
        yield
    except DemurError:
        raise
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as e:
        if is_out_of_memory(e):
            raise
        raise InputError(f"{path} is not a whole demur {kind} ({type(e).__name__}: {e}).") from e


def checksum(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _check_header_size(path: Path, kind: str) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(9)
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}.") from error
    if start[8:] != b"{":
        raise InputError(f"{path} is not a demur {kind}, or it is truncated or damaged.")
    if int.from_bytes(start[:8], "little") > MAX_HEADER_BYTES:
        raise InputError(
            f"{path} is not a demur {kind}, or it is damaged: its header is larger than the limit "
            f"of {MAX_HEADER_BYTES // 2**20} MiB."
        )


def _check_kind_and_version(path: object, header: dict[str, Any], kind: str) -> None:
    if header["kind"] != kind:
        raise InputError(f"{path} is a demur {header['kind']}, not a {kind}.")
    if header["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {header['format_version']}, which is newer than this "
            f"demur's ({FORMAT_VERSION}). Upgrade demur to open it."
        )
    if header["format_version"] < 1:
        raise InputError(f"{path} is damaged: there is no format version below 1.")


def _extract(node: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    if isinstance(node, Tensor):
        name = path.lstrip("/")
        tensors[name] = node.detach().to("cpu", copy=True).contiguous()
        return {_MARK: name}
    if isinstance(node, dict):
        return {key: _extract(value, f"{path}/{key}", tensors) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_extract(value, f"{path}/{i}", tensors) for i, value in enumerate(node)]
    return node.item() if isinstance(node, np.generic) else node


def _insert(node: Any, tensors: dict[str, Tensor]) -> Any:
    if isinstance(node, dict):
        if node.keys() == {_MARK} and node[_MARK] in tensors:
            return tensors[node[_MARK]]
        return {key: _insert(value, tensors) for key, value in node.items()}
    return [_insert(value, tensors) for value in node] if isinstance(node, list) else node
