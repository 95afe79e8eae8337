"""This package's side of the rows on PFENet, HSNet and HDMNet, each under its authors' protocol."""

from common import FOLD_IMAGES, command
from ours import parts, training_step

from mmfewshot_ext.engine.checkpoints.checkpoint import write_checkpoint
from mmfewshot_ext.structures import Provenance

PFENET, HSNET = "pfenet_r50-released_pascal-5i", "hsnet_r50-released_pascal-5i"
HDMNET = "hdmnet_r50-released_pascal-5i"
# Training on the authors' backbone, with its BatchNorm in training mode as they have it.
PFENET_AUTHORS = "pfenet_r50-authors_pascal-5i"
DEEP_STEM = {"model.backbone": dict(_delete_=True, type="DeepStemResNet", depth=50)}
PFENET_OPTIONS = DEEP_STEM | {"model.batch_statistics": True}


def _fold(name, data):
    """`tools/test.py` on 20 images, with the fold's episodes per image, scaled to the fold.

    A fold is as long as the authors make it: 5,000 episodes for PFENet and 1,000 for HSNet.
    HDMNet's authors repeat 1,000 episodes with ten seeds, and this times one seed.
    """
    cfg, model, dataset = parts(name, data.voc, "test")
    reader, root = dataset.reader, data.scratch / name
    images = sorted({image for each in dataset.sampler.members.values() for image in each[:4]})
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    (root / "ImageSets/Segmentation/val.txt").write_text("\n".join(images))
    for folder in ("JPEGImages", "SegmentationClass"):
        (root / folder).symlink_to(data.voc.resolve() / folder)
    provenance = Provenance(reader.name, reader.fold, reader.names(reader.base_ids), 1)
    write_checkpoint(root / "weights.pth", {"state_dict": model.state_dict()}, provenance)
    line, share = (
        ("test", name, root / "weights.pth", "--work-dir", root),
        len(images) / FOLD_IMAGES,
    )
    options = dict(data_root=root, num_seeds=1)
    start_up, _ = command(*line, num_episodes=1, **options)
    total, _ = command(*line, num_episodes=round(share * cfg.num_episodes), **options)
    return start_up + (total - start_up) / share


def pfenet_fold(data):
    return _fold(PFENET, data)


def hsnet_fold(data):
    return _fold(HSNET, data)


def hdmnet_fold(data):
    return _fold(HDMNET, data)


def pfenet_step(data):
    return training_step(PFENET_AUTHORS, data, **PFENET_OPTIONS)


def hsnet_step(data):
    return training_step(HSNET, data)


def hdmnet_step(data):
    return training_step("hdmnet_r50_pascal-5i", data, **DEEP_STEM)
