"""The smoothed classifier. One graph certifies, is attacked and is exported, so the three cannot differ.

`core/smoothing.py` has the statistics.
"""

import numpy as np
import tensorflow as tf

from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.noise import noisy
from tfp_robust.core.predictor import Predictor, check_images, log_mean_probability
from tfp_robust.core.smoothing import ABSTAIN, CHOOSING, Smoothing


class Smoothed:
    """Answers with the class that `base` gives to most noisy copies of an image, or abstains.

    Args:
        base: any classifier whose answer to an image does not depend on the others in its batch. It may be random.
        smoothing: the noise, the confidence and the number of copies.
        images: some that it takes. They show its classes, and whether it is random.
        radii: those that sampling goes on for. Without any it stops once the label is settled, which is the same label.
    """

    def __init__(self, base: Predictor, smoothing: Smoothing, images: Array, radii: tuple[float, ...] = ()) -> None:
        self.base, self.smoothing, self.shape = base, smoothing, images.shape[1:]
        self.classes = base.sample(tf.constant(images[:1]), tf.constant([0, 0])).shape[-1]
        self.pass_size = batches(np.broadcast_to(np.float32(0), (2**16, *self.shape)))[0].stop
        self._random, self._looks = bool(base.facts.random) or base.varies(images), smoothing.looks(radii)
        signature = [tf.TensorSpec([None, *self.shape]), tf.TensorSpec([2], tf.int32)]
        self._compiled = tf.function(self.answer, signature, autograph=False)

    def __call__(self, images: np.ndarray, seed: int) -> dict[str, np.ndarray]:
        """`answer` for a batch of float32 images in [0, 1]."""
        check_images(images)
        return {name: values.numpy() for name, values in self._compiled(images, [seed, 0]).items()}

    def answer(self, images: tf.Tensor, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        """Each image's `label` or -1, whether to `abstain`, the certified L2 `radius`, and the `samples` counted."""
        choice_seed, *look_seeds = tf.unstack(tf.random.split(seed, 1 + len(self._looks)))
        chosen = tf.argmax(self._votes(images, CHOOSING, choice_seed), -1)
        counts = samples = tf.zeros_like(chosen, tf.int32)
        radius, running, counted = tf.zeros_like(chosen, tf.float32), tf.ones_like(chosen, tf.bool), 0
        for look, look_seed in zip(self._looks, look_seeds, strict=True):
            rows = tf.where(running)
            votes = self._votes(tf.gather_nd(images, rows), look.copies - counted, look_seed)
            counts = tf.tensor_scatter_nd_add(counts, rows, tf.gather(votes, tf.gather_nd(chosen, rows), batch_dims=1))
            radius = tf.where(running, tf.maximum(radius, tf.gather(look.radius, counts)), radius)
            samples, counted = tf.where(running, look.copies, samples), look.copies
            running &= ~tf.gather(look.settled, counts)
        label = tf.where(radius > 0, chosen, tf.constant(ABSTAIN, tf.int64))
        return {"label": label, "abstain": radius <= 0, "radius": radius, "samples": samples}

    def _scores(self, images: tf.Tensor, copies: tf.Tensor | int, seed: tf.Tensor) -> tf.Tensor:
        """The base classifier's log-probabilities for noisy copies, `[copies, batch, classes]`."""
        noise_seed, base_seed = tf.unstack(tf.random.split(seed))
        shown = noisy(tf.tile(images, [copies, 1, 1, 1]), self.smoothing.sigma, noise_seed)
        logits = self.base.sample(tf.ensure_shape(shown, [None, *self.shape]), base_seed)
        return tf.reshape(log_mean_probability(logits), [copies, -1, self.classes])

    def _votes(self, images: tf.Tensor, copies: int, seed: tf.Tensor) -> tf.Tensor:
        """How many of so many noisy copies get each class, `[batch, classes]`.

        The images of one call may share a random model's draw of its weights. Copies in one call would then not be
        independent, and the bound would be false. So such a model sees only one copy of an image in each call.
        """
        count = tf.shape(images)[0]
        together = 1 if self._random else tf.maximum(self.pass_size // tf.maximum(count, 1), 1)

        def more(done: tf.Tensor, votes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            now = tf.minimum(together, copies - done)
            labels = tf.argmax(self._scores(images, now, tf.random.fold_in(seed, done)), -1)
            cast = tf.reduce_sum(tf.one_hot(labels, self.classes, dtype=tf.int32), 0)
            return done + now, votes + tf.ensure_shape(cast, votes.shape)

        start = tf.constant(0), tf.zeros([count, self.classes], tf.int32)
        return tf.while_loop(lambda done, _: (done < copies) & (count > 0), more, start, parallel_iterations=1)[1]

    def soft(self, copies: int) -> Predictor:
        """What attacks climb: the mean probability over noisy `copies`, since votes have no gradient.

        This is SmoothAdv (Salman et al., 2019, https://arxiv.org/abs/1906.04584).
        """
        return Predictor(lambda images, seed: self._scores(images, copies, seed), eager=self.base.eager, varies=True)
