"""A config's list of transforms, as OpenMMLab's configs write it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import Pad
from mmengine.registry import DefaultScope

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import SCOPE, TRANSFORMS
from mmfewshot_ext.structures import IGNORE

from .randomness import keeping_random_state, random_state

# A reader loads the image and its labels, and a dataset packs them, so these steps are done.
DONE_ALREADY = ("LoadImageFromFile", "LoadAnnotations", "PackSegInputs", "PackInputs")
# OpenMMLab's transforms that draw no random numbers. Ours say so with `deterministic`.
DETERMINISTIC = ("Resize", "ResizeEdge", "ResizeShortestEdge", "CenterCrop", "Pad")
PROBE_SIZE = (1500, 2000)  # larger than any usual crop
NEAREST = cv2.INTER_NEAREST_EXACT
MEAN_COLOUR = (104, 116, 124)  # ImageNet's, in BGR


class Pipeline:
    """Transforms ``img`` (H x W x C BGR ``uint8``) and, if it is there, ``gt_seg_map``.

    The result also has the sizes of the original image (``ori_shape``), of the network's input
    (``pad_shape``) and of that input without its padding (``img_shape``).

    Args:
        steps: Configs of transforms: ours, mmcv's, mmseg's or mmpretrain's.
        toolbox: ``"mmseg"`` or ``"mmpretrain"``: whose transform is meant, if both have the name.
        testing: Refuse steps that are random, or after which a mask cannot be put back.
    """

    def __init__(self, steps: Sequence[Any], toolbox: str, testing: bool = False):
        with TRANSFORMS.preferring(toolbox), DefaultScope.overwrite_default_scope(SCOPE):
            self.steps: list[Callable[[dict], dict]] = [
                TRANSFORMS.build(step) if isinstance(step, Mapping) else step
                for step in steps
                if not (isinstance(step, Mapping) and _is_done_already(step))
            ]
        if any(type(step).__name__ == "Normalize" for step in self.steps):
            raise FewShotError(
                "The pipeline has Normalize, but the model normalises its input: move the "
                "mean and std to model.data_preprocessor"
            )
        if testing:
            self._try_on_a_grid(keeps_layout=toolbox == "mmseg")

    def _try_on_a_grid(self, keeps_layout: bool) -> None:
        """Refuse the first step that draws random numbers, or that moves the cells of a mask."""
        cells = np.arange(100, dtype=np.uint8).reshape(10, 10)
        probe: dict[str, np.ndarray] = {"img": np.zeros((*PROBE_SIZE, 3), np.uint8)}
        if keeps_layout and self.steps:
            probe["gt_seg_map"] = cv2.resize(cells, PROBE_SIZE[::-1], interpolation=NEAREST)
        for count, step in enumerate(self.steps, 1):
            with keeping_random_state():
                before = random_state()
                results = _transform(self.steps[:count], probe)
                is_unfit = random_state() != before
            if keeps_layout:
                height, width = results["img_shape"]
                unpadded = results["gt_seg_map"][:height, :width]
                is_unfit |= (cv2.resize(unpadded, (10, 10), interpolation=NEAREST) != cells).any()
            if is_unfit:
                name = type(step).__name__
                raise FewShotError(f"A test's pipeline may resize and pad images, but has {name}")

    def take_random_steps(self) -> list[Callable[[dict], dict]]:
        """Remove and return all the steps from the first that is not known to be deterministic."""
        for place, step in enumerate(self.steps):
            if not getattr(step, "deterministic", type(step).__name__ in DETERMINISTIC):
                self.steps, rest = self.steps[:place], self.steps[place:]
                return rest
        return []

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        return _transform(self.steps, results)


def _transform(steps: Sequence[Callable[[dict], dict]], results: dict[str, Any]) -> dict[str, Any]:
    original = results["img"].shape[:2]
    fields = ["gt_seg_map"] if "gt_seg_map" in results else []
    results = {"ori_shape": original, "seg_fields": fields, **results}
    unpadded = np.array(original, float)
    for step in steps:
        before = results["img_shape"] = results["img"].shape[:2]
        results = step(results)
        # The size to which the step has brought its input, without any padding of its own
        after = results["img"].shape[:2] if results["img_shape"] is before else results["img_shape"]
        if not isinstance(step, Pad):  # which counts its padding as part of the image
            unpadded *= np.divide(after[:2], before)
    results["img"] = np.atleast_3d(results["img"])
    height, width = np.maximum(unpadded.round(), 1).astype(int).tolist()
    results.update(ori_shape=original, img_shape=(height, width))
    results["pad_shape"] = results["img"].shape[:2]
    return results


def _is_done_already(step: Mapping[str, Any]) -> bool:
    name = str(getattr(step.get("type"), "__name__", step.get("type"))).rpartition(".")[2]
    if name not in DONE_ALREADY:
        return False
    for key, value in step.items():
        if value and key not in ("type", "_scope_", "meta_keys"):
            raise FewShotError(f"The reader loads images, so {name}'s {key} would have no effect")
    return True


def checked_views(num_views: int | None, split: str) -> int | None:
    """A dataset's ``num_views``, if it can take effect."""
    if num_views is not None and split != "train":
        raise FewShotError("num_views has no effect in a test, whose pipeline is not random")
    if num_views is not None and num_views < 1:
        raise FewShotError(f"num_views must be None or a whole number from 1, not {num_views}")
    return num_views


def pad_to_largest(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stack images or masks, padded at the right and bottom with the mean colour or with 255."""
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    shape = [max(sides) for sides in zip(*(array.shape for array in arrays), strict=True)]
    batch = np.empty((len(arrays), *shape), arrays[0].dtype)
    batch[:] = IGNORE if len(shape) == 2 else MEAN_COLOUR[: shape[2]]
    for padded, array in zip(batch, arrays, strict=True):
        padded[: array.shape[0], : array.shape[1]] = array
    return batch
