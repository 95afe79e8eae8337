"""Lets our loops run under mmengine's own ``Runner`` too."""

from typing import Any

from mmengine.config import Config

from mmfewshot_ext.engine.config.checked_config import checked_config
from mmfewshot_ext.engine.hooks.provenance_hook import ProvenanceHook
from mmfewshot_ext.errors import FewShotError


def resolved_config(runner: Any) -> Config:
    """A runner's resolved config.

    mmengine's own ``Runner``, which mmseg's ``test.py`` builds, has taken the config as it was
    written. It is given the resolved model and the hook that loads and checks its weights here.
    """
    if not any(isinstance(hook, ProvenanceHook) for hook in runner.hooks):
        if "reader" not in runner.cfg:
            raise FewShotError(
                "This loop needs a runner made by from_cfg, of a config with a reader"
            )
        _, cfg = checked_config(runner.cfg)
        if cfg.model != runner.cfg.model:
            model = runner.build_model(cfg.model)
            runner.model = runner.wrap_model(cfg.get("model_wrapper_cfg"), model)
        runner.cfg, runner.optim_wrapper = cfg, cfg.get("optim_wrapper")
        runner.register_hook(ProvenanceHook())
    return runner.cfg
