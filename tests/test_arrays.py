import errno
import gc
import tempfile
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tfp_robust import evaluation
from tfp_robust.attacks import BIM, CarliniWagner, DeepFool, Noise, Threat
from tfp_robust.core.arrays import spill, take
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError
from tfp_robust.files import digest_arrays, read_arrays, write_arrays
from tfp_robust.perturbations import Gaussian, perturb


@given(arrays(st.sampled_from([np.uint8, np.float32]), array_shapes(max_dims=4)), st.data())
def test_a_spilled_array_reads_like_the_one_in_memory(array, data):
    lazy = spill(np.split(array, [data.draw(st.integers(0, len(array)))]))
    rows = data.draw(arrays(int, st.integers(0, 6), elements=st.integers(-len(array), len(array) - 1)))
    for index in (rows, data.draw(st.slices(len(array))), data.draw(arrays(bool, len(array)))):
        np.testing.assert_array_equal(lazy[index], array[index], strict=True)
    np.testing.assert_array_equal(np.asarray(take(lazy, rows)), array[rows], strict=True)
    assert digest_arrays(lazy) == digest_arrays(array)


def test_archives_are_numpys_own_in_both_directions_and_damage_shows(tmp_path):
    images, path = np.random.default_rng(0).random((300, 4, 4, 3), np.float32), tmp_path / "set.npz"
    write_arrays(path, {"images": spill([images]), "format": 1})
    with np.load(path) as archive:
        np.testing.assert_array_equal(archive["images"], images, strict=True)
    np.savez(path, images=images, format=1)
    np.testing.assert_array_equal(read_arrays(path, lazy="images")["images"][:], images, strict=True)
    content = path.read_bytes()
    path.write_bytes(content[:9000] + bytes(8) + content[9008:])
    with pytest.raises(InputError, match="damaged"):
        read_arrays(path, lazy="images")


def test_a_full_cache_is_named(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", full)
    with pytest.raises(OSError, match=r"TFP_ROBUST_CACHE moves it: .*cache"):
        spill([np.zeros(1)])


def test_four_times_the_images_take_no_more_memory(tmp_path):
    predictor, threat = Predictor(lambda images, seed: tf.reduce_mean(images, [1, 2])[None]), Threat(epsilon=0.1)

    def peak(batches):
        tracemalloc.start()
        images = to_unit(spill(np.full((256, 32, 32, 3), 99, np.uint8) for _ in range(batches)))
        made = evaluation.craft(Noise(tries=1), predictor, images, np.zeros(len(images), int), threat).images
        write_arrays(tmp_path / "set.npz", {"images": made})
        made = perturb(Gaussian(), read_arrays(tmp_path / "set.npz", lazy="images")["images"], 0)
        assert len(predictor.predict(made)["label"]) == 256 * batches
        assert evaluation.distances(made, images)["mean_change"] > 0.1
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(4) * 1.25 > peak(16)


def test_an_attacked_model_is_freed_with_its_predictor():
    def attacked():
        predictor = Predictor(lambda images, seed: tf.reduce_mean(images, [1, 2])[None])
        images, labels = np.random.default_rng(0).random((2, 4, 4, 3), np.float32), np.zeros(2, int)
        for attack in (BIM(steps=1), DeepFool(steps=1), CarliniWagner(rounds=1, steps=2)):
            evaluation.craft(attack, predictor, images, labels, Threat(epsilon=0.1))
        return weakref.ref(predictor)

    reference = attacked()
    gc.collect()
    assert reference() is None


def test_threads_that_read_one_file_get_their_own_rows():
    array = np.repeat(np.arange(300, dtype=np.float32)[:, None], 8000, axis=1)
    spilled, wanted = spill([array]), [np.random.default_rng(seed).permutation(300) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for rows, found in zip(wanted, pool.map(spilled.__getitem__, wanted), strict=True):
            np.testing.assert_array_equal(found, array[rows])
