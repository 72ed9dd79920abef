import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tfp_robust.adapters import callables


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_folded_normalization_gives_keras_scores_and_gradients(library):
    layers, random = library.layers, np.random.default_rng(0)
    start = library.Input((6, 6, 3))
    first = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(start)))
    spread = layers.BatchNormalization()(layers.DepthwiseConv2D(3, depth_multiplier=2, padding="same")(first))
    shared = layers.Conv2D(8, 1)(first)
    joined = layers.Add()([spread, shared, layers.BatchNormalization()(shared)])
    model = library.Model(start, layers.Dense(3)(layers.Flatten()(joined)))
    model.set_weights([random.uniform(0.1, 0.5, weight.shape) for weight in model.get_weights()])
    images, call = tf.constant(random.random((5, 6, 6, 3), np.float32)), callables.wrap(model).call
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(images)
        ours, theirs = call(images).outputs, model(images)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    np.testing.assert_allclose(tape.gradient(ours, images), tape.gradient(theirs, images), rtol=1e-4)
    graph = tf.function(call).get_concrete_function(images).graph.as_graph_def()
    convolutions = [node for function in graph.library.function for node in function.node_def if "Conv" in node.op]
    assert sum("/mul" in f"/{node.input[1]}" for node in convolutions) >= 2
