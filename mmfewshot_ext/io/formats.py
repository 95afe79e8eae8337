"""The kinds of file that are read, and the names of well-known kinds that are not."""

from pathlib import Path

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm"}
    | {".tif", ".tiff", ".webp"}
)
VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"})
ANNOTATION_SUFFIXES = frozenset({".csv", ".json", ".txt", ".xml"})

ANNOTATION_FORMATS = "mask images, LabelMe or COCO JSON, YOLO, VOC XML or a CSV file of boxes"

_OTHER_FORMATS = {
    "camera raw": ".arw .cr2 .cr3 .dng .nef .orf .raf .rw2",
    "DICOM": ".dcm .dicom",
    "FITS": ".fit .fits",
    "GeoJSON": ".geojson",
    "HDF5": ".h5 .hdf5",
    "ImageJ ROI": ".roi",
    "JPEG 2000": ".jp2",
    "JPEG XL": ".jxl",
    "MATLAB": ".mat",
    "NIfTI": ".nii",
    "NRRD": ".nrrd",
    "NumPy": ".npy .npz",
    "OpenEXR": ".exr",
    "PDF": ".pdf",
    "SVG": ".svg",
    "ZIP": ".zip",
    "a microscope maker's own": ".czi .lif .nd2 .ndpi .oib .svs",
    "an image editor's own": ".kra .psd .xcf",
    "a spreadsheet program's own": ".ods .xls .xlsx",
}
_NAMES = {ending: name for name, endings in _OTHER_FORMATS.items() for ending in endings.split()}


def suffix(path: Path) -> str:
    """A path's suffix in lower case."""
    return path.suffix.lower()


def other_format(path: Path) -> str | None:
    """The start of an error message, if the file's name shows a format that is not read."""
    name = _NAMES.get(suffix(path.with_suffix("") if suffix(path) == ".gz" else path))
    return name and f"{path} is in {name} format, which is not read"
