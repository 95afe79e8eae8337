"""The size of a pixel, as an ImageJ, OME-TIFF or GeoTIFF file states it."""

import math
from typing import Any

import numpy as np
import tifffile

from .decoded import PixelSize

TOLERANCE = 0.01
"""The share by which a pixel's true area may differ from the one that is reported."""

_SPELLINGS = {
    **dict.fromkeys(("micron", "microns", "micrometer", "µm", "μm", "\\u00B5m"), "um"),
    **dict.fromkeys(("Å", "Å", "\\u00C5"), "angstrom"),
    "meter": "m",
}
_METRES = {"pm": 1e-12, "angstrom": 1e-10, "nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 0.01, "m": 1}
# ImageJ takes a screen's or a printer's dots per inch for a calibration, and saves them as one.
_NO_UNITS = ("", "pixel", "pixels", "inch", "inches")
_USER_DEFINED = 32767
# GeoTIFF's numbers for the equal-area projections, and for those that are made for one region.
_TRUE_TO_SCALE = (10, 11, 24, 28, 1, 3, 8, 9, 16)


def pixel_size(tiff: Any, series: Any) -> PixelSize | None:
    """The size of a pixel in one of a file's series, if the file says anything of it."""
    page = series.keyframe
    if page.is_geotiff:
        return _on_the_ground(page.geotiff_tags, page.imagelength, page.imagewidth)
    if series.kind == "ome":
        images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        images = images if isinstance(images, list) else [images]
        place = tiff.series.index(series) if len(images) == len(tiff.series) else None
        stated = images if place is None else [images[place]]
        sizes = {_in_ome(image["Pixels"]) for image in stated}
        return sizes.pop() if len(sizes) == 1 else _unknown("its images differ in their scale")
    if tiff.is_imagej and all(page.resolution):
        about = tiff.imagej_metadata
        width, height = (1 / per_unit for per_unit in page.resolution)
        return _sized(width, about.get("unit", ""), height, about.get("yunit", about.get("unit")))
    return None


def _in_ome(pixels: dict[str, Any]) -> PixelSize | None:
    if "PhysicalSizeX" not in pixels:
        return None
    width, unit = pixels["PhysicalSizeX"], pixels.get("PhysicalSizeXUnit", "um")
    if "PhysicalSizeY" not in pixels:
        return _sized(width, unit, width, unit)
    return _sized(width, unit, pixels["PhysicalSizeY"], pixels.get("PhysicalSizeYUnit", "um"))


def _sized(width: Any, unit: Any, height: Any, height_unit: Any) -> PixelSize | None:
    unit, height_unit = (_SPELLINGS.get(str(each), str(each)) for each in (unit, height_unit))
    if unit.lower() in _NO_UNITS:
        return None
    width, height = float(width), float(height)
    if unit != height_unit:
        if not {unit, height_unit} <= _METRES.keys():
            return _unknown(f"its two axes are in {unit} and in {height_unit}")
        height *= _METRES[height_unit] / _METRES[unit]
    if not (0 < width < math.inf and 0 < height < math.inf):
        return _unknown(f"it gives a pixel the size {width:g} by {height:g}")
    return PixelSize(width, height, unit)


def _in_metres(sides: np.ndarray) -> PixelSize:
    width, height = (float(f"{side:.9g}") for side in sides)
    return PixelSize(width, height, "m")


def _unknown(why: str) -> PixelSize:
    return PixelSize(why_in_pixels=why)


def _on_the_ground(tags: dict[str, Any], height: int, width: int) -> PixelSize:
    """In metres: as on the map where that is true to scale, and otherwise on the ground."""
    import pyproj  # slow to import, and seldom needed

    if "ModelTransformation" in tags:
        to_map = np.array(tags["ModelTransformation"])[:2, [0, 1, 3]]
    elif "ModelPixelScale" in tags and "ModelTiepoint" in tags:
        column, row, _, x, y, _ = np.ravel(tags["ModelTiepoint"])[:6]
        across, down = tags["ModelPixelScale"][:2]
        to_map = np.array([[across, 0, x - column * across], [0, -down, y + row * down]])
    else:
        return _unknown("it is placed on the map by control points alone")
    sides = np.hypot(*to_map[:, :2])
    if abs(np.linalg.det(to_map[:, :2])) < (1 - TOLERANCE) * sides.prod():
        return _unknown("its pixels are not rectangles")
    is_projected = tags.get("GTModelTypeGeoKey") == 1
    code = tags.get("ProjectedCSTypeGeoKey" if is_projected else "GeographicTypeGeoKey")
    try:
        system = pyproj.CRS.from_epsg(int(code or _USER_DEFINED))
    except pyproj.exceptions.CRSError:
        keeps_sizes = tags.get("ProjCoordTransGeoKey") in _TRUE_TO_SCALE
        if is_projected and keeps_sizes and tags.get("ProjLinearUnitsGeoKey") == 9001:  # metres
            return _in_metres(sides)
        return _unknown("its coordinate system has no EPSG code")

    # A pixel and its two neighbours: at the centre, and at each corner.
    places = [(width / 2, height / 2), (0, 0), (width, 0), (0, height), (width, height)]
    pixels = np.array([[(x, y, 1), (x + 1, y, 1), (x, y + 1, 1)] for x, y in places])
    to_degrees = pyproj.Transformer.from_crs(system, "EPSG:4326", always_xy=True)
    longitudes, latitudes = to_degrees.transform(*np.moveaxis(pixels @ to_map.T, 2, 0))
    globe, corner = pyproj.Geod(ellps="WGS84"), [0, 0]
    start, ends = (
        (longitudes[:, corner], latitudes[:, corner]),
        (longitudes[:, 1:], latitudes[:, 1:]),
    )
    bearings, _, lengths = globe.inv(*start, *ends)
    areas = lengths.prod(1) * np.abs(np.sin(np.radians(bearings[:, 0] - bearings[:, 1])))
    if system.is_projected:
        sides *= system.axis_info[0].unit_conversion_factor
        if (np.abs(areas / sides.prod() - 1) <= TOLERANCE).all():
            return _in_metres(sides)
    if (np.abs(areas - lengths[0].prod()) < TOLERANCE * areas[0]).all():
        return _in_metres(lengths[0])
    return _unknown("the ground that a pixel covers varies too much across the map")
