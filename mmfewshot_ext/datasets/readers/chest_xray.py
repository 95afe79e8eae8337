"""The Shenzhen and Montgomery chest X-rays (Candemir et al.; Jaeger et al.), with lung masks."""

from mmfewshot_ext.registry import DATASETS

from .binary_masks import BENCHMARK_SIZE, BinaryMaskReader, Pair, files_by_name


@DATASETS.register_module()
class ChestXray(BinaryMaskReader):
    """One class, the lungs.

    Args:
        data_root: The folder that holds ``CXR_png`` and ``masks``.
        size: See :class:`BinaryMaskReader`.
    """

    name = "Chest X-ray"
    layout = ("CXR_png/NAME.png", "masks/NAME_mask.png or NAME.png")

    def __init__(self, data_root: str = "data/LungSegmentation", size: int | None = BENCHMARK_SIZE):
        super().__init__(["lungs"], data_root, size)

    def find_pairs(self) -> dict[str, Pair]:
        images = files_by_name(self.require("CXR_png"), ".png")
        masks = files_by_name(self.require("masks"), ".png")
        masks = {name.removesuffix("_mask"): path for name, path in masks.items()}
        return {f"lungs/{name}": pair for name, pair in self.paired(images, masks).items()}
