"""Against 20 steps of the BAM authors' training (chunbolang/BAM at c0f935c), in both stages.

The stored runs are those of their `train_base.py` and `train.py`, with their PASCAL-5i configs:
two epochs of ten batches from `bam_batches.py`, with dropout off. Each file holds the losses of
every step, and how far every tensor has moved by the end.
"""

import bam_batches  # noqa: F401  (registers the datasets)
import numpy as np
import pytest
import torch
from mmengine.optim import build_optim_wrapper
from support import DATA, command, logged, write_released

from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint
from mmfewshot_ext.engine.config.catalog import load_config

SAMPLES = 32  # stored values of each tensor
TOLERANCE = 1e-3  # of a loss, of a tensor, and of a tensor's change
ROUNDING = 5e-7  # of a tensor: some move so little that float32 holds only a digit of the change


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def stage_1_start(folder):
    """The seeded weights, with each BatchNorm's output lifted by four deviations.

    A ReLU whose input is within rounding of zero passes its gradient on one processor and not on
    another. Without the lift, that alone moves the backbone's change by 5 %.
    """
    released = write_released("pspnet", folder / "released.pth")
    path = folder / "start.pth"
    assert command("convert", "pspnet", released, path, "--fold", 0) == 0
    contents = torch.load(path, weights_only=True)
    state = contents["state_dict"]
    for name in state:
        if name.endswith(".running_mean"):
            norm = name.removesuffix(".running_mean")
            state[f"{norm}.bias"] += 4 * state[f"{norm}.weight"]
    torch.save(contents, path)
    return path


def stage_2_start(folder, converted):
    """The seeded weights, with the meta learner's kernels at the scale of PyTorch's default.

    That is where the authors start. At the seeded scale, their training diverges in a few steps.
    """
    contents = torch.load(converted, weights_only=True)
    for name, tensor in contents["state_dict"].items():
        if name.startswith("meta_decoder.") and tensor.ndim == 4:
            tensor /= 6**0.5
    path = folder / "start.pth"
    torch.save(contents, path)
    return path


def train_20_steps(config, start, work_dir, **options):
    status = command(
        *("train", config, "--work-dir", work_dir, "--no-validate"),
        load_from=start,
        reader__type="PascalStandIn",
        reader__num_images=60,
        train_cfg__max_epochs=2,
        train_dataloader__num_batch_per_epoch=10,
        train_dataloader__num_workers=0,
        default_hooks__logger__interval=1,
        default_hooks__checkpoint__save_optimizer=False,
        log_processor__window_size=1,
        **options,
    )
    assert status == 0


def run_stage_1(folder, **options):
    start = stage_1_start(folder)
    train_20_steps(
        "pspnet_r50-released_pascal-5i",
        start,
        folder / "run",
        train_dataloader__dataset__type="SeededImages",
        train_dataloader__batch_size=4,
        model__decode_head__dropout_ratio=0,
        **options,
    )
    return outcome(start, folder / "run", ["loss"])


def run_stage_2(folder, released_bam, shots, **options):
    start = stage_2_start(folder, released_bam[shots])
    train_20_steps(
        "bam_r50-released_pascal-5i",
        start,
        folder / "run",
        num_shots=shots,
        min_pixels=1,
        skip_rare_classes=True,
        train_dataloader__dataset__type="SeededEpisodes",
        train_dataloader__batch_size=2,
        model__meta_decoder__feature_dropout=0,
        model__meta_decoder__classifier_dropout=0,
        **options,
    )
    return outcome(start, folder / "run", ["loss_final", "loss_meta"])


def outcome(start, work_dir, loss_names):
    """A run in the form of the stored ones."""
    losses = [list(logged(work_dir, name).values()) for name in loss_names]
    changes = weight_changes(
        read_checkpoint(start).state_dict, read_checkpoint(work_dir).state_dict
    )
    return dict(changes, losses=np.transpose(losses))


def weight_changes(before, after):
    """For each tensor: some final values, their changes, and the size of its whole change."""
    names = sorted(after)
    values, changes, sizes = [], [], []
    for name in names:
        final = after[name].flatten()
        change = final - before[name].flatten()
        places = np.random.RandomState(0).randint(len(final), size=SAMPLES)
        values.append(final[places].float())
        changes.append(change[places].float())
        sizes.append(change.float().square().mean().sqrt())
    return {
        "names": np.array(names),
        "values": np.stack(values),
        "changes": np.stack(changes),
        "change_sizes": np.stack(sizes),
    }


def root_mean_square(rows):
    return np.sqrt(np.mean(np.square(rows), axis=1))


def disagreements(ours, stored):
    """For each check that fails, the steps or the tensors at fault."""
    theirs = np.load(DATA / "bam" / f"training_{stored}.npz")
    assert list(ours["names"]) == list(theirs["names"])
    assert ours["losses"].shape == theirs["losses"].shape
    names = theirs["names"]
    steps = np.arange(1, 21)

    loss_error = np.abs(ours["losses"] / theirs["losses"] - 1).max(axis=1)
    weight_error = root_mean_square(ours["values"] - theirs["values"])
    change_error = root_mean_square(ours["changes"] - theirs["changes"])
    size_error = np.abs(ours["change_sizes"] - theirs["change_sizes"])

    weight_size = root_mean_square(theirs["values"])
    # A tensor that their training leaves alone must stay exactly as it was.
    rounding = np.where(theirs["change_sizes"] > 0, ROUNDING * weight_size, 0)
    change_limit = TOLERANCE * root_mean_square(theirs["changes"]) + rounding
    size_limit = TOLERANCE * theirs["change_sizes"] + rounding
    at_fault = {
        "losses": steps[~(loss_error <= TOLERANCE)],
        "weights": names[~(weight_error <= TOLERANCE * weight_size)],
        "changes": names[~(change_error <= change_limit)],
        "sizes of changes": names[~(size_error <= size_limit)],
    }
    return {check: found.tolist() for check, found in at_fault.items() if len(found)}


def test_stage_1(tmp_path):
    assert disagreements(run_stage_1(tmp_path), "pspnet") == {}


@pytest.mark.parametrize("shots", [1, 5])
def test_stage_2(shots, released_bam, tmp_path):
    assert disagreements(run_stage_2(tmp_path, released_bam, shots), f"{shots}shot") == {}


def test_a_wrong_power_is_noticed(released_bam, tmp_path):
    ours = run_stage_2(tmp_path, released_bam, 1, param_scheduler__power=0.95)
    assert "meta_decoder.merge.0.weight" in disagreements(ours, "1shot")["changes"]


@pytest.mark.parametrize(
    ("dataset", "backbone_rate"), [("pascal-5i", 2.5e-4), ("coco-20i", 2.5e-3)]
)
def test_stage_1_slows_the_backbone_only_on_pascal(dataset, backbone_rate):
    """The authors' `index_split` is 0 in their PASCAL-5i configs, and -1 in those for COCO-20i."""
    parts = {name: torch.nn.Linear(1, 1, bias=False) for name in ("backbone", "decode_head")}
    cfg = load_config(f"pspnet_r50_{dataset}")
    optimizer = build_optim_wrapper(torch.nn.ModuleDict(parts), cfg.optim_wrapper).optimizer
    rates = [group["lr"] for group in optimizer.param_groups for _ in group["params"]]
    assert rates == pytest.approx([backbone_rate, 2.5e-3])
