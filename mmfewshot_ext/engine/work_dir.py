"""A work folder holds one run, and a new run destroys nothing of an old one."""

import tempfile
from pathlib import Path

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.structures import Provenance

from .checkpoint import POINTER, latest_checkpoint, read_checkpoint


def make_room(work_dir: Path, run: Provenance, config_name: str) -> Path | None:
    """Move an earlier run of the same kind into a sub-folder, and return that. Refuse any other."""
    last = latest_checkpoint(work_dir)
    if last is None:
        return None
    if last.is_file():
        earlier = read_checkpoint(last).provenance
        if earlier.kind != run.kind:
            raise FewShotError(
                f"{work_dir} holds a run of {earlier.kind}, and this is {run.kind}: "
                "choose another --work-dir"
            )
    aside = Path(tempfile.mkdtemp(prefix="earlier_", dir=work_dir))
    aside.chmod(work_dir.stat().st_mode)
    for pattern in (POINTER, "iter_*.pth", "best_*.pth"):
        for path in list(work_dir.glob(pattern)):
            path.rename(aside / path.name)
    if (work_dir / config_name).is_file():  # copied, since it may be the config in use
        (aside / config_name).write_bytes((work_dir / config_name).read_bytes())
    return aside
