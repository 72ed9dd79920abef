"""Users' own architectures in the runner, here and on Dask workers on loopback."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tfp_robust import catalog, models
from tfp_robust.errors import InputError
from tfp_robust.runner.jobs import trainings
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import manifest
from tfp_robust.runner.repeat import Repeat
from tfp_robust.runner.running import runner
from tfp_robust.runner.settings import Settings

pytestmark = pytest.mark.slow

MINE = """
    import tensorflow as tf
    import tensorflow_probability as tfp
    import tf_keras
    from tf_keras import layers

    POSTERIOR = tfp.layers.default_mean_field_normal_fn()
    SHARED = tf_keras.Sequential([layers.Flatten(input_shape=(8, 8, 3)), layers.Dense(10)])

    def tiny(size, classes):
        head = tfp.layers.DenseFlipout(classes, kernel_posterior_fn=POSTERIOR)
        return tf_keras.Sequential([layers.Conv2D(4, 3), layers.BatchNormalization(), layers.Flatten(), head])

    def shared(size, classes):
        return SHARED

    def rounded(size, classes):
        return tf_keras.Sequential([layers.Lambda(tf.stop_gradient), layers.Flatten(), layers.Dense(classes)])
"""
SHORT = {"image_size": 8, "train_images": 128, "training": {"epochs": 1}, "adversarial": {"epochs": 1, "settle": 0}}


def train(data, kinds, index=0, **settings):
    """The jobs that were left, and the repeat."""
    chosen = Settings(models=kinds, **SHORT, **settings)
    with runner(chosen) as run:
        repeat = Repeat(chosen, data, index, Progress())
        jobs = trainings(repeat, kinds)
        run(chosen, data, list(jobs.values()), Progress())
    return list(jobs), repeat


def test_a_training_is_kept_until_the_code_is_edited(write, digits):
    write(MINE)
    kinds = ["mine:tiny", "mine:tiny-adv"]
    jobs, first = train(digits, kinds)
    assert jobs == kinds
    assert train(digits, kinds)[0] == []
    assert ":" not in first.model_folder("mine:tiny").name
    other = train(digits, kinds[:1], index=1)[1]
    assert len({other.model(kinds[0]).fingerprint, *(first.model(kind).fingerprint for kind in kinds)}) == 3
    label = manifest(first.settings, digits, [])["labels"]["mine:tiny-adv"]
    assert (label["bayesian"], label["random"], label["adversarial"]) == (True, True, True)

    write(MINE.replace("Conv2D(4", "Conv2D(5"))
    jobs, edited = train(digits, kinds[:1])
    assert jobs == kinds[:1]
    assert edited.model("mine:tiny").weights()["weight0"].shape == (3, 3, 3, 5)


@pytest.mark.parametrize(
    ("kind", "message"), [("mine:shared", "the same layers each time"), ("mine:rounded-adv", "no gradient")]
)
def test_what_cannot_be_trained_is_refused_before_anything_is(write, digits, tmp_path, kind, message):
    write(MINE)
    with pytest.raises(InputError, match=message):
        train(digits, ["cnn", kind])
    assert not list(tmp_path.rglob("*.npz"))


def test_a_worker_finds_the_module_and_refuses_other_code(write, digits, tmp_path, root):
    import distributed

    write(MINE)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with ExitStack() as stack:
        address = stack.enter_context(distributed.LocalCluster(n_workers=0, **loopback)).scheduler_address
        command = [sys.executable, "-m", "dask", "worker", address, "--host=127.0.0.1", "--no-nanny", "--no-dashboard"]
        command.append("--dashboard-address=127.0.0.1:0")
        environment = os.environ | {"PYTHONPATH": str(root)}
        worker = stack.enter_context(subprocess.Popen(command, cwd=elsewhere, env=environment))
        stack.callback(worker.kill)

        there = train(digits, ["mine:tiny"], out="there", scheduler=address)[1].model_folder("mine:tiny")
        here = train(digits, ["mine:tiny"], out="here")[1].model("mine:tiny")
        assert models.load(there, architecture="mine:tiny").fingerprint == here.fingerprint
        assert json.loads((there / "model.json").read_text())["model"] == "mine:tiny"

        closure = catalog.name_of(lambda size, classes: catalog.resolve("mine:tiny")(size, classes))
        with pytest.raises(InputError, match=r"^the worker at .* imports as module:name"):
            train(digits, [closure], scheduler=address)
        write(MINE.replace("Conv2D(4", "Conv2D(5"), "elsewhere/mine")
        with pytest.raises(InputError, match=r"^the worker at .* other code for mine:tiny"):
            train(digits, ["mine:tiny"], scheduler=address)
