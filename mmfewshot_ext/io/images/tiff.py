"""The pages of a TIFF file, with their bands as scientific instruments save them."""

import contextlib
import functools
import math
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image
from tifffile import PHOTOMETRIC

from mmfewshot_ext.errors import FewShotError

from .calibration import pixel_size
from .decoded import MAX_BYTES, Pages, Stored, check_size

_JPEG = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
_READ_AS_STORED = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_MAP_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)  # GeoTIFF's, and a satellite's RPC


class _Page(NamedTuple):
    """Some ``planes`` of a ``series``, or only one ``band`` of those."""

    series: Any
    planes: list[int]
    band: int | None = None


def tiff_pages(file: IO[bytes], name: str, slices: bool, stack: contextlib.ExitStack) -> Pages:
    """Every page of a file, without its thumbnails, masks and the smaller levels of a pyramid."""
    tiff = stack.enter_context(tifffile.TiffFile(file))
    _check_complete(tiff)
    if own_part := tiff.is_ome and _without_other_files(tiff):
        file.seek(0)
        tiff = stack.enter_context(tifffile.TiffFile(file, omexml=own_part))
    images = [series for series in tiff.series if not series.keyframe.is_mask] or tiff.series
    pages: list[_Page] = []
    for series in [each for each in images if not each.keyframe.is_reduced] or images:
        first = series.keyframe
        check_size(name, first.imagelength, first.imagewidth)
        if first.imagedepth > 1:
            raise ValueError("it is a tiled volume: save it as a stack of pages")
        for planes in _planes_by_page(series, slices).tolist():
            if own_part:
                planes = [number for number in planes if series[number] is not None]
            if len(planes) * first.nbytes > MAX_BYTES:
                raise FewShotError(
                    f"{name} is larger than the limit of {MAX_BYTES // 10**9} GB for one page"
                )
            if planes and slices and _has_colour_planes(first):
                pages += [_Page(series, planes, band) for band in range(first.samplesperpixel)]
            elif planes:
                pages.append(_Page(series, planes))
    if tiff.series[0].kind == "generic":  # tifffile groups such pages by size, not by order
        pages.sort(key=lambda page: page.series[page.planes[0]].treeindex)
    size_in = functools.cache(lambda place: pixel_size(tiff, tiff.series[place]))

    def read(index: int) -> Stored:
        series, planes, band = pages[index]
        stored = _read(series, planes)
        if band is not None:
            stored = stored._replace(pixels=stored.pixels[..., [band]], alpha=False)
        return stored._replace(
            valid=_mask_of(tiff, series, planes[0]),
            pixel_size=size_in(tiff.series.index(series)),
            map_tags=_map_tags(series.keyframe),
        )

    first = pages[0].series.keyframe
    is_measured = first.is_geotiff or tiff.is_ome or tiff.is_imagej
    in_colour = _has_colour_planes(first) and not slices
    return Pages(len(pages), read, first.is_geotiff, is_measured, in_colour)


def _without_other_files(tiff: Any) -> str | None:
    """The description of one file of an OME-TIFF set, without the planes that lie in the others."""
    root, is_of_a_set = ElementTree.fromstring(tiff.ome_metadata), False
    for pixels in root.iterfind(".//{*}Pixels"):
        for planes in pixels.findall("{*}TiffData[{*}UUID]"):
            holder = planes.find("{*}UUID")
            assert holder is not None
            own = holder.text == root.get("UUID")
            if not (own or (root.get("UUID") is None and holder.get("FileName") == tiff.filename)):
                pixels.remove(planes)
                is_of_a_set = True
    return ElementTree.tostring(root, "unicode") if is_of_a_set else None


def _has_colour_planes(page: Any) -> bool:
    """Whether this is how tifffile saves three or four slices, unless it is told otherwise."""
    is_planar = page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
    return is_planar and page.photometric == PHOTOMETRIC.RGB and not page.is_geotiff


def _mask_of(tiff: Any, series: Any, plane: int) -> np.ndarray | None:
    """The page of an image's size that says which of its pixels are valid, as GDAL writes it."""
    size = series.keyframe.imagelength, series.keyframe.imagewidth
    for masks in tiff.series:
        if masks.keyframe.is_mask and masks is not series and masks.keyframe.shape == size:
            return _plane(masks, min(plane, len(masks) - 1))[..., 0] > 0
    return None


def _map_tags(page: Any) -> tuple:
    tags = [page.tags[code] for code in _MAP_TAGS if page.is_geotiff and code in page.tags]
    return tuple((tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags)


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


def _planes_by_page(series: Any, slices: bool) -> np.ndarray:
    """A row of plane numbers for each page. A microscope's channels are the bands of one page."""
    planes = np.arange(series.size // series.keyframe.size)
    if _has_bands_last(series):
        return planes[None]
    across = series.shape[: series.ndim - series.keyframe.ndim]
    channel = series.axes.find("C", 0, len(across))
    if slices or channel < 0 or math.prod(across) != len(planes):
        return planes[:, None]
    return np.moveaxis(planes.reshape(across), channel, -1).reshape(-1, across[channel])


def _plane(series: Any, number: int) -> np.ndarray:
    """One plane as H x W x C."""
    first = series.keyframe
    if series.is_truncated:  # ImageJ describes only the first plane of a stack over 4 GB
        tiff, start = series.parent, series.dataoffset + number * first.nbytes
        pixels = tiff.filehandle.read_array(tiff.byteorder + first.dtype.char, first.size, start)
    else:
        page = series[number]
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends) > page.parent.filehandle.size:  # tifffile would read the rest as black
            raise ValueError("it is cut short")
        pixels = page.asarray()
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
        # A GeoTIFF's own tags say how it lies, and GDAL reads no others.
        orientation=1 if first.is_geotiff else int(first.tags.valueof("Orientation", 1)),
        lossy=lossy,
        white_is_zero=kind == PHOTOMETRIC.MINISWHITE,
        no_data=None if no_data is None else float(no_data),
        channels=len(planes) > 1,
    )
