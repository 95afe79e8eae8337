"""From a config as users write it to one in which every component has all that it needs."""

from typing import Any

from mmengine.config import Config

from mmfewshot_ext.datasets import EpisodeDataset
from mmfewshot_ext.engine.checkpoints.stage_1 import stage_1_init_cfg
from mmfewshot_ext.engine.loops.loaders import loader_config
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import DATASETS, METRICS, SCOPE, component_class, constructor_parameters

from . import settings

STOCK_TRAIN_LOOPS = {"EpochBasedTrainLoop": True, "IterBasedTrainLoop": False}  # by epoch?
OUR_HOOKS = {"runtime_info": "RuntimeInfoHook", "checkpoint": "CheckpointHook"}


def resolve(cfg: Config) -> Config:
    """A new config, with the settings handed out and mmengine's loops replaced by ours.

    This changes nothing, and reads no file but stage 1's config. A stock config of mmseg or
    mmpretrain, which has no ``reader``, only gets our hooks for checkpoints and logs.
    """
    new = cfg.to_dict()
    hooks = new["default_hooks"] = new.get("default_hooks") or {}
    for key, name in OUR_HOOKS.items():
        hook = hooks.setdefault(
            key, {"type": name, **({"interval": 1} if key == "checkpoint" else {})}
        )
        if hook and _name(hook) == name:
            hook["type"] = f"{SCOPE}.{name}"
    # mmseg's configs name the visualizer. A second run would reuse it and the first's folder.
    (new.get("visualizer") or {}).pop("name", None)
    if "reader" in cfg:
        new["default_scope"] = SCOPE
        new["model"] = settings.model_config(cfg)
        if init_cfg := stage_1_init_cfg(cfg):
            new["model"]["init_cfg"] = init_cfg
        hooks["provenance"] = dict(type=f"{SCOPE}.ProvenanceHook")
        wrapper = new.get("model_wrapper_cfg") or new
        if not (new.get("find_unused_parameters") or wrapper.get("find_unused_parameters")):
            hooks["gradients"] = dict(type=f"{SCOPE}.GradientCheckHook")
        for stage in ("train", "val", "test"):
            if new.get(f"{stage}_dataloader"):
                _resolve_stage(cfg, new, stage)
    # mmengine turns this config into text three times a run, for its logs. Having yapf lay that
    # text out would take longer than all the rest of setting up a small run.
    return Config(new, cfg_text=cfg.text, filename=cfg.filename, format_python_code=False)


def _name(component: dict[str, Any]) -> str:
    return str(component.get("type", "")).rpartition(".")[2]


def _resolve_stage(cfg: Config, new: dict[str, Any], stage: str) -> None:
    loader = new[f"{stage}_dataloader"]
    cls = component_class(loader["dataset"], DATASETS)
    if cls and "reader" not in constructor_parameters(cls):
        raise FewShotError(
            f"{stage}_dataloader.dataset.type is {cls.__name__}, which cannot use the config's "
            "reader. For longer epochs, set train_dataloader.num_batch_per_epoch"
        )
    episodic = settings.is_kind(loader["dataset"], DATASETS, EpisodeDataset)
    loader["dataset"] = settings.dataset_config(cfg, loader["dataset"], stage == "test")
    new[f"{stage}_dataloader"] = loader_config(loader, stage)
    loop = new.get(f"{stage}_cfg")
    if loop is None:
        return
    if stage == "train":
        _resolve_train_loop(loop)
        return
    stock = f"{stage.title()}Loop"
    if _name(loop) in ("", stock):
        loop["type"] = f"{SCOPE}.{'Episode' if episodic else 'Image'}{stock}"
        loop.pop("_scope_", None)
    if not episodic and (metrics := new.get(f"{stage}_evaluator")):
        # Gathering on the "cpu" goes through files in the current folder, which processes may
        # not share. The other way sends the results directly, with or without a GPU.
        for metric in metrics if isinstance(metrics, list) else [metrics]:
            if not metric.get("collect_dir"):
                metric |= settings.with_settings(metric, METRICS, {"collect_device": "gpu"})


def _resolve_train_loop(loop: dict[str, Any]) -> None:
    """mmengine's own loops cannot resume inside an epoch, so ours takes their arguments."""
    name = _name(loop)
    if name not in ("", "FewShotTrainLoop", *STOCK_TRAIN_LOOPS):
        return
    by_epoch = loop.pop("by_epoch", STOCK_TRAIN_LOOPS.get(name))
    if STOCK_TRAIN_LOOPS.get(name, by_epoch) != by_epoch:
        raise FewShotError(f"train_cfg.by_epoch={by_epoch} contradicts train_cfg.type={name}")
    if by_epoch:
        loop["val_by_epoch"] = True
    loop.pop("_scope_", None)
    loop["type"] = f"{SCOPE}.FewShotTrainLoop"
