"""What all few-shot segmentors share, including the one place where logits become a mask."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch import Tensor

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.base import Entry, FewShotModel, Progress
from mmfewshot_ext.models.layers.resize import restore
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.structures import Encoded, Episode


class Shot(NamedTuple):
    """What one example says of one class. ``example`` is its place among the examples.

    For a model that ``learns_rims``, ``rims`` may be a shot of the rims of the class's objects.
    """

    example: int
    shows_class: bool
    encoded: Encoded
    rims: Encoded | None = None


class Fit(NamedTuple):
    """The result of :meth:`FewShotSegmentor.fit`.

    Attributes:
        supports: Every class's support, by label.
        held_out: The place of each example in a fold, and what the other folds predict for it,
            at any size. A class that they do not show is left out.
        descriptors: A row of length 1 for each example, if the model describes images.
    """

    supports: dict[int, Encoded]
    held_out: Iterable[tuple[int, SegDataSample]]
    descriptors: Tensor | None = None


class FewShotSegmentor(FewShotModel):
    """Base class of segmentors. A subclass gives ``encode_shots``, ``merge_shots``,
    ``encode_query`` and ``compare``, and ``loss`` if it is trained.

    Each class has a support of its own. Its masks hold 1 on the class, 0 off it and 255 to
    ignore. :meth:`postprocess` decides between the classes.

    Args:
        threshold: A class whose confidence is lower is left out of the result.

    Attributes:
        align_corners: How this model's maps line up with its input.
        learns_rims: Its :meth:`fit` learns the shots' ``rims``. A prediction then has, by label,
            ``rims``, each pixel's chance of being one from 0 to 255; and ``view_area``, the
            number of its pixels that show as much as an example does.
    """

    align_corners = True
    learns_rims = False
    option_roles: ClassVar = {"threshold": Role.OUTPUT}

    def __init__(
        self,
        threshold: float = 0.0,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ):
        super().__init__(data_preprocessor, init_cfg)
        self.threshold = threshold

    @abstractmethod
    def encode_shots(self, images: Tensor, masks: Tensor) -> list[Encoded]:
        """Encode each of N x H x W masks with its image, or all with one shared image."""

    @abstractmethod
    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        """One class's support from its encoded shots, in any order."""

    def merge_classes(self, shots: Mapping[int, Sequence[Encoded]]) -> dict[int, Encoded]:
        """Every class's support, by label. Override this to fit all the classes together."""
        return {label: self.merge_shots(own) for label, own in shots.items()}

    def fit(
        self,
        shots: Mapping[int, Sequence[Shot]],
        folds: Sequence[Collection[int]],
        as_query: Callable[[int], Entry],
        progress: Progress,
    ) -> Fit:
        """Make the supports for ``segment``, and the predictions of its self-check.

        Args:
            shots: Each class's shots, by label.
            folds: Groups of examples, by their places. Each is predicted from all the others.
            as_query: Encodes the example at a place as a query.
            progress: Wraps the items of a long stage, given a description, as ``tqdm`` does.
        """

        def merge_without(fold: Collection[int]) -> dict[int, Encoded]:
            rest = {}
            for label, own in shots.items():
                others = [shot for shot in own if shot.example not in fold]
                if any(shot.shows_class for shot in others):
                    rest[label] = [shot.encoded for shot in others]
            return self.merge_classes(rest) if rest else {}

        def held_out() -> Iterator[tuple[int, SegDataSample]]:
            for fold in progress(folds, "Checking"):
                if supports := merge_without(fold):
                    yield from ((place, self.predict(supports, as_query(place))) for place in fold)

        return Fit(merge_without(()), held_out())

    def reading_at(self, size: int | str) -> "FewShotSegmentor":
        """A view of this model that reads images at another size, if it can choose one."""
        raise FewShotError("This model reads images at the size in its config: drop --size")

    @abstractmethod
    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """Match Q queries, each with its own support or all with one.

        Returns:
            ``logits``, Q x 2 x h x w (background, foreground); ``confidence``, Q values in
            0-1 that the class is there at all; and whatever else the method has to show.
        """

    def postprocess(
        self,
        outputs: Mapping[int, Encoded],
        loaded: dict[str, Any],
        threshold: float | None = None,
        details: bool = False,
    ) -> SegDataSample:
        """Turn one query's outputs into a label map of its original size.

        A pixel goes to the class with the largest positive margin. In a tie, the first wins.

        Args:
            outputs: By label, what :meth:`compare` gave for this query alone.
            loaded: What the test pipeline made of the query.
            threshold: In place of the model's own.
            details: Also keep ``seg_logits``, with the background's zeros and then each class's
                margin, and ``outputs``, by label.

        Returns:
            A sample with ``pred_sem_seg``, and ``confidences`` by label.
        """
        threshold = self.threshold if threshold is None else threshold
        confidences = {label: each["confidence"].item() for label, each in outputs.items()}
        device = next(iter(outputs.values()))["logits"].device
        labels = torch.zeros(loaded["ori_shape"], dtype=torch.uint8, device=device)
        best, margins = None, []
        for label, each in outputs.items():
            present = confidences[label] >= threshold
            if not (present or details):
                continue
            margin = self.margin(each["logits"][0], loaded)
            if details:
                margins.append(margin.clone())
            if present:
                labels.masked_fill_(margin > (0 if best is None else best), label)
                best = margin.clamp_(min=0) if best is None else best.clamp_(min=margin)
            del margin  # which may be large, before the next one is made
        sample = SegDataSample(metainfo={key: loaded[key] for key in ("ori_shape", "img_shape")})
        sample.pred_sem_seg = PixelData(data=labels[None])
        sample.confidences = confidences
        if details:
            sample.set_metainfo({"align_corners": self.align_corners})
            sample.seg_logits = PixelData(data=torch.stack([margins[0] * 0, *margins]))
            sample.outputs = {
                label: {key: value[0] for key, value in each.items()}
                for label, each in outputs.items()
            }
        return sample

    def margin(self, logits: Tensor, loaded: dict[str, Any]) -> Tensor:
        """2 x h x w logits as a map of the original image's size, positive on the class."""
        return restore(logits[1] - logits[0], loaded, self.align_corners)

    def predict(
        self,
        supports: Mapping[int, Encoded],
        query: Entry,
        threshold: float | None = None,
        details: bool = False,
    ) -> SegDataSample:
        """Compare one query with each class's support, and :meth:`postprocess` the outputs.

        Tests and inferencers both end here. Override this to read a query in several views.
        """
        outputs = {label: self.compare([each], query.encoded) for label, each in supports.items()}
        return self.postprocess(outputs, query.loaded, threshold, details)

    def shows_class(self, shot: Encoded) -> bool:
        """False for a shot whose object was too small to survive the encoding."""
        return True

    def describe_support(self, support: Encoded) -> str | None:
        """Anything that a user should know about a class's support, to follow its name."""
        return None

    def size_of(self, support: Encoded) -> int | None:
        """The side at which images are read for a support, if the support decides that."""
        return None

    def protocol(self) -> dict[str, Any]:
        return {"threshold": self.threshold}

    def encode_loaded(self, loaded: Sequence[dict[str, Any]], as_support: bool) -> list[Encoded]:
        # One image at a time: rounding then cannot depend on what else is being encoded.
        encoded = []
        for item in loaded:
            image = self.prepare([item["img"]])
            if as_support:
                mask = torch.tensor(item["gt_seg_map"], device=image.device)
                encoded += self.encode_shots(image, mask[None])
            else:
                encoded.append(self.encode_query(image))
        return encoded

    def predict_episode(
        self, episode: Episode, supports: Sequence[Entry], queries: Sequence[Entry]
    ) -> list[SegDataSample]:
        """The episode's class has the label 1."""
        merged = self.merge_classes({1: [entry.encoded for entry in supports]})
        return [self.predict(merged, query, details=True) for query in queries]

    def predict_images(self, support: Encoded, images: Tensor) -> list[SegDataSample]:
        """The support's class has the label 1."""
        loaded = dict.fromkeys(("ori_shape", "img_shape", "pad_shape"), tuple(images.shape[2:]))
        queries = (Entry(loaded, self.encode_query(image)) for image in images.split(1))
        return [self.predict({1: support}, query, details=True) for query in queries]
