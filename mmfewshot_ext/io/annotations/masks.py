"""One mask image: its pixels as values, and a survey of them from which a whole set is judged.

A value is a grey level, or ``COLOUR`` plus 0xRRGGBB. Black and transparent are 0, the background.
"""

from typing import NamedTuple

import cv2
import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.images.decoded import Stored

WHITE = 255
COLOUR = 1 << 31
VOC_BORDER = COLOUR | 0xE0E0C0
LABEL_LIMIT = 64
"""Values below this are too dark to have been painted, so they are always labels."""

_DARK, _BRIGHT = 32, 224  # noise on black stays under the first, and on white over the second
_FEW_LEVELS = 8  # so few levels say nothing of a gradient


class Survey(NamedTuple):
    """What one mask holds. It is plain data, so that a dataset's index can keep it.

    Attributes:
        stored: The numbers that occur in it: its values, or the indices of a palette image.
        areas: The pixels of each.
        solid: Those that fill an area somewhere, and do not only line an edge.
        colours: For a palette image, the value of each index's colour.
        palette: "grey" if the whole palette is grey, "repeats" if indices in use share a colour,
            "colours" for any other palette, and "" without one.
        soft: If it looks like one bright object with blurred edges or noise, that object's value.
        soft_area: The pixels of that object.
        lossy: It is a JPEG.
    """

    stored: list[int]
    areas: list[int]
    solid: list[int]
    colours: list[int]
    palette: str = ""
    soft: int = 0
    soft_area: int = 0
    lossy: bool = False


def show_value(value: int) -> str:
    """A grey level as its number, and a colour as ``#rrggbb``."""
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def parse_value(value: str | int) -> int:
    """The inverse of :func:`show_value`."""
    if isinstance(value, str) and value.startswith("#") and len(value) == 7:
        return int(_pack(np.array([list(bytes.fromhex(value[1:]))], np.uint8))[0])
    return int(value)


def stored_numbers(mask: Stored, name: str) -> np.ndarray:
    """A mask as H x W numbers: the indices of a palette image, and the values of any other."""
    if mask.palette is not None:
        return mask.pixels[..., 0]
    return _pack(_opaque(_whole_numbers(mask.pixels, name), mask.alpha))


def is_blank(mask: Stored, name: str) -> bool:
    """Whether nothing is painted on a mask: it is all 0, black or transparent."""
    if mask.palette is not None and not _shades(mask, name).any():
        return True
    return not stored_numbers(mask, name).any()


def runs(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The number and the length of each run of equal pixels. A mask has far fewer than pixels."""
    flat = numbers.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    return flat[starts], np.diff(starts, append=flat.size)


def survey(mask: Stored, name: str) -> Survey:
    """Count a mask's values, and see whether they look like labels or like soft edges."""
    numbers = stored_numbers(mask, name)
    areas = _areas(numbers)
    stored, colours, palette = list(areas), [], ""
    if mask.palette is not None:
        entries = mask.palette[stored]
        colours = _pack(_opaque(entries[None], True))[0].tolist()
        palette = "grey" if (mask.palette[:, :3] == mask.palette[:, :1]).all() else "colours"
        palette = "repeats" if len(np.unique(entries, axis=0)) < len(entries) else palette
    solid = list(_areas(_flat(numbers)))
    found = Survey(stored, list(areas.values()), solid, colours, palette, lossy=mask.lossy)
    marks = set(colours or stored) - {0}
    painted = any(value >= LABEL_LIMIT and value not in (WHITE, 0xFFFF) for value in marks)
    # In a label map most values fill areas. In a soft mask only black and the object do.
    blurred = len(marks) > 1 and painted and len(solid) - 2 < (len(areas) - 2) / 2
    soft = (blurred or mask.lossy) and _soft_object(_shades(mask, name), len(marks), mask.lossy)
    return found._replace(soft=soft, soft_area=int(cut_soft(mask, name).sum())) if soft else found


def cut_soft(mask: Stored, name: str) -> np.ndarray:
    """H x W booleans: where a soft mask has at least half its full brightness."""
    return _shades(mask, name).max(2) > WHITE // 2


def _shades(mask: Stored, name: str) -> np.ndarray:
    """A mask as H x W x 1 or 3 brightnesses, on which white is 255."""
    if mask.palette is not None:
        return _opaque(mask.palette[mask.pixels[..., 0]], True)
    pixels = _opaque(_whole_numbers(mask.pixels, name), mask.alpha)
    return (pixels >> 8 if pixels.max() > WHITE else pixels).clip(0, WHITE).astype(np.uint8)


def _soft_object(shades: np.ndarray, levels: int, lossy: bool) -> int:
    """The value of the one bright object, if all else is its edge or noise. Otherwise 0."""
    bright = shades.max(2) >= _BRIGHT
    if not bright.any():
        return 0
    coarse = _pack(np.where(shades < _DARK, 0, np.where(shades < _BRIGHT, 128, WHITE).astype("u1")))
    areas = _areas(coarse[bright])
    value = max(areas, key=areas.__getitem__)
    edge = (coarse != 0) & (coarse != value)
    # A second class fills areas of one shade, which an edge does not.
    level = _pack(shades >> 3 if lossy else shades)
    if np.count_nonzero(_flat(np.where(edge, level, 0))) > np.count_nonzero(edge) / 10:
        return 0
    if not lossy and _has_second_hue(shades):
        return 0
    if levels <= _FEW_LEVELS and not lossy:  # thin classes, unless they line the object
        near = cv2.dilate(bright.view(np.uint8), np.ones((7, 7), np.uint8))
        between = (level != 0) & (level != level.max())
        if np.count_nonzero(near[between]) <= np.count_nonzero(between) / 2:
            return 0
    return value


def _has_second_hue(shades: np.ndarray) -> bool:
    """Whether the brighter pixels are more than shades of one colour."""
    colours = shades[shades.max(2) > WHITE // 2].astype(np.float32)
    colours /= colours.max(1, keepdims=True)
    usual = np.quantile(colours, 0.5, axis=0, method="lower")
    return bool((np.abs(colours - usual).max(1) > 0.25).mean() > 0.01)


def _whole_numbers(pixels: np.ndarray, name: str) -> np.ndarray:
    """Pixels as unsigned whole numbers. True, and fractions of 1, go to the scale of 0 to 255."""
    if pixels.shape[2] > 4:
        raise FewShotError(f"The mask {name} has {pixels.shape[2]} bands: save it as a label map")
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == bool:
        return pixels * np.uint8(WHITE)
    low, high = float(pixels.min()), float(pixels.max())
    fractions = pixels.dtype.kind == "f" and bool((pixels % 1).any())
    if not (low >= 0 and high <= (1 if fractions else COLOUR - 1)):
        raise FewShotError(
            f"The mask {name} holds values from {low:g} to {high:g}, "
            "not whole numbers from 0 or fractions of 1"
        )
    if fractions:
        return np.rint(pixels * WHITE).astype(np.uint8)
    if high > WHITE and pixels.shape[2] > 2 and (pixels[..., :3] != pixels[..., :1]).any():
        if high > 0xFFFF or (pixels[..., :3] % 257).any():
            raise FewShotError(f"{name} has 16-bit colours: save it as grey, or with 8 bits")
        return (pixels // 257).astype(np.uint8)
    return pixels.astype(np.min_scalar_type(int(high)))


def _opaque(pixels: np.ndarray, alpha: bool) -> np.ndarray:
    """H x W x 1 or 3, black where it is transparent. Black paint, or a cut-out, becomes white."""
    colours = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., :1]
    if not alpha:
        return colours
    opacity = pixels[..., -1]
    if opacity.min() == opacity.max():
        is_empty_layer = not opacity.any() and (colours == colours[0, 0]).all()
        return colours * (not is_empty_layer)
    visible = opacity > opacity.max() // 2
    values = _pack(colours) * visible
    shown = values[visible]
    is_photo = len(_areas(shown)) > LABEL_LIMIT and np.count_nonzero(_flat(values)) < shown.size / 4
    if not shown.any() or (is_photo and (shown == 0).mean() < 0.25):
        return visible[..., None] * np.uint8(WHITE)
    return colours * visible[..., None]


def _pack(pixels: np.ndarray) -> np.ndarray:
    """... x 1 or ... x 3 (RGB) as values. A grey is its level in either."""
    if pixels.shape[-1] == 1:
        return pixels[..., 0]
    red, green, blue = np.moveaxis(pixels, -1, 0)
    grey = (red == green) & (green == blue)
    if grey.all():
        return red
    packed = np.full(red.shape, COLOUR >> 24, np.uint32)
    for channel in red, green, blue:  # in place, since a photo's worth is 100 MB
        packed <<= 8
        packed |= channel
    np.copyto(packed, red, where=grey)
    return packed


def _areas(numbers: np.ndarray) -> dict[int, int]:
    """The pixels of each number, in ascending order."""
    if not numbers.size:
        return {}
    starts, lengths = runs(numbers)
    found, places = np.unique(starts, return_inverse=True)
    return dict(zip(found.tolist(), np.bincount(places, lengths).astype(int).tolist(), strict=True))


def _flat(numbers: np.ndarray) -> np.ndarray:
    """The numbers of the pixels that equal their four neighbours, and so fill an area."""
    centre = numbers[1:-1, 1:-1]
    across = (centre == numbers[1:-1, :-2]) & (centre == numbers[1:-1, 2:])
    return centre[across & (centre == numbers[:-2, 1:-1]) & (centre == numbers[2:, 1:-1])]
