"""Time a training step of the shipped DBAM's recipe, with its backbone's maps kept and without.

python benchmarks/kept_maps.py data/VOCdevkit/VOC2012
"""

import argparse
from pathlib import Path

from common import DEVICE, seconds
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from ours import parts

from mmfewshot_ext.engine.process import keep_freed_memory
from mmfewshot_ext.models.fast.map_store import MapStore


def step_times(name, voc):
    """The seconds of a step on one batch: as usual, and once a store holds the batch's maps."""
    cfg, model, dataset = parts(name, voc, "train")
    optimizer = build_optim_wrapper(model.to(DEVICE).train(), cfg.optim_wrapper)
    batch = dataset.collate([dataset[0, i] for i in range(cfg.train_dataloader.batch_size)])
    store = MapStore(model.backbone, 2**30)

    def with_store():
        with store:
            model.train_step(batch, optimizer)

    return seconds(lambda: model.train_step(batch, optimizer)), seconds(with_store)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("voc", type=Path)
    voc = parser.parse_args().voc
    keep_freed_memory()
    MMLogger.get_current_instance().setLevel("ERROR")
    for name in ("pspnet", "bam", "dbam"):
        usual, kept = step_times(f"{name}_dinov2-s_pascal-5i", voc)
        print(f"{name}: {usual:.3f} s, and {kept:.3f} s with kept maps ({usual / kept:.1f}x)")


if __name__ == "__main__":
    main()
