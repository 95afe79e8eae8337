"""What the inferencers share: building a model, and feeding it queries."""

import copy
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import cv2
import numpy as np
import torch
from mmengine.config import Config

from mmfewshot_ext.engine.catalog import load_config, with_options
from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images import ImageLike, describe, read_image
from mmfewshot_ext.io.support import Support
from mmfewshot_ext.structures import Encoded

PREVIEW_SIDE = 1024

T = TypeVar("T")
R = TypeVar("R")


class Query(NamedTuple):
    """A query through the test pipeline, or the reason that it is not."""

    name: str
    loaded: dict[str, Any]
    preview: np.ndarray | None = None
    error: str | None = None


def in_background(function: Callable[[T], R], items: Iterable[T], ahead: int = 1) -> Iterator[R]:
    """``map`` on a second thread, at most ``ahead`` items in front of the consumer."""
    with ThreadPoolExecutor(1) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class FewShotInferencer:
    """Follows the calling conventions of mmengine's inferencers.

    Args:
        model: A shipped config's name, a config file or a config. The default needs no training.
        weights: A checkpoint or a work folder. For a model with nothing trained, a local copy
            of its backbone's weights. The default is the weights that ship with the config.
        device: The default is the GPU if there is one.
        cfg_options: Changes to the config, as for ``--cfg-options``.

    Attributes:
        sources: The files that the model came from.
    """

    default_model: ClassVar[str]
    model_type: ClassVar[type]
    task: ClassVar[str]

    def __init__(
        self,
        model: PathLike | Config | None = None,
        weights: PathLike | None = None,
        device: str | torch.device | None = None,
        cfg_options: Mapping[str, Any] | None = None,
    ):
        self.device = _device(device)
        if isinstance(model, Config):
            cfg = with_options(copy.deepcopy(model), cfg_options)
        else:
            cfg = load_config(model or self.default_model, cfg_options)
        self._ready = ReadyModel(cfg, weights, self.model_type, self.task)
        self._ready.move_to(self.device)
        self.name, self.sources = self._ready.name, self._ready.sources
        self.model, self.pipeline = self._ready.model, self._ready.pipeline
        if self.model.protocol().get("transductive"):
            raise FewShotError(
                f"{self.name} is transductive: a query's label would depend on the other "
                "queries. Add --cfg-options transductive=False"
            )

    @property
    def fingerprint(self) -> str:
        """Equal for models that encode a support alike, on any machine and device."""
        return self._ready.fingerprint

    def load_support(self, support: Support | PathLike) -> Support:
        """A support, or one that ``Support.save`` wrote, if this model encoded it."""
        name = describe(support, "The support")
        support = support if isinstance(support, Support) else Support.load(support)
        if not self._ready.has_fingerprint(support.fingerprint):
            other = support.model if support.model != self.name else "other weights or options"
            raise FewShotError(
                f"{name} was encoded by another model ({other}): encode it again with {self.name}"
            )
        return support

    def _support(
        self, classes: dict[int, Any], encoded: dict[int, Encoded], inputs: Iterable[object]
    ) -> Support:
        for label, tensors in encoded.items():
            self._check_finite(f"the class {classes[label]}", *tensors.values())
        files = [item.absolute() for item in (*inputs, *self.sources) if isinstance(item, Path)]
        return Support(classes, encoded, self.name, self.fingerprint, tuple(files))

    def _check_finite(self, subject: str, *tensors: torch.Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise FewShotError(f"{self.name} gives NaN for {subject}: check its weights")

    def _on_device(self, support: Support) -> dict[int, Encoded]:
        return {
            label: {key: value.to(self.device) for key, value in encoded.items()}
            for label, encoded in support.encoded.items()
        }

    def _encoded_queries(
        self, images: Sequence[ImageLike], batch_size: int, previews: bool = False
    ) -> Iterator[tuple[Query, Encoded]]:
        """Each query in order, with its encoding as a batch of one unless it has an error."""
        if batch_size < 1:
            raise FewShotError(f"The batch size must be a whole number from 1, not {batch_size}")

        def load(index: int) -> Query:
            name = describe(images[index], f"inputs[{index}]")
            try:
                image = read_image(images[index], name=name)
            except FewShotError as error:
                return Query(name, {}, error=str(error))
            return Query(name, self.pipeline({"img": image}), _preview(image) if previews else None)

        queries = in_background(load, range(len(images)), batch_size)
        while batch := list(itertools.islice(queries, batch_size)):
            pixels = [query.loaded["img"] for query in batch if not query.error]
            with torch.no_grad():
                encoded = self.model.encode_query(self.model.prepare(pixels)) if pixels else {}
            rows = zip(*(value.split(1) for value in encoded.values()), strict=True)
            for query in batch:
                yield query, {} if query.error else dict(zip(encoded, next(rows), strict=True))


def _device(name: str | torch.device | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise FewShotError(f"Cannot use the device {name}: {str(error).splitlines()[0]}") from error
    return device


def _preview(image: np.ndarray) -> np.ndarray:
    scale = PREVIEW_SIDE / max(image.shape[:2])
    if scale >= 1:
        return image
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)
