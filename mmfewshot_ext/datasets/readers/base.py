"""What all readers share."""

from pathlib import Path

from mmfewshot_ext.errors import FewShotError

SPLITS = Path(__file__).parent.parent / "splits"


class Reader:
    """A dataset under one folder.

    Attributes:
        name: Recorded in checkpoints and results.
        layout: Lines that show what the folder must hold.
        fold: For datasets that have folds.
    """

    name = "custom"
    layout: tuple[str, ...] = ()
    fold: int | None = None

    def __init__(self, data_root: str = "."):
        self.data_root = Path(str(data_root)).expanduser()

    def __str__(self) -> str:
        return self.name if self.fold is None else f"{self.name} fold {self.fold}"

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
