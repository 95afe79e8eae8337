"""One mask as people save it: its pixels as values, and whether they are labels or soft edges.

A value is a grey level or a palette index, or ``COLOUR`` plus 0xRRGGBB. 0 is the background.
"""

from collections.abc import Collection
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.images import ImageLike, check_array, open_image, whole_numbers

WHITE = 255
COLOUR = 1 << 24
VOC_BORDER = COLOUR | 0xE0E0C0
DARK, BRIGHT = 32, 224  # noise on black stays under the first, and on white over the second
FEW = 8  # values that say nothing of a gradient
MANY = 64  # values that no one draws by hand


class Mask(NamedTuple):
    """H x W ``values``, those ``found`` besides 0, and whether they were cut from a soft mask."""

    values: np.ndarray
    found: list[int]
    soft: bool = False


def show_value(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def parse_value(text: str) -> int:
    """The inverse of :func:`show_value`."""
    if text.startswith("#") and len(text) == 7:
        return int(_pack(np.array([list(bytes.fromhex(text[1:]))], np.uint8))[0])
    return int(text)


def is_binary(named: Collection[int]) -> bool:
    """Whether naming these values leaves room for masks of 0 and 255, and for soft ones."""
    return len(named) < 2 and set(named) <= {1, WHITE}


def read_mask(source: ImageLike, name: str, named: Collection[int] = ()) -> Mask:
    """Read a label map as it is, and cut a soft mask at half its brightness.

    Args:
        source: A file, a PIL image, or an array (colours in BGR order).
        name: What errors call the mask.
        named: The values that the caller calls classes. They settle a doubt for a label map.
    """
    if isinstance(source, np.ndarray):
        pixels, lossy = check_array(source, name), False
        if pixels.shape[2] > 2:
            pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    else:
        with open_image(source, name) as image:
            lossy = getattr(source, "format", image.format) in ("JPEG", "MPO")
            pixels = check_array(_pixels(image), name)
    pixels = _without_alpha(_to_8_bits(whole_numbers(pixels, name)))
    if (pixels == pixels[..., :1]).all():
        pixels = pixels[..., :1]
    elif pixels.dtype != np.uint8:
        raise FewShotError(f"{name} has 16-bit colours: save it as grey, or with 8 bits")
    values = _pack(pixels)
    found = _distinct(values)
    if len(found) < 2 or (not lossy and (not is_binary(named) or _is_label_map(values, found))):
        return Mask(values, found)
    cut = _cut_soft(pixels, lossy)
    if cut is not None:
        return Mask(cut, _distinct(cut), soft=True)
    if named and not lossy:
        return Mask(values, found)
    listed = some_of(map(show_value, found))
    if lossy:
        raise FewShotError(
            f"{name} is not one bright object on black, and JPEG cannot hold a label map: "
            f"its values are {listed}. Save it as PNG"
        )
    raise FewShotError(
        f"{name} may be a soft mask or a label map: its values are {listed}. "
        "Name those that are classes with --classes VALUE=NAME"
    )


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode == "P" and not _palette_only_compresses(image):
        return np.asarray(image)
    if image.mode in ("1", "L", "LA", "RGB", "F") or image.mode.startswith("I"):
        return np.asarray(image.convert("L") if image.mode == "1" else image)
    return np.asarray(image.convert("RGBA"))


def _palette_only_compresses(image: Image.Image) -> bool:
    """Whether an optimiser chose the indices, so that the colours carry the meaning."""
    strip = image.crop((0, 0, 256, 1))
    strip.frombytes(bytes(range(256)))
    entries = np.asarray(strip.convert("RGBA"))[0]
    dark = ~entries[:, :3].any(1) | (entries[:, 3] == 0)
    used = np.flatnonzero(image.histogram())
    if not dark[0] and dark[used[used != WHITE]].any():
        return True
    greys = entries[used, :3]
    return bool((greys == greys[:, :1]).all()) and len(np.unique(entries[used], axis=0)) > FEW


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale a mask that reaches 16-bit white. Lower values are labels, and stay."""
    if pixels.dtype == np.uint8 or pixels.max() < 0xE000:
        return pixels
    scaled = ((pixels > 255) & (pixels < 65535)).any()
    return (pixels >> 8 if scaled else np.minimum(pixels, WHITE)).astype(np.uint8)


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    """What is transparent is background. Black paint, or a photo's cut-out, is the object."""
    if pixels.shape[2] in (1, 3):
        return pixels
    colours, alpha = pixels[..., :-1], pixels[..., -1]
    if alpha.min() == alpha.max():
        return colours
    visible = alpha > alpha.max() // 2
    shown = _pack(colours)[visible]
    if not shown.any() or (len(_distinct(shown)) > MANY and (shown == 0).mean() < 0.25):
        return visible[..., None] * np.uint8(WHITE)
    return colours * visible[..., None]


def _pack(pixels: np.ndarray) -> np.ndarray:
    """... x 1 or ... x 3 (RGB) as values. A grey is its level in either."""
    if pixels.shape[-1] == 1:
        return pixels[..., 0]
    red, green, blue = np.moveaxis(pixels, -1, 0)
    packed = np.full(red.shape, COLOUR >> 24, np.int32)
    for channel in red, green, blue:  # in place: a photo's worth is 100 MB
        packed <<= 8
        packed |= channel
    np.copyto(packed, red, where=(red == green) & (green == blue))
    return packed


def _distinct(values: np.ndarray) -> list[int]:
    """Sorted, without 0. Only the start of each run is sorted, which is far quicker."""
    flat = values.ravel()
    starts = np.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]])
    return [value for value in np.unique(starts).tolist() if value]


def _flat(values: np.ndarray) -> np.ndarray:
    """The values of the pixels that equal their four neighbours, and so fill an area."""
    centre = values[1:-1, 1:-1]
    across = (centre == values[1:-1, :-2]) & (centre == values[1:-1, 2:])
    return centre[across & (centre == values[:-2, 1:-1]) & (centre == values[2:, 1:-1])]


def _solid(values: np.ndarray) -> list[int]:
    return _distinct(_flat(values))


def _is_grey(level: np.ndarray) -> np.ndarray:
    return (level >= DARK) & (level < BRIGHT)


def _is_label_map(values: np.ndarray, found: list[int]) -> bool:
    between = [value for value in found if value != WHITE]
    if between[-1] < MANY:
        return True
    if WHITE in found:
        # Beside colours, or as the last of even steps, white looks like a class, not "ignore".
        steps = np.linspace(0, WHITE, len(found) + 1)[1:]
        if between[-1] >= COLOUR or np.abs(steps - found).max() <= 1:
            return False
    return len(found) <= MANY and len(set(_solid(values)) - {WHITE}) > len(between) / 2


def _cut_soft(pixels: np.ndarray, lossy: bool) -> np.ndarray | None:
    """The values of one bright object on black, if all other levels are its edges or noise."""
    level = pixels.max(2)
    inside, grey, flat = level >= 128, _is_grey(level), _flat(level)
    levels, greys = _distinct(level), np.count_nonzero(grey)
    if not BRIGHT <= levels[-1] <= WHITE or np.count_nonzero(_is_grey(flat)) > 0.1 * greys:
        return None
    if len(levels) <= FEW and not lossy:  # they could be thin classes, with 255 to ignore
        near = cv2.dilate((level >= BRIGHT).view(np.uint8), np.ones((7, 7), np.uint8))
        areas = set(_distinct(flat[~_is_grey(flat)])) - {WHITE}
        if areas or np.count_nonzero(near[grey]) < greys / 2:
            return None
    if pixels.shape[2] == 1:
        return inside * np.uint8(WHITE)
    hues = _pack((pixels > level[..., None] // 2) * np.uint8(WHITE)) * inside
    core = cv2.erode(inside.view(np.uint8), np.ones((5, 5), np.uint8))
    colours = _solid(hues * core) or _distinct(hues)
    return inside * np.int32(colours[0]) if len(colours) == 1 else None
