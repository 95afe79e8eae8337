"""The default segmentor on grey images of 8 bits, and on 16-bit copies of them.

python benchmarks/bit_depth.py DOMAINS

Each copy has a gain and an offset of its own. The examples are images 0 to 4 of each set.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.engine.process import keep_freed_memory

GREY_SETS = ("crackforest", "cxr_lungs", "dsb_nuclei", "magnetic_tile")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("domains", type=Path)
    parser.add_argument("--first-query", type=int, default=20, help="of ten (default: 20)")
    args = parser.parse_args()
    keep_freed_memory()
    segment, random = FewShotSegInferencer(), np.random.default_rng(0)
    numbers = [*range(5), *range(args.first_query, args.first_query + 10)]
    print("| Set | 8 bits | 16 bits | 16-bit queries alone |\n" + "|---" * 4 + "|")
    for name in GREY_SETS:
        images, masks = (
            sorted((args.domains / name / kind).iterdir()) for kind in ("images", "masks")
        )
        plain = [np.asarray(Image.open(images[number]).convert("L")) for number in numbers]
        deep = [
            (image * random.uniform(4, 200) + random.uniform(0, 10_000)).astype(np.uint16)
            for image in plain
        ]
        masks = [masks[number] for number in numbers]
        from_plain, from_deep = (
            segment.encode_support(each[:5], masks[:5], check=False) for each in (plain, deep)
        )
        runs = (plain, from_plain), (deep, from_deep), (deep, from_plain)
        scores = [segment(each[5:], support, truth=masks[5:])["truth"] for each, support in runs]
        print(f"| `{name}` |", *(f"{score['mIoU']:.1f} |" for score in scores), flush=True)


if __name__ == "__main__":
    main()
