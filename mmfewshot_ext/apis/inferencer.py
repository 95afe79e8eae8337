"""What the inferencers share: building a model, and pairing it with a support."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from mmengine.config import Config
from typing_extensions import Self

from mmfewshot_ext.engine.checkpoints.carried_config import (
    checkpoint_with_config,
    open_carried_config,
)
from mmfewshot_ext.engine.config.catalog import load_config, shipped_configs, with_options
from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.images.decoding import describe
from mmfewshot_ext.io.inputs import warn
from mmfewshot_ext.labelling.job import Job, Run, run_through
from mmfewshot_ext.labelling.processes import ProcessTeam
from mmfewshot_ext.labelling.support import Support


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
        self._arguments = None if model or checkpoint else (weights, device, cfg_options)
        self._others: dict[Path, Self] = {}
        self._team: ProcessTeam | None = None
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
        team: ProcessTeam,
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

    def _support(self, examples: Any, **learned: Any) -> Support:
        """Check what the model made of the examples, and wrap it. See :class:`Support`."""
        for label, tensors in learned["encoded"].items():
            self._ready.check_finite(f"the class {examples.classes[label]}", *tensors.values())
        self._ready.check_finite("the examples", *learned["shared"].values())
        warn(examples.left_out.lines("the examples"))
        return Support(
            examples.classes,
            model=self.name,
            fingerprint=self.fingerprint,
            sources=tuple(path.absolute() for path in (*examples.sources, *self.sources)),
            bands=examples.bands,
            example_files=examples.example_files,
            mask_files=examples.mask_files,
            **learned,
        )

    def run(self, job: Job, support: Support) -> Run:
        """What ``stream`` does once it has checked its arguments, as the commands do earlier."""
        warn(job.queries.notes("the queries"))
        user = self._user_of(support)
        return job.run(user._ready, user._team, support)


def collect(run: Run, error_of: Callable, take: Callable, goes_on: object) -> dict[str, Any]:
    """Give a run's results to ``take``, and return its ``truth`` if it has one.

    The first error is raised: at once or, if the run ``goes_on`` to write its results, at the end.
    """
    errors = []

    def sort(result: Any) -> None:
        if error := error_of(result):
            errors.append(FewShotError(error))
            if not goes_on:
                raise errors[0]
        else:
            take(result)

    summary = run_through(run, sort)
    if errors:
        raise errors[0]
    return {"truth": summary["truth"]} if "truth" in summary else {}


def _build(
    state: dict[str, Any],
    cls: Any,
    model: Any,
    weights: Any,
    device: Any,
    options: Any,
    leads: bool,
) -> tuple[Any, str]:
    inferencer = cls(model, weights, device or state["device"], options)
    state["model"] = inferencer.model
    return inferencer if leads else None, inferencer.fingerprint


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device if it can be used. The default is the GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise FewShotError(f"Cannot use the device {name}: {str(error).splitlines()[0]}") from error
    return device
