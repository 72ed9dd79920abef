"""A posterior from outside the library runs, saves and exports with one class and one line in the catalog."""

import numpy as np
import pytest
import tensorflow as tf

from tfp_robust import catalog, models
from tfp_robust.data import to_unit
from tfp_robust.models.network import Network
from tfp_robust.posteriors import Posterior
from tfp_robust.runner.jobs import trainings
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.repeat import Repeat
from tfp_robust.runner.settings import Settings

SMALL = models.Architecture(width=1 / 16, hidden=16)


class NoisyBiases(Network):
    random = True

    def __init__(self, kind, mode):
        super().__init__(kind, mode.size, mode.architecture)
        self.mode, self.scale = mode, tf.Variable(tf.zeros(mode.classes))

    def sampler(self, draws):
        mode = self.mode.sampler(1)
        return lambda x, seed: mode(x, seed) + self.scale * tf.random.stateless_normal([draws, 1, 10], seed)

    def named_weights(self):
        return self.mode.named_weights() | {"scale": self.scale}


class BiasLaplace(Posterior):
    """A diagonal Laplace approximation on the last biases."""

    def fit(self, problem):
        (start,) = problem.starts
        p = start.predictor().predict(to_unit(problem.data.pixels))["probabilities"]
        network = NoisyBiases(self.kind, start.network)
        network.scale.assign((1 + np.sum(p * (1 - p), axis=0)) ** -0.5)
        return network, start.facts

    def empty(self, build, description):
        return NoisyBiases(self.kind, build())


@pytest.mark.slow
def test_a_new_posterior_is_one_class_and_one_line(monkeypatch, digits, tmp_path):
    inference = catalog.Inference(f"{__name__}:BiasLaplace", bayesian=True, random=True)
    line = catalog.Model("Other", "Bias Laplace", "#000000", posterior=inference, starts_from="cnn")
    monkeypatch.setitem(catalog.PLAIN_MODELS, "bias-laplace", line)
    settings = Settings(out=tmp_path, image_size=8, train_images=128, architecture=SMALL, training={"epochs": 1})
    repeat = Repeat(settings, digits, 0, Progress())
    jobs = trainings(repeat, ["cnn", "bias-laplace"])
    assert jobs["bias-laplace"].needs == [jobs["cnn"]]
    assert catalog.model("bias-laplace-adv").starts_from == "cnn-adv"

    repeat.model("bias-laplace")
    model, images = models.load(repeat.model_folder("bias-laplace")), to_unit(digits.test.pixels[:2])
    noise = model.predictor(draws=2000)(images) - repeat.predictor("cnn")(images)
    np.testing.assert_allclose(np.std(noise[:, 0], axis=0), model.weights()["scale"], rtol=0.1)
    served = tf.saved_model.load(models.export(model, tmp_path / "served")).signatures["serving_default"]
    assert np.min(served(images=tf.constant(images))["mutual_information"]) > 0


IN_THE_LAYERS = [kind for kind in catalog.PLAIN_MODELS if kind not in (*catalog.POSTERIORS, "hmc")]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*IN_THE_LAYERS, "residual", "residual-flipout"])
def test_the_catalog_says_of_each_model_what_its_layers_do(kind):
    network = models.build(kind, size=(16, 16) if kind in catalog.SEGMENTERS else 8, classes=3, architecture=SMALL)
    described = catalog.model(kind)
    assert (described.random, described.bayesian) == (network.random, bool(network.posterior_scales()))
