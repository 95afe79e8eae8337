"""Make the sample folders of docs/walkthrough.md: `python examples/make_coins.py coins`.

The images are cut from scikit-image's photograph of Greek coins from Pompeii (Brooklyn Museum, no
known copyright restrictions). The masks are computed by a watershed that suits this one photograph.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data, filters, segmentation

ROW_EDGES = (0, 85, 151, 226, 303)  # between the photograph's four rows of six coins
EXAMPLES = (1, 2)


def coin_mask(photo):
    seeds = np.select([photo < 30, photo > 150], [1, 2])
    regions = segmentation.watershed(filters.sobel(photo), seeds)
    return ndimage.binary_opening(ndimage.binary_fill_holes(regions == 2), iterations=2)


def pairs_of_coins(mask):
    """The rows and columns of twelve pieces, each with two whole coins."""
    for top, bottom in pairwise(ROW_EDGES):
        coins = [box[0] for box in ndimage.find_objects(ndimage.label(mask[top:bottom].any(0))[0])]
        cuts = [0, *((coins[n - 1].stop + coins[n].start) // 2 for n in (2, 4)), mask.shape[1]]
        for left, right in pairwise(cuts):
            yield np.s_[top:bottom, left:right]


def main(folder):
    photo = data.coins()
    mask = coin_mask(photo)
    if Path(folder).exists():
        sys.exit(f"{folder} exists already: use it as it is, or name a new folder")
    Path(folder).mkdir(parents=True)
    for number, piece in enumerate(pairs_of_coins(mask), 1):
        places = ("examples", "masks") if number in EXAMPLES else ("images", "truth")
        for place, pixels in zip(places, (photo, mask.astype(np.uint8)), strict=True):
            Path(folder, place).mkdir(exist_ok=True)
            Image.fromarray(pixels[piece]).save(Path(folder, place, f"{number:02}.png"))
    print(f"Wrote {folder}: 2 examples with their masks, and 10 images with their true masks")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "coins")
