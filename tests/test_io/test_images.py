import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.images import list_images, read_image

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
BGR, GREY = RGB[..., ::-1], RGB[..., 0]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "CMYK"])
def test_a_path_a_pil_image_and_an_array_agree(tmp_path, mode):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / "图.tif")
    for source in (tmp_path / "图.tif", str(tmp_path / "图.tif"), image, BGR, BGR / 255):
        assert np.array_equal(read_image(source), BGR)


@pytest.mark.parametrize("dtype, factor", [("u1", 1), ("u2", 1), ("u2", 16), ("u2", 257)])
def test_grey_of_8_12_and_16_bits(tmp_path, dtype, factor):
    array = GREY.astype(dtype) * factor
    Image.fromarray(array).save(tmp_path / "a.png")
    for source in (tmp_path / "a.png", Image.fromarray(array), array):
        assert np.array_equal(read_image(source), np.dstack([GREY] * 3))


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


@pytest.mark.parametrize("array", [RGB.T, RGB[:0], RGB / 2, RGB * np.nan, RGB - 1000.0])
def test_arrays_that_are_no_image_are_refused(array):
    with pytest.raises(FewShotError, match=r"^the image (has the shape|holds values)"):
        read_image(array)


def test_stray_files_are_not_listed(tmp_path):
    for name in ("b.JPG", "é.png", "._b.JPG", "Thumbs.db", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "folder.png").mkdir()
    assert [path.name for path in list_images(tmp_path)] == ["b.JPG", "é.png"]
