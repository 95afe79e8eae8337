"""Checksums of bytes, of files and of tensors."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch


def checksum(data: bytes) -> str:
    """The SHA-256 of some bytes."""
    return hashlib.sha256(data).hexdigest()


def file_checksum(path: Path) -> str:
    """The :func:`checksum` of a file, which is read a part at a time."""
    result = hashlib.sha256()
    with path.open("rb") as file:
        while part := file.read(1 << 18):
            result.update(part)
    return result.hexdigest()


def digest(tensors: Mapping[str, torch.Tensor], about: object) -> str:
    """A hash of values and plain data, whatever the tensors' device and layout in memory."""
    result = hashlib.sha256(json.dumps(about, sort_keys=True, default=_class_name).encode())
    for key, tensor in sorted(tensors.items()):
        result.update(f"{key}{list(tensor.shape)}".encode())
        result.update(tensor.detach().to("cpu", torch.float32).contiguous().numpy().tobytes())
    return result.hexdigest()


def _class_name(value: Any) -> str:
    """A config in pure Python holds classes where others hold their names."""
    return getattr(value, "__name__", None) or str(value)
