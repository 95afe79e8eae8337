"""What instruments' files say: where there is no data, how large a pixel is, and where it lies."""

import csv
import json
import math
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import tifffile
from colour_models import GREY, RED, save, scene
from PIL import Image
from rasterio.transform import Affine

from mmfewshot_ext.apis import FewShotSegInferencer, LeftOutWarning, Support

UTM = dict(crs="EPSG:32633", transform=Affine(0.5, 0, 500_000, 0, -0.5, 4_100_000))
STRIPES = np.asarray(scene(1, 0, 1, 2)[0])
VALID = np.repeat([False, True, True, True], 16)[None].repeat(24, 0)


def table(name):
    return list(csv.DictReader(Path("out", name).read_text("utf-8-sig").splitlines()))


def summary():
    return json.loads(Path("out/summary.json").read_bytes())


def write_map(path, pixels, mask=None, **options):
    """A GeoTIFF as GDAL writes it."""
    Path(path).parent.mkdir(exist_ok=True)
    height, width, count = pixels.shape
    about = dict(UTM, width=width, height=height, count=count, dtype=pixels.dtype) | options
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(path, "w", "GTiff", **about) as file,
    ):
        file.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            file.write_mask(mask)


def write_without_the_first_stripe(path, way):
    """The stripe is still red wherever the way allows, so a model would mark it."""
    if way == "mask page":
        write_map(path, STRIPES, mask=VALID)
    elif way == "alpha":
        write_map(path, np.dstack([STRIPES, VALID * np.uint8(255)]), photometric="RGB", alpha="YES")
    else:
        dtype, value = {"zero": ("u1", 0), "deep": ("i2", -9999), "NaN": ("f4", np.nan)}[way]
        pixels = np.where(VALID[..., None], STRIPES.astype(dtype), np.array(value, dtype))
        write_map(path, pixels, nodata=None if way == "NaN" else value)


WAYS = ["zero", "deep", "NaN", "mask page", "alpha"]


@pytest.mark.parametrize("way", WAYS)
def test_no_data_is_never_marked_measured_or_scored(segment, way):
    write_without_the_first_stripe("q/a.tif", way), save("truth/a.png", scene(1, 0, 1, 2)[1])
    for _ in range(
        2
    ):  # the second time from the first one's result, and with a model that marks all
        assert segment("q --out out --truth truth --cfg-options model.reach=99") == 0
        labels = np.asarray(Image.open("out/a.png"))
        assert np.array_equal(labels > 0, VALID) and labels[0, 40] == 1
        assert sum(float(row["area"]) for row in table("images.csv")) == VALID.sum() / 4
        assert summary()["truth"]["classes"]["1"]["area_ratio"] >= 1
    with rasterio.open("out/a.tif") as placed:
        assert np.array_equal(placed.read_masks(1) > 0, VALID)


@pytest.mark.parametrize("way", WAYS)
def test_no_data_is_not_learnt_from(segment, way):
    write_without_the_first_stripe("q/a.tif", way)
    support = FewShotSegInferencer(segment.config).encode_support("q/a.tif", scene(1, 0, 1, 0)[1])
    assert support.encoded[1]["counts"].tolist() == [16 * 24]


def test_a_no_data_value_in_one_band_and_a_cut_out_photo_are_data(segment):
    pure_red = np.where((STRIPES == RED).all(2, keepdims=True), np.uint8([220, 0, 30]), STRIPES)
    write_map("q/a.tif", pure_red, nodata=0)
    write_map("q/b.tif", np.dstack([STRIPES, 0 * STRIPES[..., 0]]), photometric="RGB", alpha="YES")
    assert segment("q --out out") == 0
    assert [row["count"] for row in table("images.csv")] == ["2", "1"] * 2


@pytest.mark.parametrize("transform", [UTM["transform"], UTM["transform"] * Affine.rotation(30)])
def test_gdal_finds_a_result_at_its_query_s_place(segment, transform):
    write_map("q/a.tif", STRIPES, transform=transform, tiled=True, blockxsize=16, blockysize=16)
    assert segment("q --out out") == 0
    with rasterio.open("q/a.tif") as query, rasterio.open("out/a.tif") as result:
        assert (result.crs, result.transform, result.nodata) == (query.crs, query.transform, 255)
        assert np.array_equal(result.read(1), scene(1, 0, 1, 2)[1])
        assert [*result.sample([query.xy(12, 56)])] == [2]
    assert table("objects.csv")[0]["area"] == "96.0" and table("objects.csv")[0]["unit"] == "m"


@pytest.mark.parametrize(
    "crs, side, top, metres",
    [
        ("EPSG:4326", 1e-5, 60, (0.558, 1.114)),
        ("EPSG:3857", 2, 8_399_738, (1.0025, 1.0008)),  # Web Mercator at 60 degrees north
        ("EPSG:2263", 1, 200_000, (0.3048, 0.3048)),  # in feet
        ("+proj=aea +lat_1=29 +lat_2=45 +lon_0=-96 +units=m", 30, 0, (30, 30)),
        ("EPSG:4326", 1, 70, None),
        ("+proj=mill +units=m", 10, 8_000_000, None),
    ],
)
def test_a_map_is_measured_on_the_ground_or_says_why_not(segment, capsys, crs, side, top, metres):
    write_map("q/a.tif", STRIPES, crs=crs, transform=Affine(side, 0, 10, 0, -side, top))
    assert segment("q --out out") == 0
    row, (width, height) = table("objects.csv")[0], metres or (1, 1)
    assert row["unit"] == ("m" if metres else "px")
    sides = float(row["width"]), float(row["height"])
    assert sides == pytest.approx((16 * width, 24 * height), rel=2e-3)
    assert ("Measured in pixels, since" in capsys.readouterr().out) == (not metres)


def disc(per_micron):
    """A red disc with a radius of 20 micrometres, with so many pixels to one across and down."""
    across, down = per_micron
    y, x = np.mgrid[: 50 * down, : 50 * across] + 0.5
    inside = np.hypot(x / across - 25, y / down - 25) < 20
    return np.where(inside[..., None], np.uint8(RED), np.uint8(GREY))


def write_disc(path, per_micron, kind):
    Path(path).parent.mkdir(exist_ok=True)
    if kind == "ImageJ":
        options = dict(imagej=True, resolution=per_micron, metadata=dict(unit="micron"))
    else:
        sizes = dict(PhysicalSizeX=1 / per_micron[0], PhysicalSizeY=1000 / per_micron[1])
        options = dict(ome=True, metadata=dict(sizes, PhysicalSizeYUnit="nm"))
    tifffile.imwrite(path, disc(per_micron), photometric="rgb", **options)


@pytest.mark.parametrize("kind", ["ImageJ", "OME"])
def test_a_disc_has_one_size_at_any_magnification(segment, capsys, kind):
    for name, per_micron in ("x20", (2, 2)), ("x40", (4, 4)), ("oblong", (6, 2)):
        write_disc(f"q/{name}.tif", per_micron, kind)
    expected = dict(area=400 * math.pi, perimeter=40 * math.pi, centre_x=25, centre_y=25)
    expected |= dict.fromkeys(("diameter", "major_axis", "minor_axis", "width", "height"), 40)
    for _ in range(2):
        assert segment("q --out out") == 0
        assert [row["unit"] for row in table("objects.csv")] == ["um"] * 3
        for row in table("objects.csv"):
            assert {key: float(row[key]) for key in expected} == pytest.approx(expected, rel=0.015)
    assert "square um" in capsys.readouterr().out
    assert segment("q --out out --pixel-size 0.5 0.5") == 0
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "overrides" in line)
    assert "x40.tif (0.25 by 0.25 um)" in line and "oblong" in line and "x20" not in line
    assert segment("q/oblong.tif --out out --overwrite --pixel-size 1 3") == 0
    (row,) = table("objects.csv")
    assert (row["width"], row["height"], row["unit"]) == ("240.0", "240.0", "custom")


def test_dots_per_inch_are_no_size_and_two_units_are_never_added(segment, capsys):
    write_disc("q/a.tif", (2, 2), "ImageJ")
    save("q/b.tif", Image.fromarray(STRIPES), dpi=(300, 300))
    tifffile.imwrite(
        "q/c.tif", STRIPES, imagej=True, resolution=(72, 72), metadata=dict(unit="inch")
    )
    assert segment("q --out out") == 0
    assert [row["unit"] for row in table("images.csv")][::2] == ["um", "px", "px"]
    total = summary()["totals"]["1"]
    assert total["area"] is None and total["areas"] == {"um": 1256, "px": 4 * 384}
    assert "covering 1,256 square um and 1,536 pixels" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*interpret:DeprecationWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("depth", [3, 4])
def test_planes_that_are_read_as_colours_are_named_and_can_be_slices(segment, capsys, depth):
    Path("q").mkdir()
    planes = np.stack([np.full((24, 32), 60 * (n + 1), np.uint8) for n in range(depth)])
    tifffile.imwrite("q/z.tif", planes, photometric="rgb", planarconfig="separate")
    assert segment("q --out out") == 0 and len(summary()["images"]) == 1
    assert "planes of q/z.tif were read as colours" in capsys.readouterr().out
    assert segment("q --out out --slices") == 0 and "as colours" not in capsys.readouterr().out
    assert [row["page"] for row in summary()["images"]] == [1, 2, 3, 4][:depth]
    painted = np.zeros_like(planes)
    painted[1:, :, :16] = 1
    tifffile.imwrite("z.tif", painted, photometric="rgb", planarconfig="separate")
    assert segment("q --support q/z.tif --masks z.tif --slices --out other --truth z.tif") == 0
    assert f"each of the {depth - 1} examples" in capsys.readouterr().out
    inferencer = FewShotSegInferencer(segment.config)
    with pytest.warns(LeftOutWarning, match="add --slices"):
        inferencer("q", inferencer.encode_support("images", "masks"))


def test_a_saved_support_keeps_a_blank_well_blank(segment):
    def well(seed, cells):
        mask = np.zeros((96, 96), np.uint8)
        for place in range(cells):
            cv2.circle(mask, (16 + 30 * place, 48), 7, 1, -1)
        return np.random.default_rng(seed).poisson(400 + 2500.0 * mask).astype(np.uint16), mask

    inferencer = FewShotSegInferencer(segment.config)
    inferencer.encode_support(*zip(well(0, 3), well(1, 0), strict=True)).save("saved")
    queries = [well(2, 0)[0], well(3, 2)[0]]
    assert list(map(len, inferencer(queries, "saved")["objects"])) == [0, 2]
    assert Support.load("saved").look.noise < 3  # the blank example has no say in it


def test_no_data_counts_in_no_band_s_mean_and_in_no_correction(segment):
    bands = np.dstack([STRIPES, np.full(VALID.shape, 50)]).astype(np.int16)
    bands[~VALID], bands[:4, :, 3] = -9999, -9999
    write_map("q/a.tif", bands, nodata=-9999)
    assert segment("q --out out --bands 1 2 3") == 0
    save("out/a.png", np.ones(VALID.shape, np.uint8))
    assert segment("q --out out --bands 1 2 3") == 0
    (row,) = table("objects.csv")
    assert (float(row["area"]), float(row["mean_4"])) == (VALID.sum() / 4, 50)
