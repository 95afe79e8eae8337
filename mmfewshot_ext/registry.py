"""Children of mmengine's root registries. mmengine looks for them in this module."""

from mmengine import registry as root
from mmengine.registry import Registry

from mmfewshot_ext import compat

compat.check_versions()
compat.import_mmcv_ops()

SCOPE = "mmfewshot_ext"


def _child(parent: Registry, package: str) -> Registry:
    return Registry(parent.name, parent=parent, scope=SCOPE, locations=[f"{SCOPE}.{package}"])


DATASETS = _child(root.DATASETS, "datasets")
DATA_SAMPLERS = _child(root.DATA_SAMPLERS, "datasets")
TRANSFORMS = _child(root.TRANSFORMS, "datasets")

MODELS = _child(root.MODELS, "models")
MODEL_WRAPPERS = _child(root.MODEL_WRAPPERS, "models")
TASK_UTILS = _child(root.TASK_UTILS, "models")
WEIGHT_INITIALIZERS = _child(root.WEIGHT_INITIALIZERS, "models")

EVALUATOR = _child(root.EVALUATOR, "evaluation")
METRICS = _child(root.METRICS, "evaluation")

VISBACKENDS = _child(root.VISBACKENDS, "visualization")
VISUALIZERS = _child(root.VISUALIZERS, "visualization")

FUNCTIONS = _child(root.FUNCTIONS, "engine")
HOOKS = _child(root.HOOKS, "engine")
LOG_PROCESSORS = _child(root.LOG_PROCESSORS, "engine")
LOOPS = _child(root.LOOPS, "engine")
OPTIMIZERS = _child(root.OPTIMIZERS, "engine")
OPTIM_WRAPPERS = _child(root.OPTIM_WRAPPERS, "engine")
OPTIM_WRAPPER_CONSTRUCTORS = _child(root.OPTIM_WRAPPER_CONSTRUCTORS, "engine")
PARAM_SCHEDULERS = _child(root.PARAM_SCHEDULERS, "engine")
RUNNERS = _child(root.RUNNERS, "engine")
RUNNER_CONSTRUCTORS = _child(root.RUNNER_CONSTRUCTORS, "engine")
STRATEGIES = _child(root.STRATEGIES, "engine")

INFERENCERS = _child(root.INFERENCERS, "apis")
