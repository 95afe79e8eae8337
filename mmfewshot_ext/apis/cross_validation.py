"""Training and testing several configs on every fold, through the ordinary tools."""

import hashlib
import itertools
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmfewshot_ext.engine.catalog import MIM, load_config, run_name, shipped_weights
from mmfewshot_ext.engine.checked_config import checked_config
from mmfewshot_ext.engine.checkpoint import read_checkpoint
from mmfewshot_ext.engine.key_checks import RUNNER_KEYS
from mmfewshot_ext.engine.settings import build_reader, is_stage_1
from mmfewshot_ext.engine.stage_1 import load_stage_1, shared_parts
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import reading, write_text
from mmfewshot_ext.io.support import digest
from mmfewshot_ext.models.options import Role, options_with
from mmfewshot_ext.registry import DATASETS

from .tables import EPISODES, RECORDS, RESULTS, Cell

# Parts of a config that a training run has, but that do not decide its weights as they stand.
NOT_TRAINING = ("test_", "val_", "reader", "train_reader", "base_config", "work_dir", "load_from")


@dataclass
class CrossValidation:
    """Each run has a folder named by a digest of its config and of its data's content. So a
    changed config or changed data is trained anew, and configs that differ only in their test
    share their training.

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
    """

    work_dir: Path
    options: Mapping[str, Any] = field(default_factory=dict)
    base_options: Mapping[str, Any] = field(default_factory=dict)
    train_shots: int | None = None
    gpus: int = 1
    slurm_partition: str | None = None
    amp: bool = False
    seeds: int = 1
    _contents: dict[str, str] = field(default_factory=dict, init=False)

    def run(self, configs: Sequence[str], folds: Sequence[int], shots: Sequence[int]) -> list[Cell]:
        """Finish every run that is missing, and return the tests."""
        if self.seeds < 1:
            raise FewShotError(f"--seeds must be a whole number from 1, not {self.seeds}")
        loaded = [load_config(config, self.options) for config in configs]
        names = [Path(cfg.filename).stem for cfg in loaded]
        if len(set(names)) < len(names):
            raise FewShotError(f"Each config needs its own file name, but got {', '.join(configs)}")
        for cfg in loaded:
            checked_config(cfg)
            if "reader" not in cfg or is_stage_1(cfg):
                raise FewShotError(f"{cfg.filename} tests no episodes, so it has no row in a table")
        cells = []
        for name, cfg in zip(names, loaded, strict=True):
            own, first = build_reader(cfg, testing=False).fold, cfg.randomness.seed or 0
            own_folds = [own] if own is None or "fold" in self.options else dict.fromkeys(folds)
            seeds = range(first, first + self.seeds) if cfg.get("train_dataloader") else [None]
            for seed, fold, count in itertools.product(seeds, own_folds, dict.fromkeys(shots)):
                chosen = {"randomness.seed": seed, "fold": fold, "num_shots": count}
                options = {**self.options, **{k: v for k, v in chosen.items() if v is not None}}
                cells.append(Cell(name, count, fold, seed, self._test(cfg.filename, options)))
        return cells

    def _test(self, config: str, options: dict[str, Any]) -> Path:
        cfg = load_config(config, options)
        checkpoint, weights = [], self._weights(cfg.get("load_from") or shipped_weights(cfg))
        if cfg.get("train_dataloader"):
            training = {**options, "num_shots": self.train_shots or options["num_shots"]}
            has_start = cfg.get("base_checkpoint") or cfg.get("load_from")
            if cfg.get("base_config") and shared_parts(cfg) and not has_start:
                training["base_checkpoint"] = str(self._stage_1(cfg, options))
            trained = self._train(config, load_config(config, training), training, [])
            checkpoint, weights = [str(trained)], trained.name
        resolved = checked_config(cfg)[1].to_dict()
        stored = None
        if cfg.get("episode_file"):
            with reading(cfg.episode_file, "an episode file"):
                stored = Path(cfg.episode_file).read_bytes().hex()
        test = [resolved["test_cfg"], resolved["test_evaluator"], self._data(resolved, "test")]
        model = options_with(list(Role), resolved["model"] | {"init_cfg": None})
        folder = self._folder("test", cfg, [test, model, weights, stored])
        if not (folder / RESULTS).exists():
            files = {"test_evaluator.records_file": RECORDS, "save_episodes": EPISODES}
            outputs = {key: str(folder / name) for key, name in files.items()}
            flags = ["--out", str(folder / RESULTS)]
            self._launch("test", [config, *checkpoint], folder, flags, options | outputs)
        return folder

    def _stage_1(self, cfg: Config, options: Mapping[str, Any]) -> Path:
        shared = ["fold", "data_root", "reader", "train_reader", "base_config", "randomness"]
        shared += [f"model.{key}" for key in (*shared_parts(cfg), "data_preprocessor")]
        prefixes = tuple(f"{key}." for key in shared)
        options = {key: value for key, value in options.items() if f"{key}.".startswith(prefixes)}
        options.update(self.base_options)
        return self._train(
            cfg.filename, load_stage_1(cfg.filename, options), options, ["--stage-1"]
        )

    def _train(
        self, config: str, cfg: Config, options: Mapping[str, Any], flags: list[str]
    ) -> Path:
        resolved = checked_config(cfg)[1].to_dict()
        training = {
            k: v for k, v in resolved.items() if k in RUNNER_KEYS and not k.startswith(NOT_TRAINING)
        }
        model = resolved["model"] | ({"init_cfg": None} if shared_parts(cfg) else {})
        training["model"] = options_with([Role.WEIGHTS, Role.TRAINING], model)
        training["train_dataloader"] = self._data(resolved, "train")
        starts = [self._weights(cfg.get(key)) for key in ("base_checkpoint", "load_from")]
        folder = self._folder("train", cfg, [training, starts, self.amp])
        # A finished run under another config's name is as good.
        for done in folder.parent.glob(f"*_{folder.name.rpartition('_')[2]}/done"):
            return done.parent
        flags = [*flags, "--resume", *["--amp"] * self.amp]
        self._launch("train", [config], folder, flags, options)
        write_text(folder / "done", "")
        return folder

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
        text = json.dumps(identity, sort_keys=True, default=str)
        name = run_name(cfg, {"fold": None, "num_shots": None})
        return (
            self.work_dir.resolve()
            / kind
            / f"{name}_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
        )

    def _launch(
        self, tool: str, inputs: list[str], folder: Path, flags: list[str], options: Mapping
    ) -> None:
        tools = (MIM / "tools").resolve()
        if self.slurm_partition:
            start = ["bash", f"{tools}/slurm_{tool}.sh", self.slurm_partition, folder.name, *inputs]
        elif self.gpus > 1:
            start = ["bash", f"{tools}/dist_{tool}.sh", *inputs, str(self.gpus)]
        else:
            start = [sys.executable, f"{tools}/{tool}.py", *inputs]
        pairs = [f"{key}={value}" for key, value in options.items()]
        command = [*start, "--work-dir", str(folder), *flags, "--cfg-options", *pairs]
        print(shlex.join(command), flush=True)
        env = dict(os.environ, PYTHON=sys.executable, GPUS=str(self.gpus))
        if subprocess.run(command, env=env, check=False).returncode:
            raise FewShotError(f"The run in {folder} failed, as shown above. Run again to continue")
