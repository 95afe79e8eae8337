"""A work folder holds one run, and a new run destroys nothing of an old one."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import write_text
from mmfewshot_ext.structures import Provenance

from .checkpoints.checkpoint import (
    POINTER,
    Checkpoint,
    latest_checkpoint,
    read_checkpoint,
    read_tensors,
)

CHECKPOINT_NAMES = ("iter_*.pth", "epoch_*.pth", "best_*.pth")


def make_room(
    work_dir: Path,
    checkpoints: Iterable[Path],
    run: Provenance,
    config_name: str,
    resumed: Checkpoint | None,
    epoch: int,
) -> Path | None:
    """Move what a run could overwrite into a sub-folder, and return that if there is one.

    Args:
        work_dir: The run's folder. One that holds another kind of run is refused.
        checkpoints: The checkpoints that are there, or wherever the run will write its own.
        run: What is about to be trained.
        config_name: The file that the run's config will be written to.
        resumed: Where the run goes on from. If that is one of ``checkpoints``, only later ones
            are in the way.
        epoch: The epoch that the run goes on in. Longer epochs set that number back.
    """
    last, old = latest_checkpoint(work_dir), {path.resolve() for path in checkpoints}
    if last and last.is_file() and (earlier := read_checkpoint(last).provenance).kind != run.kind:
        raise FewShotError(
            f"{work_dir} holds a run of {earlier.kind}, and this is {run.kind}: "
            "choose another --work-dir"
        )
    outside = next((path for path in old if path.parent != work_dir.resolve()), None)
    if outside and not (last and last.resolve() in old):
        raise FewShotError(f"{outside.parent} holds another run: choose another checkpoint.out_dir")
    continues = resumed is not None and resumed.path.resolve() in old
    if resumed and continues and resumed.contents["meta"].get("epoch", 0) <= epoch:
        step = resumed.contents["meta"]["iter"]
        old = {path for path in old - {resumed.path.resolve()} if _step(path) > step}
    if not old:
        return None
    aside = Path(tempfile.mkdtemp(prefix="earlier_", dir=next(iter(old)).parent))
    aside.chmod(work_dir.stat().st_mode)
    if last:
        write_text(aside / POINTER, str(aside / last.name))
    if (work_dir / config_name).is_file():  # copied, since it may be the config in use
        (aside / config_name).write_bytes((work_dir / config_name).read_bytes())
    if resumed and continues:
        stays = resumed.path.resolve() not in old
        start = resumed.path if stays else aside / resumed.path.name
        write_text(work_dir / POINTER, str(start.absolute()))
    else:
        (work_dir / POINTER).unlink(missing_ok=True)
    for path in old:
        path.rename(aside / path.name)
    return aside


def _step(path: Path) -> int:
    return read_tensors(path).get("meta", {}).get("iter", 0)
