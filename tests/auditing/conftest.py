import numpy as np
import pytest
import tensorflow as tf
from sklearn.linear_model import LogisticRegression

from tfp_robust.data import to_unit

TINT = np.array([1.0, 0.5, 0.1], np.float32)


class Linear:
    """Softmax regression on orange digits. Its worst case has a closed form, so no attack is needed to know it."""

    def __init__(self, digits, *, binary=False):
        def read(split, count=None):
            images = 0.2 + 0.6 * TINT * to_unit(split.images[:count])
            return images, (split.labels > 4 if binary else split.labels)[:count].astype(int)

        images, labels = read(digits.train)
        fitted = LogisticRegression(C=3, max_iter=500).fit(images.reshape(len(images), -1), labels)
        self.weights, self.bias = fitted.coef_.T.astype(np.float32), fitted.intercept_.astype(np.float32)
        self.images, self.labels = read(digits.test, 100)

    def __call__(self, images):
        return tf.reshape(images, [-1, len(self.weights)]) @ self.weights + self.bias

    def exact_accuracy(self, epsilon, norm="linf"):
        """A rival wins if the lead over it is less than epsilon times the dual norm of the two weights' difference."""
        weights, logits = self.weights, self(self.images).numpy()
        if weights.shape[1] == 1:
            weights, logits = np.hstack([0 * weights, weights]), np.hstack([0 * logits, logits])
        leads = logits[np.arange(len(logits)), self.labels, None] - logits
        duals = np.linalg.norm(weights.T[self.labels, :, None] - weights, 1 if norm == "linf" else 2, axis=1)
        return 100 * np.mean((leads >= epsilon * duals).all(axis=1))


@pytest.fixture(scope="session")
def linear(digits):
    return Linear(digits)


@pytest.fixture(scope="session")
def binary(digits):
    return Linear(digits, binary=True)


@pytest.fixture(scope="session")
def short():
    """Settings for an audit of a second or two."""
    return {"epsilons": [0.01, 0.02, 0.04], "l2_epsilons": [], "steps": 10, "queries": 30, "perturbations": []}
