"""A timm network that builds without files, and fetches its weights when initialised."""

from pathlib import Path
from typing import Any

import timm
import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from typing_extensions import Self

from mmfewshot_ext.errors import FewShotError

# The commits on Hugging Face of the weights that our configs use. Their owners can replace the
# files, which would change results and refuse saved supports.
REVISIONS = {
    "vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
    "resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}
HUB_PREFIX = "timm/"


def pretrained_weights(model: nn.Module) -> str | None:
    """Where the timm networks in a model have taken their weights from, for its record."""
    networks = [module for module in model.modules() if isinstance(module, TimmNetwork)]
    return ", ".join(network.origin for network in networks if network.origin) or None


class TimmNetwork(BaseModule):
    """Base class of the timm backbones.

    Args:
        model_name: timm's name with its weights' tag, such as ``resnet50.tv_in1k``.
        pretrained: ``True`` for the weights of that name on Hugging Face, or a local copy
            of their ``model.safetensors``.
        frozen: Keep the weights and the BatchNorm statistics as they are in training.
        **options: For ``timm.create_model``.
    """

    def __init__(
        self, model_name: str, pretrained: bool | str = False, frozen: bool = False, **options: Any
    ):
        super().__init__()
        self.model_name = model_name
        self.pretrained = pretrained
        self.frozen = frozen
        self.origin: str | None = None
        self.options: dict[str, Any] = dict(options, num_classes=0)
        self.net = self._create().requires_grad_(not frozen).train(not frozen)

    def _create(self, **source: Any) -> Any:
        return timm.create_model(self.model_name, **self.options, **source)

    def init_weights(self) -> None:
        if self.pretrained:
            self.net.load_state_dict(self._fetch().state_dict())

    @property
    def is_dinov2(self) -> bool:
        """Whether it has DINOv2's weights, on which similarities between images are calibrated."""
        return "dinov2" in self.model_name

    @property
    def hub_id(self) -> str:
        """The place of this network's pretrained weights on Hugging Face."""
        return f"{HUB_PREFIX}{self.model_name}@{REVISIONS.get(self.model_name, 'main')}"

    def fetch_weights(self) -> dict[str, Tensor]:
        """The pretrained weights under this module's keys, from the local copy if one is named."""
        with torch.random.fork_rng(devices=[]):  # timm first fills a network at random
            return self._fetch().state_dict(prefix="net.")

    def _fetch(self) -> Any:
        file = self.pretrained if isinstance(self.pretrained, str) else None
        if file and not Path(file).is_file():
            raise FewShotError(f"The weights file {file} does not exist")
        revision = REVISIONS.get(self.model_name)
        self.origin = file or self.hub_id
        source = dict(file=file) if file else revision and dict(hf_hub_id=self.origin)
        try:
            return self._create(pretrained=True, pretrained_cfg_overlay=source)
        except Exception as error:  # the hub client and each file format raise their own kinds
            problem = f"{file} does not hold" if file else "Cannot download"
            raise FewShotError(
                f"{problem} the weights of {self.model_name} ({type(error).__name__}). Get "
                f"https://huggingface.co/timm/{self.model_name}/resolve/{revision or 'main'}/"
                "model.safetensors, put it in any folder, and give its path as --cfg-options "
                "model.backbone.pretrained=FILE, or as --weights to a model with nothing trained"
            ) from error

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)
