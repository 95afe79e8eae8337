"""A timm network that builds without files, and fetches its weights when initialised."""

from pathlib import Path
from typing import Any, ClassVar

import timm
from mmengine.model import BaseModule
from typing_extensions import Self

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.options import Role


class TimmNetwork(BaseModule):
    """Base class of the timm backbones.

    Args:
        model_name: timm's name with its weights' tag, such as ``resnet50.tv_in1k``.
        pretrained: ``True`` for the weights of that name on Hugging Face, or a local copy
            of their ``model.safetensors``.
        frozen: Keep the weights and the BatchNorm statistics as they are in training.
        **options: For ``timm.create_model``.
    """

    option_roles: ClassVar = {"frozen": Role.TRAINING}

    def __init__(
        self, model_name: str, pretrained: bool | str = False, frozen: bool = False, **options: Any
    ):
        super().__init__()
        self.model_name = model_name
        self.pretrained = pretrained
        self.frozen = frozen
        self.options: dict[str, Any] = dict(options, num_classes=0)
        self.net = self._create().requires_grad_(not frozen).train(not frozen)

    def _create(self, **source: Any) -> Any:
        return timm.create_model(self.model_name, **self.options, **source)

    def init_weights(self) -> None:
        if self.pretrained:
            self.net.load_state_dict(self._fetch().state_dict())

    def _fetch(self) -> Any:
        file = self.pretrained if isinstance(self.pretrained, str) else None
        if file and not Path(file).is_file():
            raise FewShotError(f"The weights file {file} does not exist")
        try:
            return self._create(pretrained=True, pretrained_cfg_overlay=file and dict(file=file))
        except Exception as error:  # the hub client and each file format raise their own kinds
            problem = f"{file} does not hold" if file else "Cannot download"
            raise FewShotError(
                f"{problem} the weights of {self.model_name} ({type(error).__name__}). Get "
                f"https://huggingface.co/timm/{self.model_name}/resolve/main/model.safetensors, "
                "put it in any folder, and give its path as --weights (segment, classify) or as "
                "--cfg-options model.backbone.pretrained=FILE"
            ) from error

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)
