"""What all readers share."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from mmengine.logging import print_log

from mmfewshot_ext.errors import FewShotError

SPLITS = Path(__file__).parent.parent / "splits"


class Reader:
    """A dataset under one folder.

    Attributes:
        name: Recorded in checkpoints and results.
        layout: Lines that show what the folder must hold.
        fold: For datasets that have folds.
        num_folds: How many folds such a dataset has.
    """

    name = "custom"
    layout: tuple[str, ...] = ()
    fold: int | None = None
    num_folds = 4

    def __init__(self, data_root: str = "."):
        self.data_root = Path(str(data_root)).expanduser()

    def __str__(self) -> str:
        return self.name if self.fold is None else f"{self.name} fold {self.fold}"

    def files(self, image_id: str) -> Sequence[Path]:
        """The files that hold an image and its labels. One file may hold many images.

        Ask only for images that the reader has listed. An empty answer means that it is unknown.
        """
        return ()

    def tell(self, lines: Iterable[str], level: int = logging.WARNING) -> None:
        """Log what was left out of the dataset, or how it was understood."""
        for line in lines:
            print_log(line, "current", level)

    def require(self, *candidates: str) -> Path:
        """The first of these paths under ``data_root`` that exists."""
        for candidate in candidates:
            if (self.data_root / candidate).exists():
                return self.data_root / candidate
        missing = self.data_root / candidates[0] if self.data_root.exists() else self.data_root
        lines = [f"Expected layout of {self.name}:", "  DATA_ROOT/"]
        lines += [f"    {line}" for line in self.layout]
        lines += [f"{missing} does not exist: set --cfg-options data_root=DIR (layout above)"]
        raise FewShotError("\n".join(lines))
