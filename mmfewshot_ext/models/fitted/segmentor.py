"""The default segmentor: the shared steps, over the parts in this package."""

import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from mmseg.structures import SegDataSample
from torch import Tensor

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.base import Entry, Progress
from mmfewshot_ext.models.layers.patch_matcher import PatchMatcher
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor, Fit, Shot
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from . import scale, views
from .fitting import Fitter, Shots, digest
from .query_reader import QueryReader
from .rims import with_rims_inside

LARGEST_SIZE = 16 * scale.SIZE


def zoom_for(size: int | str) -> int | None:
    """The zoom that reads images at ``size`` or just above it. It is ``None`` for ``"auto"``."""
    if size == "auto":
        return None
    if not isinstance(size, int) or not 1 <= size <= LARGEST_SIZE:
        raise FewShotError(
            f"The size must be auto or a whole number from 1 to {LARGEST_SIZE}, not {size}"
        )
    return math.ceil(size / scale.SIZE)


@MODELS.register_module()
class FittedSegmentor(FewShotSegmentor):
    """Fits a small classifier of pixels to the examples, on the features of a frozen DINOv2.

    It takes images at their own size, so its pipeline is empty. docs/default-segmentor.md
    explains the method.

    Args:
        backbone: Config of a :class:`TimmViT` with patches of 14 pixels.
        size: The side at which images are read, which is rounded up to a multiple of 448. With
            ``"auto"`` it is chosen from the examples' masks. The support remembers it.
        threshold: A class whose confidence is lower is left out of the result.
    """

    needs_checkpoint = False
    align_corners = False
    learns_rims = True
    option_roles: ClassVar = {"size": Role.TRAINING}

    def __init__(
        self,
        backbone: dict,
        size: int | str = "auto",
        threshold: float = 0.5,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ):
        super().__init__(threshold, data_preprocessor, init_cfg)
        zoom_for(size)
        self.backbone = MODELS.build(backbone)
        self.matcher = PatchMatcher()
        self.size = size

    def prepare(self, images: Sequence[np.ndarray]) -> Tensor:
        """Normalise in bands of rows and keep half precision, since an image may be huge."""
        height, width = images[0].shape[:2]
        device = self.data_preprocessor.mean.device
        batch = torch.empty(len(images), height, width, 3, dtype=torch.half, device=device)
        for top in range(0, height, scale.SIZE):
            band = super().prepare([image[top : top + scale.SIZE] for image in images])
            batch[:, top : top + scale.SIZE] = band.movedim(1, 3)
        return batch.movedim(3, 1)

    def encode_shots(self, images: Tensor, masks: Tensor) -> list[Encoded]:
        """The view of the whole example, and its pixels, since the zoom is not known yet."""
        if len(images) > 1:
            pairs = zip(images.split(1), masks.split(1), strict=True)
            return [shot for pair in pairs for shot in self.encode_shots(*pair)]
        grid, side = scale.patch_grid(images.shape), scale.side_of(images.shape)
        if math.prod(grid) > scale.LONGEST_STRIP * scale.VIEW**2:  # an example is read in one pass
            raise FewShotError(
                f"An example of {images.shape[3]}x{images.shape[2]} pixels is too long: cut it "
                f"into pieces that are at most {2 * scale.LONGEST_STRIP - 1} times as long as wide"
            )
        zoom = zoom_for(self.size) or scale.LARGEST_AUTOMATIC_ZOOM
        if side > zoom * scale.SIZE:
            images = scale.rescale(images, grid, zoom)
            masks = F.interpolate(masks[None].byte(), images.shape[2:], mode="nearest-exact")[0]
        image = images.half()
        whole = views.read_whole(self.backbone, image, grid)
        shared = {"image": image, "whole": whole, "side": whole.new_tensor(side)}
        shared["key"] = torch.tensor(digest(image))
        return [{**shared, "mask": mask.byte()} for mask in masks]

    def shows_class(self, shot: Encoded) -> bool:
        return bool((shot["mask"] == 1).any())

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        return self.merge_classes({1: shots})[1]

    def merge_classes(self, shots: Shots) -> dict[int, Encoded]:
        return Fitter(self, shots, zoom_for(self.size)).fit()

    def reading_at(self, size: int | str) -> "FittedSegmentor":
        model = copy.copy(self)
        model.size = size
        return model

    def size_of(self, support: Encoded) -> int:
        return scale.SIZE * len(support["zoom"])

    def fix_input_size(self) -> int:
        self.size = scale.SIZE * (zoom_for(self.size) or 1)
        return self.size

    def fit(
        self,
        shots: Mapping[int, Sequence[Shot]],
        folds: Sequence[Collection[int]],
        as_query: Callable[[int], Entry],
        progress: Progress,
    ) -> Fit:
        """The held-out examples are predicted from the features that the fit has read."""
        first = {shot.example: shot.encoded for own in shots.values() for shot in own}
        keys = {place: int(shot["key"]) for place, shot in first.items()}
        encoded = {label: [shot.encoded for shot in own] for label, own in shots.items()}
        for label, own in shots.items():
            if rims := [shot.rims for shot in own if shot.rims and self.shows_class(shot.rims)]:
                encoded[-label] = rims
        fitter = Fitter(self, encoded, zoom_for(self.size), progress)
        supports = with_rims_inside(fitter.fit(progress=progress))
        predicted: dict[int, SegDataSample] = {}
        for fold in progress(folds, "Checking"):
            left_out = {keys[place] for place in fold if place in keys}
            predicted |= self._predict_left_out(fitter, left_out)
        held_out = [(place, predicted[key]) for place, key in keys.items() if key in predicted]
        by_key = {keys[place]: shot["whole"][0, -1].mean((1, 2)) for place, shot in first.items()}
        descriptors = F.normalize(torch.stack([by_key[key] for key in sorted(by_key)]))
        return Fit(supports, held_out, descriptors)

    def _predict_left_out(self, fitter: Fitter, keys: set[int]) -> dict[int, SegDataSample]:
        """What the other examples predict for these, by key, at the size of their shots."""
        supports, predicted = with_rims_inside(fitter.fit(left_out=keys)), {}
        if not supports:
            return {}
        for key in keys & fitter.examples.keys():
            shot = fitter.examples[key]
            reader = QueryReader(self, shot["image"], shot["whole"], fitter.details[key])
            predicted[key] = reader.segment(supports, reader.own_grid)
        return predicted

    def encode_query(self, images: Tensor) -> Encoded:
        """The ``image`` itself, and the view of the ``whole`` unless it is a long strip."""
        image = images.half()
        return {"image": image, "whole": QueryReader.first_view(self.backbone, image)}

    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """``logits`` at the size that images are read at, ``confidence`` and ``familiarity``.

        A query is taken to show as much of the scene as an example does. :meth:`predict` also
        recognises a query that shows more or less, and reads large ones in bounded memory.
        """
        if len(supports) == 1:
            return QueryReader(self, query["image"], query["whole"]).outputs(supports[0])
        rows = zip(supports, query["image"].split(1), query["whole"].split(1), strict=True)
        each = [QueryReader(self, image, whole).outputs(one) for one, image, whole in rows]
        size = max(outputs["logits"].shape[2:] for outputs in each)
        for outputs in each:
            outputs["logits"] = F.interpolate(outputs["logits"], size, mode="bilinear")
        return {key: torch.cat([outputs[key] for outputs in each]) for key in each[0]}

    def predict(
        self,
        supports: Mapping[int, Encoded],
        query: Entry,
        threshold: float | None = None,
        details: bool = False,
    ) -> SegDataSample:
        """Segment one query, window by window.

        The sample also has three aids for choosing which image to label next: its ``familiarity``
        to the examples and its ``uncertainty``, both from 0 to 1, and a ``descriptor`` of length
        1, which is alike for images that look alike.
        """
        if tuple(query.loaded["ori_shape"]) != query.encoded["image"].shape[2:]:
            raise FewShotError(
                f"{type(self).__name__} resizes images by itself: give it an empty test pipeline, "
                "and set model.size"
            )
        if len({len(support["zoom"]) for support in supports.values()}) > 1:
            raise FewShotError("These classes were fitted at different sizes: fit them together")
        reader = QueryReader(self, query.encoded["image"], query.encoded["whole"])
        return reader.segment(supports, reader.choose_grid(supports), threshold, details)

    def protocol(self) -> dict[str, Any]:
        return {**super().protocol(), "size": self.size}
