"""One linear classifier whose logits and gradient NumPy gives, for the tests of the readers."""

import numpy as np
import tensorflow as tf

RANDOM = np.random.default_rng(0)
WEIGHTS, BIAS = RANDOM.normal(size=(48, 3)).astype(np.float32), RANDOM.normal(size=3).astype(np.float32)
IMAGES = RANDOM.uniform(size=(11, 4, 4, 3)).astype(np.float32)
LOGITS = IMAGES.reshape(11, 48) @ WEIGHTS + BIAS


def head(library, activation=None, scale=1.0):
    dense = library.layers.Dense(3, activation)
    dense.build((None, 48))
    dense.set_weights([scale * WEIGHTS, scale * BIAS])
    return [library.layers.Flatten(), dense]


def sequential(library, *layers, **input_options):
    return library.Sequential([library.Input((4, 4, 3), **input_options), *layers])


def saved(model, path):
    """Save a Keras model as a file with the path's suffix, or else as a SavedModel."""
    if path.suffix or type(model).__module__.startswith("tf_keras"):
        model.save(path)
    else:
        model.export(path, verbose=False)
    return path


def logits_of(foreign, images=IMAGES):
    found = foreign.call(tf.convert_to_tensor(images))
    return found.outputs if found.logits is None else found.logits


def assert_linear(foreign, scale=1.0, images=IMAGES, tolerance=1e-4):
    """The lead of class 1 over class 0, and its gradient, are the linear model's for one image and for many."""
    direction = WEIGHTS[:, 1] - WEIGHTS[:, 0]
    for count in (1, len(images)):
        batch = tf.constant(images[:count])
        with tf.GradientTape() as tape:
            tape.watch(batch)
            logits = tf.cast(logits_of(foreign, batch), tf.float32)
            lead = (logits[:, 1] - logits[:, 0]) / scale
        expected = images[:count].reshape(count, 48) @ direction + BIAS[1] - BIAS[0]
        np.testing.assert_allclose(lead, expected, atol=tolerance, rtol=tolerance)
        np.testing.assert_allclose(logits_of(foreign, batch), logits, atol=tolerance * scale)  # no tape: another graph
        gradient = tape.gradient(lead, batch).numpy().reshape(count, 48)
        np.testing.assert_allclose(gradient, np.tile(direction, (count, 1)), atol=tolerance)


def distinct_draws(foreign, calls=4):
    """How many of these calls differ, when they are made eagerly and when they are unrolled in one graph."""

    def draw(images):
        return tf.stack([logits_of(foreign, images) for _ in range(calls)])

    graph = tf.function(draw, input_signature=[tf.TensorSpec([None, 4, 4, 3])], autograph=False)
    return [len(np.unique(run(tf.constant(IMAGES)), axis=0)) for run in (draw, graph)]
