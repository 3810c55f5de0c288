"""A checkpoint: tensors and one JSON record in a safetensors file, with a checksum."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from raykiln.errors import RaykilnError
from raykiln.runs.files import replacing
from raykiln.runs.migrations import migrate

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Checkpoint:
    kind: str
    """What was trained: "field" or "fewshot"."""
    record: dict[str, Any]
    tensors: dict[str, torch.Tensor]

    def host_tensors(self) -> dict[str, torch.Tensor]:
        return {name: value.detach().cpu().contiguous() for name, value in self.tensors.items()}


def with_prefix(prefix: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def without_prefix(prefix: str, tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Those whose names have the prefix, under the rest of their names."""
    return {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}


def _checksum(record: str, tensors: Mapping[str, torch.Tensor]) -> str:
    checksum = zlib.crc32(record.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def write_checkpoint(path: Path, checkpoint: Checkpoint, own: bool = True) -> None:
    """Replace the file, unless a tensor is not finite: a good checkpoint outlives a bad state."""
    tensors = checkpoint.host_tensors()
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise RaykilnError(
                f"Training diverged: {name} is no longer finite. {path} was left as it was. "
                "Start a new run with a lower learning rate."
            )
    record = json.dumps(checkpoint.record, allow_nan=False)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "kind": checkpoint.kind,
        "record": record,
        "crc32": _checksum(record, tensors),
    }
    with replacing(path, own) as partial:
        partial.write_bytes(safetensors.torch.save(tensors, metadata))


def read_checkpoint(path: Path, kind: str) -> Checkpoint:
    """Its record is in the newest format, whichever the file has."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            # Cloned, because a mapped file cannot be replaced on Windows.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except (safetensors.SafetensorError, OSError) as error:
        raise RaykilnError(f"{path} is damaged or is not a checkpoint: {error}.") from error
    version = metadata.get("format_version", "")
    if not version.isdecimal() or int(version) < 1:
        raise RaykilnError(f"{path} is not a raykiln checkpoint: it has no format_version.")
    if int(version) > FORMAT_VERSION:
        raise RaykilnError(
            f"{path} has format version {version}, and this raykiln reads up to "
            f"{FORMAT_VERSION}. Upgrade raykiln to open it."
        )
    if metadata.get("crc32") != _checksum(metadata.get("record", ""), tensors):
        raise RaykilnError(f"{path} is damaged: its checksum does not match its content.")
    if metadata.get("kind") != kind:
        raise RaykilnError(f"{path} holds a {metadata.get('kind')} run, not a {kind} run.")
    record = json.loads(metadata["record"])
    for older in range(int(version), FORMAT_VERSION):
        record = migrate(kind, record, older)
    return Checkpoint(kind, record, tensors)
