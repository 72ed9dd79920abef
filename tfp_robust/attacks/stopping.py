"""When an image may leave the batch. That is only for a verdict: a set that stops at the boundary hardly transfers."""

import numpy as np

PATIENCE = 3
"""Steps in a row on which a random model must be fooled before its image stops, so that luck does not stop it."""


class Remaining:
    """The `rows` of a batch that are still under attack."""

    def __init__(self, count: int, *, noisy: bool) -> None:
        self.rows, self._streak = np.arange(count), np.zeros(count, int)
        self._patience = PATIENCE if noisy else 1

    def keep(self, fooled: np.ndarray) -> np.ndarray:
        """Take in which of the rows are `fooled` at this step, and drop those that are done. Says which stay."""
        streak = (self._streak + 1) * fooled
        stays = streak < self._patience
        self.rows, self._streak = self.rows[stays], streak[stays]
        return stays
