"""What the default segmentor costs, in bare forward passes of timm's DINOv2-S at 448.

    python benchmarks/fitting_cost.py DOMAINS --voc VOCdevkit/VOC2012

DOMAINS has the layout that domains.py describes. Each image is first resized to the area of a
square of 500 pixels. A query's views are the passes that the backbone makes over it, and each is
compared with a bare pass over as many pixels.
"""

import argparse
import statistics
import time
from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from common import seconds
from domains import IGNORE, read_set
from PIL import Image

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.engine.process import keep_freed_memory

SIDE = 500


def resized(image, mask):
    scale = SIDE / np.sqrt(mask.size)
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return image, cv2.resize(mask, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def everyday_photos(voc, label=12):
    """Pairs of a photo and the mask of its dogs."""
    for path in sorted((voc / "SegmentationClass").iterdir()):
        mask = np.asarray(Image.open(path)) == label
        if mask.mean() > 0.05:
            yield cv2.imread(str(voc / "JPEGImages" / f"{path.stem}.jpg")), mask.astype(np.uint8)


def fit(segment, examples):
    """The support, and the seconds that it took with its self-check."""
    images, masks = map(list, zip(*examples, strict=True))
    shown = {int(value) for mask in masks for value in np.unique(mask)} - {0, IGNORE}
    start = time.perf_counter()
    support = segment.encode_support(images, masks, classes={v: f"class {v}" for v in shown})
    return support, time.perf_counter() - start


@torch.no_grad()
def costs(segment, bare, pairs):
    one_pass = seconds(lambda: bare.forward_features(torch.zeros(1, 3, 448, 448)))
    _, one = fit(segment, pairs[:1])
    support, five = fit(segment, pairs[:5])
    views, query = [], pairs[5][0]
    with segment.model.backbone.register_forward_pre_hook(lambda _, given: views.append(given[0])):
        segment(query, support)
    share = seconds(lambda: segment(query, support)) / seconds(
        lambda: [bare.forward_features(view.float()) for view in views], repeats=1
    )
    return len(support.classes), len(views), one / one_pass, five / one_pass, share


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("domains", type=Path)
    parser.add_argument("--voc", type=Path, required=True)
    args = parser.parse_args()
    keep_freed_memory()
    segment = FewShotSegInferencer()
    name = "vit_small_patch14_dinov2.lvd142m"
    bare = timm.create_model(name, img_size=448, dynamic_img_size=True).eval()
    sets = {"VOC's dogs": list(everyday_photos(args.voc))[:6]}
    for path in sorted(args.domains.glob("*/classes.txt")):
        sets[path.parent.name] = read_set(path.parent)[:6]
    fit(segment, sets["VOC's dogs"][:2])  # to warm up
    print("| Set | Classes | Views of a query | One example | Five examples | A query's share |")
    print("|---" * 6 + "|")
    rows = []
    for name, pairs in sets.items():
        rows.append(costs(segment, bare, [resized(*pair) for pair in pairs]))
        print("| {} | {} | {} | {:.1f} | {:.0f} | {:.2f} |".format(name, *rows[-1]), flush=True)
    medians = map(statistics.median, zip(*rows, strict=True))
    print("| Median | {} | {} | {:.1f} | {:.0f} | {:.2f} |".format(*medians))


if __name__ == "__main__":
    main()
