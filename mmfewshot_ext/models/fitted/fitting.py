"""Fitting every class to the examples, or to all but some of them, on features read once."""

import functools
import hashlib
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.base import Progress
from mmfewshot_ext.structures import IGNORE, Encoded

from . import inversion, scale, views
from .class_model import fit_class
from .patch_regression import Moments, fit_regressions, moments_of, regress

Shots = Mapping[int, Sequence[Encoded]]


def silently(items: Sequence[Any], description: str) -> Iterable[Any]:
    return items


class Fitter:
    """Chooses one zoom for all classes, and reads each example at it.

    Examples are known by their shots' ``key``.

    Args:
        model: The :class:`FittedSegmentor`.
        shots: Each class's shots, by label.
        zoom: In place of the one that the masks call for.
        progress: Wraps the examples while they are read.

    Attributes:
        examples: A shot of each example.
        details: Each example's features from :func:`views.read_detail`.
    """

    def __init__(self, model: Any, shots: Shots, zoom: int | None, progress: Progress = silently):
        self.model = model
        self.shots = {label: _usable_in_order(own) for label, own in shots.items()}
        if not all(any(map(model.shows_class, own)) for own in self.shots.values()):
            raise FewShotError("No support mask has a pixel of the class")
        by_example = defaultdict(list)
        for label, own in self.shots.items():
            for shot in own if label > 0 else ():  # a negative label is for the rims of a class
                by_example[int(shot["key"])].append(shot)
        self.examples = {key: own[0] for key, own in by_example.items()}
        self.side = statistics.median(shot["side"].item() for shot in self.examples.values())
        masks = [[shot["mask"] for shot in own] for label, own in self.shots.items() if label > 0]
        self.zoom = zoom or scale.choose_zoom(masks, self.side)
        self.details, self.inverted = {}, {}
        for key, shot in progress(list(self.examples.items()), "Reading detail"):
            detail = views.read_detail(model.backbone, shot["whole"], shot["image"], self.zoom)
            self.details[key] = detail.half()
            self.inverted[key] = inversion.read_inverted(model.backbone, by_example[key], self.zoom)
        self.positions = model.backbone.position_basis(model.matcher.position_rank)
        # Few sums are kept, since they are large. Most often there is one group, and its rims.
        self._all_moments: dict[tuple[int, ...], Moments] = {}

    def fit(
        self, left_out: Collection[int] = (), progress: Progress = silently
    ) -> dict[int, Encoded]:
        """The support of each class that an example shows, other than those ``left_out``."""
        rest = {
            label: [shot for shot in own if int(shot["key"]) not in left_out]
            for label, own in self.shots.items()
        }
        rest = {label: own for label, own in rest.items() if any(map(self.model.shows_class, own))}
        supports: dict[int, Encoded] = {}
        with torch.autocast(self.positions.device.type, enabled=False):
            regressions = dict(self._regressions(rest, left_out))
            scores = self._scores(regressions, self.examples.keys() - set(left_out))
            for label in progress(list(rest), "Fitting"):
                own = [scores[int(shot["key"])][label] for shot in rest[label]]
                support = fit_class(self.model, rest[label], regressions[label], own, self.zoom)
                # The zoom is a length, so that an exported graph refuses a support of another.
                support["zoom"] = self.positions.new_ones(self.zoom)
                support["side"] = self.positions.new_tensor(self.side)
                supports = supports or _set_aside(support, rest)
                for name, value in support.items():
                    supports[label][name].copy_(value)
        return supports

    @functools.cached_property
    def _groups(self) -> list[tuple[int, ...]]:
        """The classes, gathered by which pixels of which examples are labelled for them."""
        groups = defaultdict(list)
        for label, own in self.shots.items():
            labelled = tuple((int(shot["key"]), digest(shot["mask"] == IGNORE)) for shot in own)
            groups[labelled].append(label)
        return list(map(tuple, groups.values()))

    def _regressions(self, rest: Shots, left_out: Collection[int]) -> Iterator[tuple[int, Encoded]]:
        for group in self._groups:
            wanted = [label for label in group if label in rest]
            if not wanted:
                continue
            if group not in self._all_moments:
                latest = list(self._all_moments.items())[-1:]
                self._all_moments = dict([*latest, (group, self._moments(group, self.examples))])
            moments = self._all_moments[group]
            if len(rest[wanted[0]]) < len(self.shots[wanted[0]]):
                moments = moments.plus(self._moments(group, left_out), -1)
            fitted = fit_regressions(moments, len(rest[wanted[0]]), self.positions)
            yield from (pair for pair in zip(group, fitted, strict=True) if pair[0] in rest)

    def _moments(self, group: Sequence[int], keys: Collection[int]) -> Moments:
        """The sums over these examples and their inverted views, for a group of classes."""

        def of_example(shots: Sequence[Encoded]) -> Moments:
            key, masks = int(shots[0]["key"]), [shot["mask"] for shot in shots]
            view = self.inverted[key]
            inverted = moments_of(view.features(), [view.mask(mask) for mask in masks])
            return moments_of(self._features(key), masks).plus(inverted, inversion.WEIGHT)

        by_example = zip(*(self.shots[label] for label in group), strict=True)
        chosen = (shots for shots in by_example if int(shots[0]["key"]) in keys)
        return functools.reduce(Moments.plus, map(of_example, chosen))

    def _scores(
        self, regressions: Mapping[int, Encoded], keys: Iterable[int]
    ) -> dict[int, dict[int, Tensor]]:
        """What each class's regression makes of each example, by key and then by label."""
        scores = {}
        for key in keys:
            features = self._features(key)
            scores[key] = {label: regress(each, features) for label, each in regressions.items()}
        return scores

    def _features(self, key: int) -> Tensor:
        return views.patch_features(self.examples[key]["whole"], self.details[key])


def digest(tensor: Tensor) -> int:
    """A whole number that stands for a tensor's content."""
    return int(hashlib.sha256(tensor.cpu().numpy().tobytes()).hexdigest()[:15], 16)


def _usable_in_order(shots: Sequence[Encoded]) -> list[Encoded]:
    """The shots that have any labelled pixel, in an order that depends only on their content."""
    usable = [shot for shot in shots if (shot["mask"] != IGNORE).any()]
    return sorted(usable, key=lambda shot: (int(shot["key"]), digest(shot["mask"])))


def _set_aside(support: Encoded, labels: Iterable[int]) -> dict[int, Encoded]:
    """Memory for the supports of all classes at once, each shaped like this one.

    A support that stayed where it was made would keep the space around it from being used again,
    which takes several times its own size.
    """
    return {
        label: {name: value.new_empty(value.shape) for name, value in support.items()}
        for label in labels
    }
