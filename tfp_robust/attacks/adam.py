"""Adam (Kingma and Ba, 2015, https://arxiv.org/abs/1412.6980) on an array, for attacks that optimize images."""

import numpy as np


class Adam:
    """The running moments of gradients of any shape, whose first axis is the image."""

    def __init__(self, learning_rate: float) -> None:
        self._rate, self._steps = learning_rate, 0
        self._mean = self._square = np.zeros((), np.float32)

    def keep(self, rows: np.ndarray) -> None:
        """Forget the other rows."""
        if self._steps:
            self._mean, self._square = self._mean[rows], self._square[rows]

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """The change that descends `gradient`."""
        self._steps += 1
        self._mean = 0.9 * self._mean + 0.1 * gradient
        self._square = 0.999 * self._square + 0.001 * gradient**2
        scale = np.sqrt(self._square / (1 - 0.999**self._steps)) + 1e-8
        return -self._rate / (1 - 0.9**self._steps) * self._mean / scale
