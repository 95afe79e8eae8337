"""An encoded support, and its file: safetensors, with JSON about it in the header."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations.naming import Convention
from mmfewshot_ext.io.checksums import digest
from mmfewshot_ext.io.files import PathLike, atomic_write, check_replaceable, reading
from mmfewshot_ext.io.images import Look
from mmfewshot_ext.io.inputs import check_outputs
from mmfewshot_ext.structures import Encoded

from .not_queries import GivenFiles

VERSION = 3
"""Raise this when the file's layout changes, or what a model's encoded support holds."""
SHARED = "shared"  # in the name of a tensor, in place of a label
HEADER_KEY = "mmfewshot_ext.support"
_COUNTS = "check.counts"  # in version 2, the tensor of a classifier's self-check


@dataclass(frozen=True, eq=False)
class Support:
    """What ``encode_support`` returns.

    Attributes:
        classes: Each class's name, by its label.
        encoded: Each class's tensors, by its label.
        model: The name of the model that encoded it, for messages.
        fingerprint: Of that model's weights and options.
        sources: The files that it came from, which no output may replace. Not saved.
        shared: Tensors that belong to no one class, such as a head fitted to all of them.
        bands: The bands that the examples were read with, and the default for queries.
        origins: For mask images, the values or colours that got each label. Not saved.
        notes: Sentences on how the examples were read, and on what was left out. Not saved.
        check: The self-check's result. A segmentor's is as ``summary.json`` holds it. That of a
            classifier has ``counts``: each true label, the label that it got, and how often.
        necks: For each class whose objects touch in the examples, how to split them.
        convention: How the examples' masks were read.
        stamps: Checksums of the example images, by which they are known among the queries.
        small_objects: For those of the classes in ``necks`` that were outlined, the share of an
            example that nine in ten of their objects exceed.
        drawn_as: For each class that was not outlined, "boxes", "lines", "points" or "strokes".
        look: The levels and the noise of the examples, for queries of more than 8 bits.
        example_files: Where the examples lie, to leave them out of the queries. Not saved.
        mask_files: Likewise their masks. Not saved.
    """

    classes: dict[int, Any]
    encoded: dict[int, Encoded] = field(repr=False)
    model: str
    fingerprint: str = field(repr=False)
    sources: tuple[Path, ...] = field(default=(), repr=False)
    shared: Encoded = field(default_factory=dict, repr=False)
    bands: tuple[int, ...] | None = None
    origins: dict[int, str] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    check: dict[str, Any] | None = field(default=None, repr=False)
    necks: dict[int, float] = field(default_factory=dict, repr=False)
    convention: Convention = field(default_factory=Convention, repr=False)
    stamps: frozenset[str] = field(default=frozenset(), repr=False)
    small_objects: dict[int, float] = field(default_factory=dict, repr=False)
    drawn_as: dict[int, str] = field(default_factory=dict, repr=False)
    look: Look | None = field(default=None, repr=False)
    example_files: GivenFiles = field(default=GivenFiles(), repr=False)
    mask_files: GivenFiles = field(default=GivenFiles(), repr=False)

    @classmethod
    def check_output(cls, path: PathLike, inputs: Iterable[object] = ()) -> None:
        """Refuse a path that cannot be written, or that holds anything but a saved support."""
        check_outputs([path], inputs)
        check_replaceable(path, "a saved support", cls.load)

    def checksum(self) -> str:
        """A hash of the classes and their tensors."""
        return digest(self._tensors(), list(self.classes.items()))

    def _tensors(self) -> dict[str, torch.Tensor]:
        return {
            f"{label}/{key}": value
            for label, encoded in [*self.encoded.items(), (SHARED, self.shared)]
            for key, value in encoded.items()
        }

    def save(self, path: PathLike) -> None:
        """Write the support. The only file that this replaces is an earlier saved support."""
        self.check_output(path, self.sources)
        tensors = {
            name: value.cpu().clone(memory_format=torch.contiguous_format)
            for name, value in self._tensors().items()
        }
        about: dict[str, Any] = dict(
            version=VERSION, model=self.model, fingerprint=self.fingerprint
        )
        about.update(classes=list(self.classes.items()), checksum=self.checksum(), bands=self.bands)
        about.update(check=self.check, necks=self.necks, convention=asdict(self.convention))
        about.update(stamps=sorted(self.stamps), look=self.look, drawn_as=self.drawn_as)
        about.update(small_objects=self.small_objects)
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
            shared: Encoded = {}
            for name, value in tensors.items():
                label, key = name.split("/", 1)
                (shared if label == SHARED else encoded[int(label)])[key] = value
            bands = tuple(about.get("bands") or ()) or None
            model, fingerprint = str(about["model"]), about["fingerprint"]
            fields = _about_examples(about)
            if _COUNTS in shared:
                counts = shared.pop(_COUNTS)
                pairs = counts.nonzero().tolist()
                fields["check"] = {"counts": [[a, b, int(counts[a, b])] for a, b in pairs]}
            return cls(classes, encoded, model, fingerprint, (Path(path),), shared, bands, **fields)


def check_as_in_version_2(support: Support) -> Encoded:
    """The tensor that held a classifier's self-check, and so was part of its checksum."""
    if not (support.check and "counts" in support.check):
        return {}
    counts = torch.zeros(len(support.classes), len(support.classes))
    for true, predicted, number in support.check["counts"]:
        counts[true, predicted] = number
    return {_COUNTS: counts}


def _about_examples(about: Mapping[str, Any]) -> dict[str, Any]:
    """What a saved support knows of its examples. Version 1 kept none of it."""
    convention = dict(about.get("convention", {}))
    values = {int(value): int(label) for value, label in convention.pop("values", {}).items()}
    return {
        "check": about.get("check"),
        **{
            key: {int(label): value for label, value in about.get(key, {}).items()}
            for key in ("necks", "small_objects", "drawn_as")
        },
        "convention": Convention(values, **convention),
        "stamps": frozenset(about.get("stamps", ())),
        "look": Look(*about["look"]) if about.get("look") else None,
    }
