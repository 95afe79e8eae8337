"""Checkpoint files: tensors and plain data, written whole or not at all."""

import dataclasses
import pickle
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike, atomic_write, read_lines
from mmfewshot_ext.structures import UNVERIFIED, Provenance

from .old_torch_files import MAGIC, read_old_file

VERSION = 3
POINTER = "last_checkpoint"


@dataclasses.dataclass
class Checkpoint:
    """``contents`` has ``state_dict`` and ``meta``, and from training the optimiser's state."""

    path: Path
    contents: dict[str, Any]
    provenance: Provenance

    @property
    def state_dict(self) -> dict[str, torch.Tensor]:
        return self.contents["state_dict"]


def latest_checkpoint(work_dir: PathLike) -> Path | None:
    pointer = Path(work_dir, POINTER)
    if not pointer.is_file():
        return None
    path = Path(*read_lines(pointer)[:1])
    beside = Path(work_dir, path.name)  # the folder may have been moved or copied
    return beside if beside.is_file() else path


def read_tensors(path: PathLike) -> dict[str, Any]:
    """Any ``torch.save`` file of plain data. Nothing in it is executed."""
    if not Path(path).is_file():
        raise FewShotError(f"The checkpoint {path} does not exist")
    try:
        with Path(path).open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the pickle protocol of foreign files
            if file.read(len(MAGIC)) == MAGIC:
                contents = read_old_file(file)
            else:
                contents = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise FewShotError(f"{path} is not a checkpoint of only tensors and plain data") from error
    except Exception as error:  # a damaged file can fail in any layer of the reader
        raise FewShotError(f"{path} is truncated, or is not a checkpoint") from error
    if not isinstance(contents, dict):
        raise FewShotError(f"{path} is not a checkpoint")
    return contents


def read_checkpoint(path: PathLike) -> Checkpoint:
    """One of our checkpoints, or the last one of a work folder."""
    if Path(path).is_dir():
        path = latest_checkpoint(path) or Path(path, POINTER)
    return as_checkpoint(Path(path), read_tensors(path))


def has_provenance(contents: Mapping[str, Any]) -> bool:
    """Whether this package wrote the contents of a file."""
    meta = contents.get("meta")
    return isinstance(meta, dict) and "provenance" in meta and "state_dict" in contents


def as_checkpoint(path: Path, contents: dict[str, Any]) -> Checkpoint:
    """What was read from ``path``, brought to the current version of the format."""
    if not has_provenance(contents):
        raise FewShotError(
            f"{path} does not record its dataset, fold and classes. If it holds a paper's "
            "released weights, run `mmfewshot-ext convert` on it"
        )
    meta = contents["meta"]
    if meta["format_version"] > VERSION:
        raise FewShotError(f"{path} was written by a newer mmfewshot_ext: upgrade to read it")
    if meta["format_version"] == 1:  # it knew no epochs, so its schedule is worked out anew
        contents["message_hub"] = {"runtime_info": contents.get("runtime_info", {})}
        contents["schedule"] = None
    provenance = Provenance(**meta["provenance"])
    provenance.details.setdefault("trained_data", UNVERIFIED)
    if meta["format_version"] < 3 and path.name.startswith("best_"):  # which only its name tells
        provenance.details.update(chosen_by="save_best", chosen_on_test_classes=UNVERIFIED)
    return Checkpoint(path, contents, provenance)


def add_provenance(contents: dict[str, Any], provenance: Provenance) -> None:
    """Make the contents of a file one of our checkpoints."""
    record = dict(format_version=VERSION, provenance=dataclasses.asdict(provenance))
    contents["meta"] = {**contents.get("meta", {}), **record}


def write_checkpoint(
    path: PathLike, contents: Mapping[str, Any], provenance: Provenance | None = None
) -> None:
    """Write ``contents`` as plain data, with ``provenance`` unless they have theirs already."""
    contents = dict(contents)
    if provenance:
        add_provenance(contents, provenance)
    try:
        with atomic_write(path) as file:
            torch.save(plain(contents), file)
    except (OSError, RuntimeError) as error:  # torch wraps a failed write in the second
        cause = error if isinstance(error, OSError) else error.__context__ or error
        raise FewShotError(f"Cannot write the checkpoint {path}: {cause}") from error


def plain(value: Any) -> Any:
    """Strip the subclasses and NumPy types that ``weights_only`` loading would refuse."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping) and not isinstance(value, Counter):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(plain(item) for item in value)
    return value
