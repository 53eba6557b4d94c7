import numpy as np
import pytest
from PIL import Image

from cosem_bench.data.datasets import open_dataset
from cosem_bench.errors import InputError
from tests.writers import flights_of, save_image, write_ddos, write_midair_split, write_own_flight

FILES = [
    (write_midair_split, "color_left/*01/000008.JPEG"),
    (write_midair_split, "stereo_disparity/*01/000008.PNG"),
    (write_midair_split, "segmentation/*01/000008.PNG"),
    (write_ddos, "data/test/park/1/image/2.png"),
    (write_ddos, "data/test/park/1/depth/2.png"),
    (write_own_flight, "flight1/depth/*.100000.npy"),
    (write_own_flight, "flight1/labels/*.100000.png"),
]
DAMAGE = {
    "empty": lambda content: b"",
    "halved": lambda content: content[: len(content) // 2],
    "nearly whole": lambda content: content[:-40],
    "text": lambda content: b"version https://git-lfs.github.com/spec/v1\n",
}


def refusal(root):
    with pytest.raises(InputError) as caught:
        flights_of(open_dataset(root, need_motion=False))
    return str(caught.value)


@pytest.mark.parametrize(("write", "pattern"), FILES)
def test_a_damaged_file_gives_one_message_and_no_noise(tmp_path, small_flights, write, pattern, capfd):
    (path,) = write(small_flights, tmp_path).glob(pattern)
    content = path.read_bytes()
    for damage in DAMAGE.values():
        path.write_bytes(damage(content))
        assert str(path) in refusal(tmp_path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("file", "array", "cause"),
    [
        (1, np.full((48, 48), np.nan, np.float16).view(np.uint16), "non-finite"),
        (1, np.full((48, 48), -2, np.float16).view(np.uint16), "negative"),
        (1, np.ones((48, 48), np.uint8), "16-bit"),
        (1, np.ones((24, 24), np.uint16), "is 24x24"),
        (2, np.full((384, 384), 9, np.uint8), "the value 9"),
        (2, np.full((48, 48), 14, np.uint8), "the value 14"),
        (2, np.full((48, 48, 3), (0, 128, 0), np.uint8), "colour image"),
        (3, np.ones((48, 48), np.uint16), "as a depth map does"),
        (3, np.ones((48, 40, 3), np.uint8), "is 40x48"),
        (5, np.full((48, 48), np.nan), "no finite"),
        (5, np.full((48, 48), -1.0), "negative"),
        (5, np.ones((48, 40)), r"shape (48, 40)"),
        (5, np.full((48, 48), None), "object"),
        (6, np.full((48, 48), 99, np.uint8), "the value 99"),
    ],
)
def test_a_file_of_the_wrong_kind_or_shape_is_refused(tmp_path, small_flights, file, array, cause):
    write, pattern = FILES[file]
    (path,) = write(small_flights, tmp_path).glob(pattern)
    (np.save if path.suffix == ".npy" else save_image)(path, array)
    assert cause in refusal(tmp_path)


def test_one_changed_bit_in_a_png_is_noticed(tmp_path, small_flights):
    (path,) = write_ddos(small_flights, tmp_path).glob(FILES[4][1])
    content = bytearray(path.read_bytes())
    content[-30] ^= 1
    path.write_bytes(content)
    assert "checksum" in refusal(tmp_path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    Image.new("1", (10_000, 10_000)).save(tmp_path / "0.png")
    assert "over the limit of 64,000,000 pixels" in refusal(tmp_path)


def test_exif_rotation_is_ignored_and_a_palette_gives_its_indices(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (6, 4), 50).save(tmp_path / "a.jpg", exif=exif)
    labels = Image.new("P", (6, 4), 1)
    labels.putpalette([0, 0, 0, 200, 30, 40] + [9] * 762)
    (tmp_path / "labels").mkdir()
    labels.save(tmp_path / "labels/a.png")
    (tmp_path / "flight.yaml").write_text("classes: [ground, wire]")
    ((frame,),) = flights_of(open_dataset(tmp_path, need_motion=False))
    assert frame.image.shape == (4, 6, 3) and (frame.labels == 1).all()
