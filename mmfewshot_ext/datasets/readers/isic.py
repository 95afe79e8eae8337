"""ISIC 2018 (Codella et al.; Tschandl et al.): the training set of its lesion segmentation."""

from pathlib import Path

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import read_table
from mmfewshot_ext.registry import DATASETS

from .binary_masks import BENCHMARK_SIZE, BinaryMaskReader, Pair, files_by_name

IMAGES, MASKS = "ISIC2018_Task1-2_Training_Input", "ISIC2018_Task1_Training_GroundTruth"
DIAGNOSES = ("melanoma", "nevus", "seborrheic_keratosis")
CLASS_FOLDERS = ("1", "2", "3")


@DATASETS.register_module()
class ISIC2018(BinaryMaskReader):
    """Papers score it as three classes or as one. The reader's name says which.

    The download does not give the three classes. They come from PATNet's ``class_id.csv``, or
    from the folders ``1``, ``2`` and ``3`` into which PATNet's users sort the images.

    Args:
        data_root: The folder that the two archives were unpacked into.
        num_classes: With 3, as in PATNet, a support has its query's diagnosis, and the score is
            the mean over the diagnoses. With 1, any lesion is a support for any other.
        size: See :class:`BinaryMaskReader`.
    """

    layout = (
        f"{IMAGES}/ISIC_0000000.jpg, ...",
        f"{MASKS}/ISIC_0000000_segmentation.png, ...",
        "class_id.csv   (for three classes: data/isic/class_id.csv of slei109/PATNet)",
    )

    def __init__(
        self, data_root: str = "data/ISIC", num_classes: int = 3, size: int | None = BENCHMARK_SIZE
    ):
        if num_classes not in (1, 3):
            raise FewShotError(f"reader.num_classes must be 1 or 3, not {num_classes!r}")
        self.is_sorted = Path(str(data_root), IMAGES, CLASS_FOLDERS[0]).expanduser().is_dir()
        if num_classes == 1:
            super().__init__(["lesion"], data_root, size)
            self.name = "ISIC 2018 (1 class)"
        else:
            super().__init__(CLASS_FOLDERS if self.is_sorted else DIAGNOSES, data_root, size)
            self.name = "ISIC 2018 (3 classes)"

    def find_pairs(self) -> dict[str, Pair]:
        images = files_by_name(self.require(IMAGES), ".jpg", "[123]/*" if self.is_sorted else "*")
        pairs = self.paired(images, files_by_name(self.require(MASKS), "_segmentation.png"))
        classes = self._classes_of(pairs)
        return {f"{classes[name]}/{name}": pair for name, pair in pairs.items()}

    def _classes_of(self, pairs: dict[str, Pair]) -> dict[str, str]:
        if len(self.classes) == 1:
            return dict.fromkeys(pairs, self.classes[0])
        if self.is_sorted:
            return {name: pair.image.parent.name for name, pair in pairs.items()}
        table = self.require("class_id.csv")
        classes = {row[0]: row[1] for row in read_table(table, ["id", "class"])}
        if unknown := [name for name in pairs if classes.get(name) not in DIAGNOSES]:
            raise FewShotError(
                f"{table} gives none of {some_of(DIAGNOSES)} for {some_of(unknown, 3)}"
            )
        return classes
