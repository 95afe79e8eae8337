"""Make sample folders for `classify`: `python examples/make_textures.py textures`.

The images are cut from scikit-image's photographs of bricks, grass and gravel (CC0).
"""

import sys
from pathlib import Path

from PIL import Image
from skimage import data, util

SIDE, EXAMPLES = 128, 3


def main(folder):
    if Path(folder).exists():
        sys.exit(f"{folder} exists already: use it as it is, or name a new folder")
    Path(folder).mkdir(parents=True)
    for name in ("brick", "grass", "gravel"):
        pieces = util.view_as_blocks(getattr(data, name)(), (SIDE, SIDE)).reshape(-1, SIDE, SIDE)
        for number, piece in enumerate(pieces[::2]):
            place = Path(folder, f"classes/{name}" if number < EXAMPLES else "images")
            place.mkdir(parents=True, exist_ok=True)
            Image.fromarray(piece).save(place / f"{name}_{number}.png")
    print(f"Wrote {folder}: {EXAMPLES} examples of each of 3 classes, and 15 images to classify")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "textures")
