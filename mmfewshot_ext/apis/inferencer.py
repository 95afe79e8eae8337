"""What the inferencers share: building a model, and feeding it queries."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import cv2
import numpy as np
import torch
from mmengine.config import Config
from mmengine.utils import apply_to
from typing_extensions import Self

from mmfewshot_ext import __version__
from mmfewshot_ext.engine.checkpoints.carried_config import (
    checkpoint_with_config,
    open_carried_config,
)
from mmfewshot_ext.engine.config.catalog import load_config, shipped_configs, with_options
from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.checksums import digest
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.images.decoding import describe
from mmfewshot_ext.io.inputs import Images
from mmfewshot_ext.labelling.background import read_ahead
from mmfewshot_ext.labelling.processes import Team
from mmfewshot_ext.labelling.queries import Queries, Query
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.structures import Encoded

PREVIEW_SIDE = 1024

Finish = Callable[[Any, Entry], Any]
"""Takes the model and an encoded query to a result. Another process may be asked to run it."""


class Prepared(NamedTuple):
    """A query on its way to a result.

    Attributes:
        query: What it is, without its image.
        entry: The test pipeline's output and its encoding, as a batch of one, or what ``finish``
            made of those. It is ``None`` for a query that has an error, or its result already.
        preview: The image shrunk for an overlay, if that was asked for.
    """

    query: Query
    entry: Any = None
    preview: np.ndarray | None = None


def shipped_model(support: Support) -> Path | None:
    """The shipped config that encoded a support. A support file can never name any other."""
    return shipped_configs().get(support.model)


class FewShotInferencer:
    """Follows the calling conventions of mmengine's inferencers.

    Args:
        model: A shipped config's name, a config file or a config. The default is the config that
            the checkpoint in ``weights`` carries. Without one, it is a model that needs no
            training, which gives way to the shipped model that a saved support was encoded by.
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
        self.device = choose_device(device)
        name, checkpoint = None, None if model else checkpoint_with_config(weights)
        if checkpoint:
            cfg, name = open_carried_config(checkpoint, cfg_options)
        elif isinstance(model, Config):
            cfg = with_options(copy.deepcopy(model), cfg_options)
        else:
            cfg = load_config(model or self.default_model, cfg_options)
        self._config_digest = digest({}, cfg.to_dict())
        self._arguments = None if model or checkpoint else (weights, device, cfg_options)
        self._others: dict[Path, Self] = {}
        self._team: Team | None = None
        self._ready = ReadyModel(cfg, weights, self.model_type, self.task, name)
        self._ready.move_to(self.device)
        self.name, self.sources = self._ready.name, self._ready.sources
        self.model, self.pipeline = self._ready.model, self._ready.pipeline
        if not self.model.cacheable:
            raise FewShotError(
                f"{self.name} is transductive: a query's label would depend on the other "
                "queries. Add --cfg-options transductive=False"
            )

    @classmethod
    def for_team(
        cls,
        team: Team,
        model: PathLike | None = None,
        weights: PathLike | None = None,
        device: str | None = None,
        cfg_options: Mapping[str, Any] | None = None,
    ) -> Self:
        """An inferencer in each process of a team. The first one's shares its queries with them."""
        arguments = cls, model, weights, device, cfg_options
        answers = team.ask(_build, [(*arguments, rank == 0) for rank in range(team.size)])
        if len({fingerprint for _, fingerprint in answers}) > 1:
            raise FewShotError("The processes have different weights: check their files")
        inferencer = answers[0][0]
        inferencer._team = team
        return inferencer

    @property
    def fingerprint(self) -> str:
        """Equal for models that encode a support alike, on any machine and device."""
        return self._ready.fingerprint

    def load_support(self, support: Support | PathLike) -> Support:
        """A support, or one that ``Support.save`` wrote, if this inferencer can use it."""
        name = describe(support, "The support")
        support = support if isinstance(support, Support) else Support.load(support)
        user = self._user_of(support)
        if not user._ready.has_fingerprint(support.fingerprint):
            other = support.model if support.model != user.name else "other weights or options"
            raise FewShotError(
                f"{name} was encoded by another model ({other}): encode it again with {user.name}"
            )
        return support

    def _user_of(self, support: Support) -> Self:
        """This inferencer or, if no model was asked for, one with the support's shipped model."""
        if self._arguments is None or support.model == self.name:
            return self
        config = shipped_model(support)
        if config is None or self._ready.has_fingerprint(support.fingerprint):
            return self
        if config not in self._others:
            self._others[config] = type(self)(config, *self._arguments)
        return self._others[config]

    def _support(
        self,
        classes: dict[int, Any],
        encoded: dict[int, Encoded],
        inputs: Iterable[object],
        **fields: Any,
    ) -> Support:
        """Check what the model made of the examples, and wrap it. See :class:`Support`."""
        for label, tensors in encoded.items():
            self._check_finite(f"the class {classes[label]}", *tensors.values())
        self._check_finite("the examples", *fields.get("shared", {}).values())
        files = [item.absolute() for item in (*inputs, *self.sources) if isinstance(item, Path)]
        return Support(classes, encoded, self.name, self.fingerprint, tuple(files), **fields)

    def _check_finite(self, subject: str, *tensors: torch.Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise FewShotError(f"{self.name} gives NaN for {subject}: check its weights")

    def _on_device(self, tensors: Encoded) -> Encoded:
        return {key: value.to(self.device) for key, value in tensors.items()}

    def _queries(
        self, inputs: Images | Queries, support: Support, bands: Bands, batch_size: int
    ) -> Queries:
        """Check what both tasks' ``stream`` takes, and find the files."""
        if batch_size < 1:
            raise FewShotError(f"The batch size must be a whole number from 1, not {batch_size}")
        queries = inputs if isinstance(inputs, Queries) else Queries(inputs, bands)
        queries.bands = queries.bands or support.bands
        queries.left_out.warn("the queries")
        return queries

    def _settings(self, support: Support, queries: Queries, **options: Any) -> str:
        """A text that differs whenever a query could get another result."""
        model = __version__, self.fingerprint, self._config_digest
        return digest({}, [model, support.checksum(), queries.bands, options])

    def _prepared(
        self,
        queries: Queries,
        batch_size: int,
        is_done: Callable[[Query], object] | None = None,
        previews: bool = False,
        finish: Finish | None = None,
    ) -> Iterator[Prepared]:
        """Each query in order. Files are read on a second thread, one batch ahead of the model."""

        def load(query: Query) -> Prepared:
            image, query = query.image, query._replace(image=None)
            if image is None:
                return Prepared(query)
            preview = _preview(image) if previews else None
            if is_done and is_done(query):
                return Prepared(query, None, preview)
            return Prepared(query, Entry(self.pipeline({"img": image}), {}), preview)

        team, size = self._team, self._team.size if self._team else 1
        if team:
            team.ask(_keep_finish, [(finish,)] * size)
        with contextlib.closing(read_ahead(map(load, queries), size * batch_size)) as loaded:
            while group := list(itertools.islice(loaded, size * batch_size)):
                starts = range(0, size * batch_size, batch_size)
                batches = [[item.entry for item in group[i : i + batch_size]] for i in starts]
                if team:
                    batches = team.ask(_run_batch, [(batch,) for batch in batches])
                    if not finish:
                        batches = apply_to(batches, torch.is_tensor, lambda x: x.to(self.device))
                else:
                    batches = [self._run(batches[0], finish)]
                entries = (entry for batch in batches for entry in batch)
                group = [item._replace(entry=e) for item, e in zip(group, entries, strict=True)]
                del batches
                while group:  # hold no image for longer than its turn
                    yield group.pop(0)

    @torch.no_grad()
    def _run(self, batch: list[Entry | None], finish: Finish | None) -> list[Any]:
        """Encode a batch, in one pass for each size of image, and finish each of its queries."""
        by_size: dict[tuple, list[Entry]] = {}
        for entry in filter(None, batch):
            by_size.setdefault(entry.loaded["img"].shape, []).append(entry)
        for entries in by_size.values():
            images = self.model.prepare([entry.loaded["img"] for entry in entries])
            for key, rows in self.model.encode_query(images).items():
                for entry, row in zip(entries, rows.split(1), strict=True):
                    entry.encoded[key] = row
        return [entry and finish(self.model, entry) for entry in batch] if finish else batch


def _build(
    state: dict[str, Any],
    cls: Any,
    model: Any,
    weights: Any,
    device: Any,
    options: Any,
    leads: bool,
) -> tuple[Any, str]:
    inferencer = state["inferencer"] = cls(model, weights, device or state["device"], options)
    return inferencer if leads else None, inferencer.fingerprint


def _keep_finish(state: dict[str, Any], finish: Finish | None) -> None:
    state["finish"] = finish


def _run_batch(state: dict[str, Any], batch: list[Entry | None]) -> list[Any]:
    """The answer travels to another process, so its tensors must leave this one's GPU."""
    answers = state["inferencer"]._run(batch, state["finish"])
    return apply_to(answers, torch.is_tensor, torch.Tensor.cpu)


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device if it can be used. The default is the GPU if there is one."""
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
