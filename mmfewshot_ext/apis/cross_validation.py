"""Training and testing several configs on every fold, through the ordinary tools."""

import hashlib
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

from mmfewshot_ext.engine.catalog import MIM, load_config, run_name, stage_1_config
from mmfewshot_ext.engine.settings import TEST_ONLY, build_reader, check_settings
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import write_text

from .tables import EPISODES, RECORDS, RESULTS, Cell

# Keys that leave the trained weights as they are. Runs that differ only in these are one run.
_NOT_TRAINING = (*TEST_ONLY, "num_episodes", "cache_gb", "transductive", "base_config", "work_dir")


@dataclass
class CrossValidation:
    """Each run has a folder named by a digest of its config, so a changed config trains anew,
    and configs that differ only in their test share their training.

    Attributes:
        work_dir: Holds those folders.
        options: ``--cfg-options`` for every config. Stage 1 gets those that choose the data.
        base_options: ``--cfg-options`` for stage 1 alone.
        train_shots: Train with so many shots for all tests, instead of once for each.
        gpus: Processes for each run.
        slurm_partition: Submit the runs to this partition.
        amp: Train with mixed precision.
    """

    work_dir: Path
    options: Mapping[str, Any] = field(default_factory=dict)
    base_options: Mapping[str, Any] = field(default_factory=dict)
    train_shots: int | None = None
    gpus: int = 1
    slurm_partition: str | None = None
    amp: bool = False

    def run(self, configs: Sequence[str], folds: Sequence[int], shots: Sequence[int]) -> list[Cell]:
        loaded = [load_config(config, self.options) for config in configs]
        names = [Path(cfg.filename).stem for cfg in loaded]
        if len(set(names)) < len(names):
            raise FewShotError(f"Each config needs its own file name, but got {', '.join(configs)}")
        for cfg in loaded:
            check_settings(cfg)
            if "num_shots" not in cfg:
                raise FewShotError(f"{cfg.filename} is stage 1: name the stage 2 configs instead")
        cells = []
        for name, cfg in zip(names, loaded, strict=True):
            own = build_reader(cfg, testing=False).fold
            for fold in [own] if own is None or "fold" in self.options else dict.fromkeys(folds):
                options = {**self.options, **({} if fold is None else {"fold": fold})}
                for count in dict.fromkeys(shots):
                    folder = self._test(cfg.filename, {**options, "num_shots": count})
                    cells.append(Cell(name, count, fold, folder))
        return cells

    def _test(self, config: str, options: dict[str, Any]) -> Path:
        cfg = load_config(config, options)
        checkpoint = []
        if cfg.get("train_cfg"):
            training = {**options, "num_shots": self.train_shots or options["num_shots"]}
            if cfg.get("base_config") and not cfg.get("base_checkpoint"):
                training["base_checkpoint"] = str(self._stage_1(config, options))
            checkpoint = [str(self._train(config, load_config(config, training), training, []))]
        stored = Path(cfg.episode_file).read_bytes().hex() if cfg.get("episode_file") else None
        folder = self._folder("test", cfg, [cfg.to_dict(), checkpoint, stored])
        if not (folder / RESULTS).exists():
            files = {"test_evaluator.records_file": RECORDS, "save_episodes": EPISODES}
            outputs = {key: str(folder / name) for key, name in files.items()}
            flags = ["--out", str(folder / RESULTS)]
            self._launch("test", [config, *checkpoint], folder, flags, options | outputs)
        return folder

    def _stage_1(self, config: str, options: Mapping[str, Any]) -> Path:
        data = ("fold", "data_root", "reader", "train_reader", "base_config")
        options = {key: value for key, value in options.items() if key.split(".")[0] in data}
        options.update(self.base_options)
        cfg = stage_1_config(load_config(config, options), options)
        return self._train(config, cfg, options, ["--stage-1"])

    def _train(
        self, config: str, cfg: Config, options: Mapping[str, Any], flags: list[str]
    ) -> Path:
        training = {
            key: value
            for key, value in cfg.to_dict().items()
            if key not in _NOT_TRAINING and not key.startswith(("test_", "val_", "_"))
        }
        training["model"].pop("generalized_threshold", None)
        folder = self._folder("train", cfg, [training, self.amp])
        # A finished run under another config's name is as good.
        digest = folder.name.rpartition("_")[2]
        for done in folder.parent.glob(f"*_{digest}/done"):
            return done.parent
        flags = [*flags, "--resume", *["--amp"] * self.amp]
        self._launch("train", [config], folder, flags, options)
        write_text(folder / "done", "")
        return folder

    def _folder(self, kind: str, cfg: Config, identity: object) -> Path:
        text = json.dumps(identity, sort_keys=True, default=str)
        name = run_name(cfg, {"fold": None, "num_shots": None})
        digest = hashlib.sha256(text.encode()).hexdigest()[:8]
        return self.work_dir.resolve() / kind / f"{name}_{digest}"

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
