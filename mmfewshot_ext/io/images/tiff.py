"""The pages of a TIFF file, with their bands as scientific instruments save them."""

import math
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC

from mmfewshot_ext.errors import FewShotError

from .stored import MAX_BYTES, Pages, Stored, check_size

_JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_READ_AS_STORED = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)


def tiff_pages(tiff: tifffile.TiffFile, name: str) -> Pages:
    """Every page of a file, without its thumbnails and the smaller levels of a pyramid."""
    _check_complete(tiff)
    full_size = [series for series in tiff.series if not series.keyframe.is_reduced]
    pages = []
    for series in full_size or tiff.series:
        first = series.keyframe
        check_size(name, first.imagelength, first.imagewidth)
        if first.imagedepth > 1:
            raise ValueError("it is a tiled volume: save it as a stack of pages")
        for planes in _planes_by_page(series):
            if len(planes) * first.nbytes > MAX_BYTES:
                raise FewShotError(
                    f"{name} is larger than the limit of {MAX_BYTES // 10**9} GB for one page"
                )
            pages.append((series, planes.tolist()))
    if tiff.series[0].kind == "generic":  # tifffile groups such pages by size, not by order
        pages.sort(key=lambda page: page[0][page[1][0]].treeindex)
    return Pages(len(pages), lambda index: _read(*pages[index]))


def _check_complete(tiff: Any) -> None:
    """tifffile reads a stack that was cut short as a shorter stack, and only logs it."""
    if not len(tiff.pages):
        raise ValueError("it is damaged, and holds no page")
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise ValueError(f"it is cut short after page {len(tiff.pages)}")


def _has_bands_last(series: Any) -> bool:
    """Whether tifffile was given an H x W x bands array, which it stores as H narrow pages."""
    return (
        series.kind == "shaped"
        and series.axes == "QYX"
        and series.shape[2] < min(32, *series.shape[:2])
    )


def _planes_by_page(series: Any) -> np.ndarray:
    """A row of plane numbers for each page. A microscope's channels are the bands of one page."""
    planes = np.arange(series.size // series.keyframe.size)
    if _has_bands_last(series):
        return planes[None]
    across = series.shape[: series.ndim - series.keyframe.ndim]
    channel = series.axes.find("C", 0, len(across))
    if channel < 0 or math.prod(across) != len(planes):
        return planes[:, None]
    return np.moveaxis(planes.reshape(across), channel, -1).reshape(-1, across[channel])


def _plane(series: Any, number: int) -> np.ndarray:
    """One plane as H x W x C."""
    first = series.keyframe
    if series.is_truncated:  # ImageJ describes only the first plane of a stack over 4 GB
        tiff, start = series.parent, series.dataoffset + number * first.nbytes
        pixels = tiff.filehandle.read_array(tiff.byteorder + first.dtype.char, first.size, start)
    else:
        pixels = series[number].asarray()
    separate, _, height, width, interleaved = first.shaped
    pixels = pixels.reshape(separate, height, width, interleaved)
    return np.moveaxis(pixels, 0, 2).reshape(height, width, -1)


def _read(series: Any, numbers: list[int]) -> Stored:
    first, planes = series.keyframe, [_plane(series, number) for number in numbers]
    if _has_bands_last(series):
        return Stored(np.stack(planes)[..., 0])
    pixels = planes[0] if len(planes) == 1 else np.concatenate(planes, 2)
    kind, lossy, palette = first.photometric, first.compression in _JPEG, None
    if kind == PHOTOMETRIC.PALETTE:
        palette = np.full((first.colormap.shape[1], 4), 255, np.uint8)
        palette[:, :3] = first.colormap.T >> (8 if first.colormap.max() > 255 else 0)
        pixels = pixels.view(np.uint8) if pixels.dtype == bool else pixels
    elif kind == PHOTOMETRIC.SEPARATED and pixels.dtype == np.uint8 and pixels.shape[2] == 4:
        ink = Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes())
        pixels = np.asarray(ink.convert("RGB"))
    elif kind not in _READ_AS_STORED and not (lossy and kind == PHOTOMETRIC.YCBCR):
        raise ValueError(f"{PHOTOMETRIC(kind).name} colours are not read: save it as RGB")
    no_data = first.tags.valueof("GDAL_NODATA")
    return Stored(
        pixels,
        alpha=bool(first.extrasamples) and first.extrasamples[-1] in _ALPHA,
        palette=palette,
        orientation=int(first.tags.valueof("Orientation", 1)),
        lossy=lossy,
        white_is_zero=kind == PHOTOMETRIC.MINISWHITE,
        no_data=None if no_data is None else float(no_data),
        channels=len(planes) > 1,
    )
