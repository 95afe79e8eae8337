"""The shipped configs and weights, by name."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from mmengine.config import Config

import mmfewshot_ext
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike

MIM = Path(mmfewshot_ext.__file__).parent / ".mim"


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path.resolve() for path in sorted(MIM.glob("configs/[!_]*/*.py"))}


def load_config(name_or_path: PathLike, options: Mapping[str, Any] | None = None) -> Config:
    """Read a config file, or a shipped config by name, and merge ``--cfg-options`` into it."""
    path = Path(name_or_path)
    if not path.is_file():
        shipped = shipped_configs()
        name = path.name.removesuffix(".py")
        if name not in shipped or path.name != str(name_or_path):
            close = difflib.get_close_matches(name, shipped, n=3)
            hint = f". Shipped configs like it: {', '.join(close)}" if close else ""
            raise FewShotError(f"{name_or_path} is neither a file nor a config's name{hint}")
        path = shipped[name]
    if path.suffix not in (".py", ".json", ".yml", ".yaml"):
        raise FewShotError(f"{path} is not a config file")
    cfg = Config.fromfile(path)
    cfg.merge_from_dict(dict(options or {}))
    return cfg


def stage_1_config(cfg: Config, options: Mapping[str, Any] | None = None) -> Config:
    """The ``base_config`` of a stage 2 config, on that config's training data.

    ``base_config`` is a file beside stage 2's, any other file, or a shipped name.
    """
    if not cfg.get("base_config"):
        raise FewShotError(f"{cfg.filename} has no stage 1: it names no base_config")
    beside = Path(cfg.filename).parent / cfg.base_config
    base = load_config(beside if beside.is_file() else cfg.base_config)
    usual = dict(base.reader)
    only_stage_2 = tuple(f"model.{key}" for key in cfg.model if key not in base.model)
    base.merge_from_dict(
        {k: v for k, v in (options or {}).items() if not k.startswith(only_stage_2)}
    )
    base.pop("train_reader", None)
    base.reader = dict(cfg.get("train_reader") or cfg.reader)
    base.data_root = base.reader.pop("data_root", cfg.get("data_root"))
    base.fold = cfg.get("fold")
    own = "" if base.reader == usual else f"_for_{Path(cfg.filename).stem}"
    base.setdefault("work_dir", default_work_dir(base) + own)
    return base


def shipped_weights(cfg: Config) -> Path | None:
    """The weights that the metafile lists for a shipped config."""
    path = Path(cfg.filename or "").resolve()
    metafile = path.with_name("metafile.yml")
    if path in shipped_configs().values() and metafile.is_file():
        for model in yaml.safe_load(metafile.read_bytes())["Models"]:
            if model["Name"] == path.stem and model.get("Weights"):
                return MIM / model["Weights"]
    return None


def run_name(cfg: Config, usual: Mapping[str, Any]) -> str:
    """The config's name, marked with the settings that are not the ``usual`` ones."""
    marks = {"fold": "_fold{}", "num_shots": "_{}shot", "num_ways": "_{}way", "hold_out": "_tuning"}
    changed = [k for k in marks if cfg.get(k) is not None and cfg[k] != usual.get(k, cfg[k])]
    return Path(cfg.filename).stem + "".join(marks[key].format(cfg[key]) for key in changed)


def default_work_dir(cfg: Config) -> str:
    """``work_dirs/NAME``, marked so that no fold takes another's folder."""
    usual = {"hold_out": False, **Config.fromfile(cfg.filename).to_dict()}
    return str(Path("work_dirs", run_name(cfg, usual)))
