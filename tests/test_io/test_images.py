import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import DATA

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.images import decoded, read_image
from mmfewshot_ext.labelling.queries import Queries

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
BGR, GREY = RGB[..., ::-1], RGB[..., 0]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "CMYK"])
def test_a_path_a_pil_image_and_an_array_agree(tmp_path, mode):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / "图.tif")
    for source in (tmp_path / "图.tif", str(tmp_path / "图.tif"), image, BGR):
        assert np.array_equal(read_image(source), BGR)


def full_range(seed=0):
    """An RGB picture with so much black and white that stretching it changes nothing."""
    picture = np.random.default_rng(seed).integers(0, 256, (40, 50, 3), np.uint8)
    picture[0], picture[1] = 0, 255
    return picture


DEEP = full_range()


def differs_by(picture, rgb):
    return np.abs(picture.astype(int) - np.atleast_3d(rgb)[..., ::-1]).max()


@given(st.integers(0, 99), st.floats(1e-6, 1e6), st.floats(-1e6, 1e6), st.booleans())
def test_no_gain_or_offset_changes_a_deep_image(seed, gain, offset, grey):
    values = np.random.default_rng(seed).gamma(2, 30, (40, 50, 1 if grey else 3))
    difference = read_image(values * gain + offset).astype(int) - read_image(values)
    assert np.abs(difference).max() <= 1 and (difference != 0).mean() < 0.01


@given(st.sampled_from(["u2", "i2", ">u2", "u4", "i4", "i8", "f4", "f8"]), st.data())
def test_no_number_type_gain_or_offset_changes_a_deep_file(dtype, data):
    gain = data.draw(st.integers(1, 64))
    offset = data.draw(st.integers(0 if "u" in dtype else -16000, 16000))
    values, file = (DEEP.astype(int) * gain + offset).astype(dtype), io.BytesIO()
    if data.draw(st.booleans()):
        tifffile.imwrite(
            file, values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
        )
    else:
        tifffile.imwrite(file, values, photometric="rgb", compression="lzw")
    file.seek(0)
    assert differs_by(read_image(file), DEEP) == 0


@pytest.mark.parametrize("name", ["a.png", "a.ppm", "a.tif"])
@pytest.mark.parametrize("gain", [1, 4, 16, 257])
def test_colour_of_8_to_16_bits_in_16(tmp_path, name, gain):
    cv2.imwrite(str(tmp_path / name), DEEP[..., ::-1].astype("u2") * gain)
    assert differs_by(read_image(tmp_path / name), DEEP) == 0


@pytest.mark.parametrize("hot", [4200, 65535])
def test_a_hot_pixel_changes_only_itself(tmp_path, hot):
    values = DEEP[..., 0].astype("u2") * 16
    values[1, 5] = hot
    Image.fromarray(values).save(tmp_path / "a.png")
    assert differs_by(read_image(tmp_path / "a.png"), DEEP[..., 0]) == 0


def test_missing_data_is_black_and_has_no_say_in_the_range(tmp_path):
    values, expected = DEEP[..., 0].astype("f4"), DEEP[..., 0].copy()
    values[20:], expected[20:] = np.nan, 0
    assert differs_by(read_image(values), expected) == 0
    tags = [(42113, "s", 0, "-9999", True)]  # GDAL's tag for the value that means "no data"
    tifffile.imwrite(tmp_path / "a.tif", np.nan_to_num(values, nan=-9999), extratags=tags)
    assert differs_by(read_image(tmp_path / "a.tif"), expected) == 0


def test_rare_specks_on_an_even_ground_stay_visible():
    values = np.full((100, 100), 1000, np.uint16)
    values[0, :2] = 900, 1100
    assert read_image(values)[0, :3, 0].tolist() == [0, 255, 128]


@pytest.mark.parametrize("layout", ["contig", "separate", "channels", "as tifffile saves it"])
def test_many_bands_need_the_option(tmp_path, layout):
    bands, path = np.dstack([DEEP] + [full_range(1)] * 3).astype("u2") * 9, tmp_path / "a.tif"
    first = bands.transpose(2, 0, 1)
    if layout == "channels":
        tifffile.imwrite(path, first, imagej=True, metadata={"axes": "CYX"})
    elif layout in ("contig", "separate"):
        array = bands if layout == "contig" else first
        tifffile.imwrite(path, array, photometric="minisblack", planarconfig=layout)
    else:
        tifffile.imwrite(path, bands)
    with pytest.raises(FewShotError, match=r"a\.tif has 12 bands.*--bands"):
        read_image(path)
    assert differs_by(read_image(path, bands=[3, 2, 1]), DEEP[..., ::-1]) == 0
    assert differs_by(read_image(path, bands=[2]), DEEP[..., 1]) == 0
    with pytest.raises(FewShotError, match="asks for band 13"):
        read_image(path, bands=[13])


def test_a_microscopes_fourth_channel_is_not_dropped_in_silence(tmp_path):
    channels = np.stack([0 * DEEP[..., 0]] * 3 + [DEEP[..., 0]])
    tifffile.imwrite(tmp_path / "a.tif", channels, imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(FewShotError, match=r"has 4 bands .* --bands"):
        read_image(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif", bands=[4])[..., 0], DEEP[..., 0])


def test_a_fourth_band_is_opacity_only_if_the_file_says_so(tmp_path):
    bands = np.dstack([DEEP, full_range(1)[..., 0]])
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    assert differs_by(read_image(tmp_path / "a.tif"), DEEP) == 0


@pytest.mark.parametrize("mode", ["P", "1", "L", "LA", "RGB"])
def test_ordinary_tiff_files_look_as_in_pillow(tmp_path, mode):
    image = Image.fromarray(DEEP).convert(mode)
    image.save(tmp_path / "a.tif", compression="group4" if mode == "1" else "packbits")
    assert differs_by(read_image(tmp_path / "a.tif"), np.asarray(image.convert("RGB"))) == 0


@pytest.mark.parametrize("name", ["a.heic", "a.avif", "a.jpg"])
def test_a_phones_photo_is_turned_once(tmp_path, name):
    photo, exif = Image.fromarray(RGB[:2, :3]).resize((96, 64)), Image.Exif()
    exif[0x0112] = 6
    photo.save(tmp_path / name, quality=95, exif=exif.tobytes())
    upright = np.rot90(np.asarray(photo), -1)[..., ::-1]
    assert np.abs(read_image(tmp_path / name).astype(int) - upright).mean() < 4


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_every_orientation_is_pillows(tmp_path, name, orientation):
    image = Image.fromarray(RGB)
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / name, exif=image.getexif())
    assert differs_by(read_image(tmp_path / name), np.asarray(ImageOps.exif_transpose(image))) == 0


def test_an_alpha_channel_that_hides_everything_is_not_obeyed():
    assert np.array_equal(read_image(np.dstack([BGR, 0 * GREY])), BGR)


def test_white_shows_through_what_is_transparent():
    rgba = np.array([[[10, 20, 30, 255], [0, 0, 0, 0], [0, 0, 0, 128]]], np.uint8)
    expected = [[[30, 20, 10], [255, 255, 255], [127, 127, 127]]]
    assert read_image(Image.fromarray(rgba)).tolist() == expected
    assert read_image(rgba[..., [2, 1, 0, 3]]).tolist() == expected


def test_exif_turns_the_result_but_not_the_callers_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_image(tmp_path / "a.png"), BGR)
    assert np.array_equal(read_image(tmp_path / "a.png", upright=False), np.rot90(BGR))
    with Image.open(tmp_path / "a.png") as image:
        assert np.array_equal(read_image(image), BGR)
        assert image.size == (6, 9)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 50_000])
def test_the_pixel_limit_holds_before_decoding(tmp_path, side):
    buffer, limit = io.BytesIO(), Image.MAX_IMAGE_PIXELS
    Image.new("L", (1, 1)).save(buffer, "PNG")
    data = bytearray(buffer.getvalue())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(FewShotError, match=r"a\.png is larger than the limit of 150 megapixels"):
        read_image(tmp_path / "a.png")
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "WEBP"])
@pytest.mark.parametrize("share", [0, 0.1, 0.7])
def test_a_truncated_file_gets_one_line(tmp_path, kind, share):
    buffer = io.BytesIO()
    Image.fromarray(RGB).resize((90, 60)).save(buffer, kind)
    (tmp_path / "cut.jpg").write_bytes(buffer.getvalue()[: int(share * buffer.tell())])
    with pytest.raises(FewShotError, match=r"^Cannot read \S*cut\.jpg as an image: .+$"):
        read_image(tmp_path / "cut.jpg")


@pytest.mark.parametrize("array", [RGB.T, RGB[:0], RGB * np.nan, RGB * 1j])
def test_arrays_that_are_no_image_are_refused(array):
    with pytest.raises(FewShotError, match=r"^the image (has|holds)"):
        read_image(array)


def test_a_format_that_is_not_read_is_named(tmp_path):
    (tmp_path / "scan.nii.gz").touch()
    with pytest.raises(FewShotError, match="is in NIfTI format, which is not read"):
        read_image(tmp_path / "scan.nii.gz")


LEVELS = [20, 120, 220]


def write_pages(path, levels=LEVELS):
    frames = [np.full((32, 48, 3), level, np.uint8) for level in levels]
    if path.suffix in (".avi", ".mp4"):
        codec = cv2.VideoWriter_fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v"))
        video = cv2.VideoWriter(str(path), codec, 10, (48, 32))
        for frame in frames:
            video.write(frame)
        video.release()
    elif path.stem == "imagej":  # as it saves a stack of over 4 GB
        stack = np.stack(frames)[..., 0]
        tifffile.imwrite(path, stack, imagej=True, truncate=True, metadata={"axes": "TYX"})
    elif path.stem == "appended":
        for frame in frames:
            tifffile.imwrite(path, frame, append=True)
    else:
        first, *others = map(Image.fromarray, frames)
        first.save(path, save_all=True, append_images=others)
    return path


@pytest.mark.parametrize(
    "name", ["a.tif", "imagej.tif", "appended.tif", "a.gif", "a.png", "a.avi", "a.mp4"]
)
def test_every_page_and_frame_is_a_query(tmp_path, name):
    queries = Queries(write_pages(tmp_path / name))
    assert [query.page for query in queries.read()] == [1, 2, 3] and queries.total == 3
    assert [query.picture.pixels.mean() for query in queries.read()] == pytest.approx(LEVELS, abs=5)
    with pytest.raises(FewShotError, match="holds 3 pages"):
        read_image(tmp_path / name)


def test_pages_of_different_sizes_keep_their_order(tmp_path):
    first, *others = (Image.new("L", (width, 4)) for width in (5, 9, 5))
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert [query.picture.pixels.shape[1] for query in Queries(tmp_path).read()] == [5, 9, 5]


def test_a_depth_map_or_a_pyramid_is_no_page(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(DEEP, metadata=None)
        tiff.write(DEEP[::3, ::5], subfiletype=1, metadata=None)
    write_pages(tmp_path / "b.mpo").rename(tmp_path / "b.jpg")
    assert [query.page for query in Queries(tmp_path).read()] == [None, None]


@pytest.mark.parametrize("name", ["a.tif", "a.avi", "a.mp4"])
def test_a_stack_or_video_that_is_cut_short_is_an_error(tmp_path, name):
    path = write_pages(tmp_path / name, LEVELS * 30)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    errors = [query.error for query in Queries(path).read() if query.error]
    assert len(errors) == 1 and name in errors[0]


@pytest.mark.parametrize("name", ["a.tif", "a.avi"])
def test_a_frame_past_the_pixel_limit_gets_one_line(tmp_path, monkeypatch, name):
    monkeypatch.setattr(decoded, "MAX_PIXELS", 32 * 48 - 1)
    (query,) = Queries(write_pages(tmp_path / name)).read()
    assert "is larger than the limit" in query.error


@pytest.mark.parametrize(
    "name, frames", [("trimmed.mp4", 25), ("variable_rate.mkv", 15), ("longer_sound.mkv", 10)]
)
def test_a_whole_video_is_read_whatever_its_header_counts(tmp_path, name, frames):
    """These were made by FFmpeg from a grey picture."""
    path = DATA / "videos" / name
    assert [query.error for query in Queries(path).read()] == [None] * frames
    (tmp_path / name).write_bytes(path.read_bytes()[:-100])
    assert name in [*Queries(tmp_path).read()][-1].error


@pytest.mark.parametrize("layout", [dict(tile=(16, 16)), dict(rowsperstrip=4), {}])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_tiff_that_is_cut_short_is_refused(tmp_path, layout, compression):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, DEEP, compression=compression, **layout)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(FewShotError, match="cut short"):
        read_image(path)


@pytest.mark.parametrize("channels", [1, 2])
def test_each_file_of_an_ome_set_gives_its_own_planes(tmp_path, channels):
    planes = "".join(
        f'<TiffData FirstT="{time}" FirstC="{channel}" IFD="{channel}" PlaneCount="1">'
        f'<UUID FileName="t{time}.ome.tif">urn:uuid:{time}</UUID></TiffData>'
        for time in range(3)
        for channel in range(channels)
    )
    for time, level in enumerate(LEVELS):
        about = (
            '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{time}">'
            '<Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint8" PhysicalSizeX="0.5" '
            f'SizeX="9" SizeY="6" SizeC="{channels}" SizeZ="1" SizeT="3">'
            f"{planes}</Pixels></Image></OME>"
        )
        pixels, path = np.full((channels, 6, 9), level, np.uint8), tmp_path / f"t{time}.ome.tif"
        tifffile.imwrite(path, pixels, description=about, metadata=None, photometric="minisblack")
    pictures = [query.picture for query in Queries(tmp_path).read()]
    assert [picture.pixels.max() for picture in pictures] == LEVELS
    assert {picture.pixel_size[:3] for picture in pictures} == {(0.5, 0.5, "um")}
    (tmp_path / "alone").mkdir()
    assert read_image(path.rename(tmp_path / "alone/a.tif")).max() == LEVELS[-1]
