"""The error of an image's total length of cracks, against that of its true mask.

python benchmarks/lengths.py DOMAINS/crackforest

Images 0 to 4 are the examples, and 20 to 29 the queries.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from mmfewshot_ext.apis import FewShotSegInferencer


def total_length(ruler, labels):
    return sum(row["length"] for row in ruler.rows(ruler.find(labels), labels.shape, None))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    images, masks = (sorted((folder / kind).iterdir()) for kind in ("images", "masks"))
    segment, errors = FewShotSegInferencer(), []
    support = segment.encode_support(images[:5], masks[:5], check=False)
    for result, mask in zip(segment.stream(images[20:], support), masks[20:], strict=True):
        true = (np.asarray(Image.open(mask)) > 0).astype(np.uint8)
        ratio = total_length(result.ruler, result.labels) / total_length(result.ruler, true)
        errors.append(100 * (ratio - 1))
    print("Errors in percent:", np.round(errors), f"Median: {np.median(np.abs(errors)):.1f}")


if __name__ == "__main__":
    main()
