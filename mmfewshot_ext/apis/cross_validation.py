"""Training and testing several configs on every fold, through the ordinary tools."""

import hashlib
import itertools
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.hooks import EarlyStoppingHook

from mmfewshot_ext.engine.checkpoints.checkpoint import latest_checkpoint, read_checkpoint
from mmfewshot_ext.engine.checkpoints.stage_1 import FROZEN, load_stage_1, shared_parts
from mmfewshot_ext.engine.config.catalog import (
    MIM,
    load_config,
    reading_each_config_once,
    run_name,
    shipped_weights,
)
from mmfewshot_ext.engine.config.checked_config import checked_config
from mmfewshot_ext.engine.config.key_checks import RUNNER_KEYS, STAGES
from mmfewshot_ext.engine.config.settings import build_reader, is_kind, is_stage_1
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.checksums import digest
from mmfewshot_ext.io.files import PathLike, reading
from mmfewshot_ext.models.options import Role, options_with
from mmfewshot_ext.registry import DATASETS, HOOKS

from .jobs import Job, run_jobs
from .own_source import named_modules, own_source_digest
from .tables import EPISODES, RECORDS, RESULTS, Cell

DONE = "done"
# Parts of a config that a training run has, but that do not decide its weights as they stand.
NOT_TRAINING = ("test_", "val_", "reader", "train_reader", "base_config", "work_dir", "load_from")


@dataclass
class CrossValidation:
    """Each run has a folder named by a digest of its config, its data's content and the user's own
    code. So after a change to any of them it is trained anew, and configs that differ only in their
    test share their training.

    Attributes:
        work_dir: Holds those folders.
        options: ``--cfg-options`` for every config. Stage 1 gets those about the data and
            about the parts that it trains.
        base_options: ``--cfg-options`` for stage 1 alone.
        train_shots: Train with so many shots for all tests, instead of once for each.
        gpus: Processes for each run.
        slurm_partition: Submit the runs to this partition.
        amp: Train with mixed precision.
        seeds: Train each model this many times, both stages, from the config's seed upwards.
        jobs: How many trainings or tests may run at once.
    """

    work_dir: Path
    options: Mapping[str, Any] = field(default_factory=dict)
    base_options: Mapping[str, Any] = field(default_factory=dict)
    train_shots: int | None = None
    gpus: int = 1
    slurm_partition: str | None = None
    amp: bool = False
    seeds: int = 1
    jobs: int = 1
    _planned: dict[Path, Job] = field(default_factory=dict, init=False)
    _sources: dict[frozenset[str], str] = field(default_factory=dict, init=False)
    _contents: dict[str, str] = field(default_factory=dict, init=False)

    def run(
        self, configs: Sequence[str], folds: Sequence[int] | None, shots: Sequence[int]
    ) -> list[Cell]:
        """Finish every run that is missing, and return the tests. ``folds=None`` is all folds."""
        for flag, count in {"--seeds": self.seeds, "--jobs": self.jobs}.items():
            if count < 1:
                raise FewShotError(f"{flag} must be a whole number from 1, not {count}")
        if self.jobs > 1 and self.gpus > 1 and os.environ.get("PORT"):
            raise FewShotError("Several jobs cannot share one PORT: unset it")
        with reading_each_config_once():
            cells = self._plan(configs, folds, shots)
        env = dict(os.environ, PYTHON=sys.executable, GPUS=str(self.gpus))
        if cores := self._cores_for_each():
            env.setdefault("OMP_NUM_THREADS", str(cores))
        run_jobs(list(self._planned.values()), self.jobs, env)
        return cells

    def _plan(
        self, configs: Sequence[str], folds: Sequence[int] | None, shots: Sequence[int]
    ) -> list[Cell]:
        """Check and plan every run, so that no mistake waits until others have been trained."""
        loaded = [load_config(config, self.options) for config in configs]
        names = [Path(cfg.filename).stem for cfg in loaded]
        if len(set(names)) < len(names):
            raise FewShotError(f"Each config needs its own file name, but got {', '.join(configs)}")
        for cfg in loaded:
            checked_config(cfg)
            if "reader" not in cfg or is_stage_1(cfg):
                raise FewShotError(f"{cfg.filename} tests no episodes, so it has no row in a table")
        readers = [build_reader(cfg, testing=False) for cfg in loaded]
        if folds and "fold" in self.options:
            raise FewShotError("Give the folds with --folds or with --cfg-options, not with both")
        if folds and all(reader.fold is None for reader in readers):
            raise FewShotError(f"--folds has no effect: the {readers[0]} dataset has no folds")
        cells = []
        for name, cfg, reader in zip(names, loaded, readers, strict=True):
            own_folds: Sequence[int | None] = [reader.fold]
            if reader.fold is not None and "fold" not in self.options:
                own_folds = list(dict.fromkeys(folds or range(reader.num_folds)))
            first = cfg.randomness.seed or 0
            seeds = range(first, first + self.seeds) if cfg.get("train_dataloader") else [None]
            for seed, fold in itertools.product(seeds, own_folds):
                chosen = {"randomness.seed": seed, "fold": fold}
                options = {**self.options, **{k: v for k, v in chosen.items() if v is not None}}
                trainings: dict[int, Job | None] = {}
                for count in dict.fromkeys(shots):
                    trained = self.train_shots or count
                    if trained not in trainings:
                        trainings[trained] = self._model(cfg, options | {"num_shots": trained})
                    tested = options | {"num_shots": count}
                    test, model = self._test(cfg, tested, trainings[trained])
                    cells.append(Cell(name, count, fold, seed, test.folder, model))
        return cells

    def _test(self, cfg: Config, options: dict[str, Any], training: Job | None) -> tuple[Job, str]:
        """A test, and a text that identifies its model."""
        cfg = load_config(cfg.filename, options)
        inputs: list[PathLike]
        if training:
            checkpoint = _BestCheckpoint(training.folder) if _saves_best(cfg) else training.folder
            inputs = [cfg.filename, checkpoint]
            weights: str | None = _digest_of(training)
        else:
            inputs = [cfg.filename]
            weights = self._weights(cfg.get("load_from") or shipped_weights(cfg))
        resolved = checked_config(cfg)[1].to_dict()
        stored = None
        if cfg.get("episode_file"):
            with reading(cfg.episode_file, "an episode file"):
                stored = Path(cfg.episode_file).read_bytes().hex()
        test = [resolved["test_cfg"], resolved["test_evaluator"], self._data(resolved, "test")]
        model = options_with(list(Role), resolved["model"] | {"init_cfg": None})
        folder = self._folder("test", cfg, [test, model, weights, stored])
        files = {"test_evaluator.records_file": RECORDS, "save_episodes": EPISODES}
        options = options | {key: str(folder / name) for key, name in files.items()}
        flags = ["--out", str(folder / RESULTS)]
        command = self._command("test", inputs, folder, flags, self._fewer_workers(cfg) | options)
        job = self._planned.setdefault(folder, Job(command, folder / RESULTS, training))
        return job, json.dumps([model, weights], sort_keys=True)

    def _model(self, cfg: Config, options: dict[str, Any]) -> Job | None:
        """The training of the model that is tested, if it has one."""
        if not cfg.get("train_dataloader"):
            return None
        stage_1 = None
        has_start = cfg.get("base_checkpoint") or cfg.get("load_from")
        if cfg.get("base_config") and shared_parts(cfg) and not has_start:
            stage_1 = self._stage_1(cfg, options)
            options = options | {"base_checkpoint": str(stage_1.folder)}
        return self._train(cfg.filename, load_config(cfg.filename, options), options, [], stage_1)

    def _stage_1(self, cfg: Config, options: Mapping[str, Any]) -> Job:
        shared = ["fold", "data_root", "reader", "train_reader", "base_config", "randomness"]
        shared += ["custom_imports"]
        shared += [f"model.{key}" for key in (*shared_parts(cfg), "data_preprocessor")]
        prefixes = tuple(f"{key}." for key in shared)
        options = {key: value for key, value in options.items() if f"{key}.".startswith(prefixes)}
        if not options.get(FROZEN):
            options.pop(FROZEN, None)  # tuning is for stage 2
        options.update(self.base_options)
        return self._train(
            cfg.filename, load_stage_1(cfg.filename, options), options, ["--stage-1"]
        )

    def _train(
        self,
        config: str,
        cfg: Config,
        options: dict[str, Any],
        flags: list[str],
        stage_1: Job | None = None,
    ) -> Job:
        resolved = checked_config(cfg)[1].to_dict()
        training = {
            k: v for k, v in resolved.items() if k in RUNNER_KEYS and not k.startswith(NOT_TRAINING)
        }
        model = resolved["model"] | ({"init_cfg": None} if shared_parts(cfg) else {})
        training["model"] = options_with([Role.WEIGHTS, Role.TRAINING], model)
        training["train_dataloader"] = self._data(resolved, "train")
        hooks = cfg.get("custom_hooks") or []
        stops_early = any(is_kind(hook, HOOKS, EarlyStoppingHook) for hook in hooks)
        if cfg.get("val_dataloader") and (stops_early or _saves_best(cfg)):
            validation = resolved["val_cfg"], resolved["val_evaluator"], self._data(resolved, "val")
            training["validation"] = validation
        base = _digest_of(stage_1) if stage_1 else self._weights(cfg.get("base_checkpoint"))
        starts = [base, self._weights(cfg.get("load_from"))]
        folder = self._folder("train", cfg, [training, starts, self.amp])
        # A run under another config's name is as good, if it is finished or planned.
        pattern = f"train/*_{folder.name.rpartition('_')[2]}"
        same = [each for each in self._planned if each.match(pattern)]
        same += [done.parent for done in self.work_dir.resolve().glob(f"{pattern}/{DONE}")]
        folder = same[0] if same else folder
        flags = [*flags, "--resume", "--amp"] if self.amp else [*flags, "--resume"]
        options = self._fewer_workers(cfg) | options
        command = self._command("train", [config], folder, flags, options)
        return self._planned.setdefault(folder, Job(command, folder / DONE, stage_1))

    def _data(self, resolved: dict[str, Any], stage: str) -> dict[str, Any]:
        """A loader's config, with the content of its data in place of the folder."""
        loader = resolved[f"{stage}_dataloader"]
        dataset, key = dict(loader["dataset"]), json.dumps(loader["dataset"], default=str)
        if key not in self._contents:
            self._contents[key] = DATASETS.build(loader["dataset"]).content()
        dataset["reader"] = dict(dataset["reader"], data_root=self._contents[key])
        if stage == "train":
            dataset.pop("num_episodes", None)
        return dict(loader, dataset=dataset)

    def _weights(self, path: str | Path | None) -> str | None:
        """A digest of a checkpoint's weights, or the name of weights that are not one of ours."""
        if not path:
            return None
        try:
            return digest(read_checkpoint(path).state_dict, None)
        except FewShotError:
            return str(path)

    def _folder(self, kind: str, cfg: Config, identity: object) -> Path:
        modules = named_modules(cfg)
        if modules not in self._sources:
            self._sources[modules] = own_source_digest(modules)
        text = json.dumps([identity, self._sources[modules]], sort_keys=True, default=str)
        name = run_name(cfg, {"fold": None, "num_shots": None})
        return (
            self.work_dir.resolve()
            / kind
            / f"{name}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        )

    def _cores_for_each(self) -> int | None:
        """Each process's share of this machine's cores, if several jobs run on it."""
        if self.jobs == 1 or self.slurm_partition:
            return None
        if hasattr(os, "sched_getaffinity"):
            cores = len(os.sched_getaffinity(0))
        else:
            cores = os.cpu_count() or 1
        return max(cores // (self.jobs * self.gpus), 1)

    def _fewer_workers(self, cfg: Config) -> dict[str, Any]:
        """Options that give a run no more data workers than cores. They change no result."""
        cores, options = self._cores_for_each(), {}
        for loader in (f"{stage}_dataloader" for stage in STAGES):
            if cores and (cfg.get(loader) or {}).get("num_workers", 0) > cores:
                options[f"{loader}.num_workers"] = cores
        return options

    def _command(
        self,
        tool: str,
        inputs: Sequence[PathLike],
        folder: Path,
        flags: list[str],
        options: Mapping,
    ) -> list[PathLike]:
        tools = (MIM / "tools").resolve()
        start: list[PathLike]
        if self.slurm_partition:
            start = ["bash", f"{tools}/slurm_{tool}.sh", self.slurm_partition, folder.name, *inputs]
        elif self.gpus > 1:
            start = ["bash", f"{tools}/dist_{tool}.sh", *inputs, str(self.gpus)]
        else:
            start = [sys.executable, f"{tools}/{tool}.py", *inputs]
        pairs = [f"{key}={value}" for key, value in options.items()]
        return [*start, "--work-dir", str(folder), *flags, "--cfg-options", *pairs]


@dataclass(frozen=True)
class _BestCheckpoint:
    """The path of a run's best checkpoint, whose name is known only once the run has ended."""

    work_dir: Path

    def __fspath__(self) -> str:
        last = latest_checkpoint(self.work_dir)
        best = list(last.parent.glob("best_*.pth")) if last else []
        if not best:
            raise FewShotError(f"{self.work_dir} has no best checkpoint: delete it, and run again")
        return str(max(best, key=lambda path: path.stat().st_mtime))


def _saves_best(cfg: Config) -> bool:
    scores = ((cfg.get("default_hooks") or {}).get("checkpoint") or {}).get("save_best")
    if isinstance(scores, list | tuple) and len(scores) > 1:
        raise FewShotError(f"A table has one checkpoint a run, but save_best names {scores}")
    return bool(scores and cfg.get("val_dataloader"))


def _digest_of(job: Job) -> str:
    return job.folder.name.rpartition("_")[2]
