"""The default segmentor: the shared steps, over the parts in this package."""

import copy
import hashlib
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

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
from mmfewshot_ext.structures import IGNORE, Encoded

from . import scale, views
from .class_model import fit_class
from .inversion import read_inverted
from .query_reader import QueryReader

LARGEST_SIZE = 16 * scale.SIZE

Shots = Mapping[int, Sequence[Encoded]]


class _FitByKey(NamedTuple):
    """The result of :meth:`FittedSegmentor._fit`.

    Attributes:
        supports: Every class's support, by label.
        held_out: By the ``key`` of an example's shots, what the other examples predict for it, at
            the size of the shots' ``mask``. A class that no other example shows is left out.
    """

    supports: dict[int, Encoded]
    held_out: dict[int, SegDataSample]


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
        shared["key"] = torch.tensor(_digest(image))
        return [{**shared, "mask": mask.byte()} for mask in masks]

    def shows_class(self, shot: Encoded) -> bool:
        return bool((shot["mask"] == 1).any())

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        return self.merge_classes({1: shots})[1]

    def merge_classes(self, shots: Shots) -> dict[int, Encoded]:
        return self._fit(shots).supports

    def reading_at(self, size: int | str) -> "FittedSegmentor":
        model = copy.copy(self)
        model.size = size
        return model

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
        groups = [{keys[place] for place in fold if place in keys} for fold in folds]
        encoded = {label: [shot.encoded for shot in own] for label, own in shots.items()}
        fit = self._fit(encoded, groups, progress)
        by_key = {keys[place]: shot["whole"][0, -1].mean((1, 2)) for place, shot in first.items()}
        held_out = [(place, fit.held_out[k]) for place, k in keys.items() if k in fit.held_out]
        descriptors = F.normalize(torch.stack([by_key[key] for key in sorted(by_key)]))
        return Fit(fit.supports, held_out, descriptors)

    def _fit(
        self,
        shots: Shots,
        folds: Sequence[Collection[int]] = (),
        progress: Progress = lambda items, _: items,
    ) -> _FitByKey:
        """Choose one zoom for all classes, read each example at it once, and fit each class.

        Args:
            shots: Each class's shots, by label.
            folds: Groups of examples, by their shots' ``key``. Each group is also predicted from
                the other examples. That takes no further passes of the backbone.
            progress: Wraps the items of each long stage, given a description, as ``tqdm`` does.
        """
        ordered = {label: _usable_in_order(own) for label, own in shots.items()}
        if not all(any(map(self.shows_class, own)) for own in ordered.values()):
            raise FewShotError("No support mask has a pixel of the class")
        by_example = defaultdict(list)
        for shot in itertools.chain(*ordered.values()):
            by_example[int(shot["key"])].append(shot)
        examples = {key: own[0] for key, own in by_example.items()}
        side = statistics.median(shot["side"].item() for shot in examples.values())
        masks = [[shot["mask"] for shot in own] for own in ordered.values()]
        zoom = zoom_for(self.size) or scale.choose_zoom(masks, side)
        details, inverted = {}, {}
        for key, shot in progress(list(examples.items()), "Reading detail"):
            details[key] = views.read_detail(
                self.backbone, shot["whole"], shot["image"], zoom
            ).half()
            inverted[key] = read_inverted(self.backbone, by_example[key], zoom)

        def fit_one(own: Sequence[Encoded]) -> Encoded:
            keys = [int(shot["key"]) for shot in own]
            further = [details[key] for key in keys], [inverted[key] for key in keys]
            with torch.autocast(own[0]["whole"].device.type, enabled=False):
                support = fit_class(self.matcher, self.backbone, own, *further, zoom)
            # The zoom is a length, so that an exported graph refuses a support of another zoom.
            peak = support["peak"]
            return support | {"zoom": peak.new_ones(zoom), "side": peak.new_tensor(side)}

        result = _FitByKey(_fit_each(fit_one, ordered, progress(list(ordered), "Fitting")), {})
        for group in progress(folds, "Checking"):
            rest = {k: [s for s in own if int(s["key"]) not in group] for k, own in ordered.items()}
            rest = {k: own for k, own in rest.items() if any(map(self.shows_class, own))}
            supports = _fit_each(fit_one, rest, rest)
            for key in examples.keys() & group if supports else ():
                shot = examples[key]
                reader = QueryReader(self, shot["image"], shot["whole"], details[key])
                result.held_out[key] = reader.segment(supports, reader.own_grid)
            del supports  # before the next fold's are made
        return result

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


def _fit_each(
    fit_one: Callable[[Sequence[Encoded]], Encoded], shots: Shots, labels: Iterable[int]
) -> dict[int, Encoded]:
    """Every class's support, in memory that is set aside for all of them at once.

    A support that stayed where it was made would keep the space around it from being used again,
    which takes several times its own size.
    """
    supports: dict[int, Encoded] = {}
    for label in labels:
        fitted = fit_one(shots[label])
        if not supports:
            supports = {
                k: {name: v.new_empty(v.shape) for name, v in fitted.items()} for k in shots
            }
        for name, value in fitted.items():
            supports[label][name].copy_(value)
    return supports


def _usable_in_order(shots: Sequence[Encoded]) -> list[Encoded]:
    """The shots that have any labelled pixel, in an order that depends only on their content."""
    usable = [shot for shot in shots if (shot["mask"] != IGNORE).any()]
    return sorted(usable, key=lambda shot: (int(shot["key"]), _digest(shot["mask"])))


def _digest(tensor: Tensor) -> int:
    return int(hashlib.sha256(tensor.cpu().numpy().tobytes()).hexdigest()[:15], 16)
