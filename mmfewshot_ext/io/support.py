"""An encoded support, and its file: safetensors, with JSON about it in the header."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike, atomic_write, reading
from mmfewshot_ext.io.inputs import check_outputs
from mmfewshot_ext.structures import Encoded

VERSION = 1
"""Raise this when the file's layout changes, or what a model's encoded support holds."""
HEADER_KEY = "mmfewshot_ext.support"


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


@dataclass(frozen=True, eq=False)
class Support:
    """What ``encode_support`` returns.

    Attributes:
        classes: Each class's name, by its label.
        encoded: Each class's tensors, by its label.
        model: The name of the model that encoded it, for messages.
        fingerprint: Of that model's weights and options.
        sources: The files that it came from, which no output may replace. Not saved.
    """

    classes: dict[int, Any]
    encoded: dict[int, Encoded] = field(repr=False)
    model: str
    fingerprint: str = field(repr=False)
    sources: tuple[Path, ...] = field(default=(), repr=False)

    def save(self, path: PathLike) -> None:
        check_outputs([path], self.sources)
        tensors = {
            f"{label}/{key}": value.cpu().clone(memory_format=torch.contiguous_format)
            for label, encoded in self.encoded.items()
            for key, value in encoded.items()
        }
        classes = list(self.classes.items())
        about = dict(version=VERSION, model=self.model, fingerprint=self.fingerprint)
        about.update(classes=classes, checksum=digest(tensors, classes))
        with atomic_write(path) as file:
            file.write(safetensors.torch.save(tensors, {HEADER_KEY: json.dumps(about)}))

    @classmethod
    def load(cls, path: PathLike) -> "Support":
        """Nothing in the file is executed."""
        if not Path(path).is_file():
            raise FewShotError(f"The saved support {path} does not exist")
        with reading(path, "a saved support"):
            try:
                with safetensors.safe_open(path, "pt") as file:
                    header = (file.metadata() or {}).get(HEADER_KEY)
                if header is None:
                    raise FewShotError(f"{path} holds tensors, but is not a saved support")
                tensors = safetensors.torch.load(Path(path).read_bytes())
            except safetensors.SafetensorError as error:
                raise FewShotError(f"{path} is truncated, or is not a saved support") from error
            about = json.loads(header)
            if about["version"] > VERSION:
                raise FewShotError(f"{path} was written by a newer mmfewshot_ext: upgrade")
            if about["checksum"] != digest(tensors, about["classes"]):
                raise FewShotError(f"{path} is damaged: its checksum does not match")
            classes = dict(about["classes"])
            encoded: dict[int, Encoded] = {label: {} for label in classes}
            for name, value in tensors.items():
                label, key = name.split("/", 1)
                encoded[int(label)][key] = value
            return cls(classes, encoded, about["model"], about["fingerprint"], (Path(path),))
