"""Images from files."""

from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageOps

from mmfewshot_ext.io.files import PathLike, reading

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})


def list_images(folder: PathLike) -> list[Path]:
    """The images directly in ``folder``, sorted, without hidden and stray files."""
    paths = (path for path in Path(folder).iterdir() if not path.name.startswith("."))
    return sorted(path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES)


def read_image(source: PathLike | IO[bytes], upright: bool = True) -> np.ndarray:
    """Decode to H x W x 3 BGR ``uint8``. ``upright`` applies the EXIF orientation."""
    with reading(str(source), "an image"), Image.open(source) as image:
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        return cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR)
