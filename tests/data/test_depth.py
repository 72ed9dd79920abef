import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
import tifffile

from tfp_robust import data
from tfp_robust.data import frames
from tfp_robust.data.images import Originals
from tfp_robust.data.sources import list_files
from tfp_robust.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 6, 3))
PIXELS[0] //= 40  # a dark image, which must stay dark
GREY = PIXELS[..., :1]


def png(path, samples):
    path.with_suffix(".png").write_bytes(tf.io.encode_png(samples.astype(np.uint16)).numpy())


def with_alpha(opaque):
    return lambda path, samples: png(path, np.dstack([samples, np.full(samples.shape[:2], opaque)]))


def tiff(dtype=np.uint16, **options):
    return lambda path, samples: tifffile.imwrite(path.with_suffix(".tif"), samples.squeeze().astype(dtype), **options)


def packed_tiff(path, samples):
    bits = np.unpackbits(samples.astype(">u2").view(np.uint8), axis=-1)[..., 4:]
    tifffile.imwrite(path.with_suffix(".tif"), np.packbits(bits.reshape(6, -1), axis=1))
    with tifffile.TiffFile(path.with_suffix(".tif"), mode="r+b") as written:
        written.pages[0].tags["BitsPerSample"].overwrite(12)
        written.pages[0].tags["ImageWidth"].overwrite(6)


def netpbm(maxval, plain=False):
    def write(path, samples):
        kind = {(1, True): 2, (3, True): 3, (1, False): 5, (3, False): 6}[samples.shape[2], plain]
        body = " ".join(map(str, samples.ravel())).encode() if plain else samples.astype(">u2").tobytes()
        path.with_suffix(".ppm").write_bytes(f"P{kind}\n6 6\n{maxval}\n".encode() + body + b"\n")

    return write


def decoded(folder, write, images):
    for index, samples in enumerate(images):
        write(folder / str(index), samples)
    files = {file.origin: file for file in list_files(folder)}
    return Originals(files.items).read(list(files), (6, 6))[:]


def stretched(pixels, white):
    return np.rint(pixels * white / 255).astype(int)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("pixels", [GREY, PIXELS], ids=["grey", "colour"])
@pytest.mark.parametrize(
    "write",
    [
        png,
        with_alpha(65535),
        tiff(),
        tiff(byteorder=">", rowsperstrip=2),
        tiff(compression="zlib", predictor=True),
        tiff(compression="zlib", byteorder=">"),
        netpbm(65535),
        netpbm(65535, plain=True),
    ],
)
def test_deep_files_give_the_8_bit_pixels_that_they_were_made_from(tmp_path, write, pixels, bits):
    for samples in (pixels << (bits - 8), stretched(pixels, 2**bits - 1)):
        np.testing.assert_array_equal(decoded(tmp_path, write, samples), np.broadcast_to(pixels, PIXELS.shape))


@pytest.mark.parametrize(
    ("write", "pixels", "white"),
    [
        (tiff(np.int32), GREY, 255),
        (tiff(np.uint32), GREY, 255),
        (tiff(np.int16), GREY, 4095),
        (with_alpha(4095), PIXELS, 4095),
        (png, PIXELS // 8, 65535),
        (png, PIXELS * (PIXELS > 253), 4095),
        (packed_tiff, GREY // 8, 4095),
        (netpbm(4095), GREY // 8, 4095),
        (netpbm(1000), PIXELS // 8, 1000),
    ],
)
def test_other_containers_and_dark_sources_of_known_range(tmp_path, write, pixels, white):
    found = decoded(tmp_path, write, stretched(pixels, white))
    np.testing.assert_array_equal(found, np.broadcast_to(pixels, PIXELS.shape))


@pytest.mark.parametrize("bits", [9, 11, 13, 15])
def test_an_odd_depth_counts_only_if_the_data_reaches_its_white(tmp_path, bits):
    for samples in (PIXELS << (bits - 8), stretched(PIXELS, 2**bits - 1)):
        np.testing.assert_array_equal(decoded(tmp_path, png, samples), PIXELS)
    for dark in (np.minimum(PIXELS, 127), np.minimum(PIXELS, 128)):
        np.testing.assert_array_equal(decoded(tmp_path, png, dark << (bits + 1 - 8)), dark)


def with_hot_pixel():
    samples = PIXELS * 16
    samples[2, 0, 0, 0] = 65535
    return samples


@pytest.mark.parametrize(
    ("write", "images", "message"),
    [
        (png, with_hot_pixel(), r"65,535, in .*2\.png"),
        (png, GREY // 16, r"highest value is 15, in .*\.png"),
        (tiff(np.int16), GREY - 100, r"0\.tif has values outside"),
        (tiff(np.int32), GREY << 20, r"0\.tif has values outside"),
        (tiff(np.float32), GREY, r"0\.tif has floating-point"),
        (tiff(photometric="miniswhite"), GREY, r"0\.tif is a deep TIFF"),
        (tiff(photometric="rgb", planarconfig="separate"), PIXELS.transpose(0, 3, 1, 2), r"0\.tif is a deep TIFF"),
    ],
)
def test_a_depth_that_cannot_be_told_or_read_is_refused(tmp_path, write, images, message):
    with pytest.raises(InputError, match=f"{message}.*save the images with 8 bits"):
        decoded(tmp_path, write, images)


def test_the_depth_is_the_whole_sources_at_every_size(tmp_path):
    for folder, samples in zip(["test/a", "train/a", "train/b", "train/c"], PIXELS * 16, strict=True):
        (tmp_path / folder).mkdir(parents=True)
        png(tmp_path / folder / "0", samples)
    for size in (6, 3, 3):  # the last comes from the cache
        found = data.load("folder", tmp_path, size=size, for_training=False)
        np.testing.assert_array_equal(found.images_at(found.test, 6)[:], PIXELS[:1])


def test_deep_frames_and_masks(tmp_path):
    mask = np.arange(6).repeat(18).reshape(6, 6, 3) % 2
    for split, samples in zip(["test", "val", "train"], PIXELS * 16, strict=False):
        for folder, content in ((split, samples), (f"{split}annot", mask)):
            (tmp_path / folder).mkdir()
            png(tmp_path / folder / "0", content)
    found = frames.load("folder", tmp_path, size=6, classes="ab", void=255)
    np.testing.assert_array_equal(found.test.images, PIXELS[:1])
    np.testing.assert_array_equal(found.test.labels[0], mask[..., 0])


class DeepSquares(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        image = tfds.features.Image(shape=(6, 6, 3), dtype=np.uint16)
        features = tfds.features.FeaturesDict({"image": image, "label": tfds.features.ClassLabel(num_classes=4)})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        return {"test": self._generate_examples()}

    def _generate_examples(self):
        for index, pixels in enumerate(PIXELS):
            yield index, {"image": (pixels * 16).astype(np.uint16), "label": index}


def test_a_deep_catalog_set(tmp_path):
    found = data.load("tfds:deep_squares", tmp_path, size=6, for_training=False).test
    np.testing.assert_array_equal(found.images, PIXELS[found.labels])
