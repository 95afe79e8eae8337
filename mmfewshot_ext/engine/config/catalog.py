"""Reading configs, and the shipped configs and weights by name."""

import contextlib
import copy
import difflib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import yaml
from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

import mmfewshot_ext
from mmfewshot_ext.errors import FewShotError, one_line
from mmfewshot_ext.io.files import PathLike

from .config_files import imported_names, inherits_by_name, keep_later_length

MIM = Path(mmfewshot_ext.__file__).parent / ".mim"

_already_read: ContextVar[dict[Path, Config]] = ContextVar("already_read")


def shipped_configs() -> dict[str, Path]:
    """The path of each shipped config, by its name."""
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
            if not shipped:
                hint = ". This clone is not installed, so it has no names: run pip install -e ."
            raise FewShotError(f"{name_or_path} is neither a file nor a config's name{hint}")
        path = shipped[name]
    if path.suffix not in (".py", ".json", ".yml", ".yaml"):
        raise FewShotError(f"{path} is not a config file")
    try:
        cfg = _read(path)
    except Exception as error:  # a config is a program, so it can fail in any way
        raise FewShotError(f"Cannot read the config {path}: {one_line(error)}") from error
    return with_options(cfg, options)


@contextlib.contextmanager
def reading_each_config_once() -> Iterator[None]:
    """For work that loads the same files many times over, with different options."""
    token = _already_read.set({})
    try:
        yield
    finally:
        _already_read.reset(token)


def _read(path: Path) -> Config:
    already_read = _already_read.get({})
    if path not in already_read:
        already_read[path] = _parse(path)
    return copy.deepcopy(already_read[path])


def _parse(path: Path) -> Config:
    if not inherits_by_name(path):
        return Config.fromfile(path)
    # mmengine would take a file that begins with an import for one of its pure Python configs.
    cfg = Config.fromfile(path, lazy_import=False)
    for name in imported_names(cfg):
        if callable(cfg.get(name)):
            cfg.pop(name)
    return cfg


def with_options(cfg: Config, options: Mapping[str, Any] | None) -> Config:
    """Merge ``--cfg-options`` into a config, and return it."""
    for key, value in (options or {}).items():
        try:
            cfg.merge_from_dict({key: value})
        except (TypeError, KeyError, AttributeError) as error:
            raise FewShotError(f"Cannot set {key}: {one_line(error)}") from error
    if any(key.partition(".")[0] == "custom_imports" for key in options or ()):
        try:
            import_modules_from_strings(**cfg.custom_imports)
        except (ImportError, TypeError) as error:
            raise FewShotError(
                f"Cannot import custom_imports: {one_line(error)}. Is its folder in PYTHONPATH?"
            ) from error
    keep_later_length(cfg, list(options or ()))
    return cfg


def as_in_file(cfg: Config) -> dict[str, Any]:
    """A config as its file has it, before any options. One with no file is taken as it is."""
    has_file = cfg.filename and Path(cfg.filename).is_file()
    return (_read(Path(cfg.filename)) if has_file else cfg).to_dict()


def shipped_weights(cfg: Config) -> Path | None:
    """The weights that the metafile lists for a shipped config. ``{fold}`` there is its fold."""
    path = Path(cfg.filename or "").resolve()
    metafile = path.with_name("metafile.yml")
    if path in shipped_configs().values() and metafile.is_file():
        for model in yaml.safe_load(metafile.read_bytes())["Models"]:
            if model["Name"] == path.stem and model.get("Weights"):
                return MIM / model["Weights"].format(fold=cfg.get("fold") or 0)
    return None


def run_name(cfg: Config, usual: Mapping[str, Any]) -> str:
    """The config's name, marked with the settings that are not the ``usual`` ones."""
    marks = {"fold": "_fold{}", "num_shots": "_{}shot", "num_ways": "_{}way", "hold_out": "_tuning"}
    changed = [k for k in marks if cfg.get(k) is not None and cfg[k] != usual.get(k, cfg[k])]
    return Path(cfg.filename).stem + "".join(marks[key].format(cfg[key]) for key in changed)


def default_work_dir(cfg: Config) -> str:
    """``work_dirs/NAME``, marked so that no fold takes another's folder."""
    return str(Path("work_dirs", run_name(cfg, {"hold_out": False, **as_in_file(cfg)})))
