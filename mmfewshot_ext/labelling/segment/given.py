"""The examples' own masks, which a support keeps as the results for those images."""

import io

import numpy as np
import torch

from mmfewshot_ext.io.annotations.image_annotation import Annotation
from mmfewshot_ext.structures import IGNORE, Encoded

_PREFIX = "given."


def pack_maps(**maps: np.ndarray) -> bytes:
    """Some maps of whole numbers as a small file, which ``np.load`` reads."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **maps)
    return buffer.getvalue()


def keep_given(annotation: Annotation, checksum: str) -> Encoded:
    """What a support keeps of the example with this checksum, if that is fully labelled."""
    if not annotation.is_full():
        return {}
    labels, objects = annotation.label_map(), annotation.object_map()
    maps = {"labels": np.where(labels == IGNORE, np.uint8(0), labels)}
    if objects is not None:
        maps["parts"] = objects
    return {_PREFIX + checksum: torch.tensor(np.frombuffer(pack_maps(**maps), np.uint8))}


def has_given(shared: Encoded) -> bool:
    """Whether a support's shared tensors hold any example's mask."""
    return any(key.startswith(_PREFIX) for key in shared)


def given_maps(shared: Encoded, checksum: str) -> tuple[np.ndarray, np.ndarray | None] | None:
    """The labels and the objects that the user gave for the image with this checksum, if any."""
    if _PREFIX + checksum not in shared:
        return None
    with np.load(io.BytesIO(shared[_PREFIX + checksum].cpu().numpy().tobytes())) as maps:
        return maps["labels"], maps.get("parts")
