"""Square patches. A place is the row and the column of a patch's top left pixel."""

import numpy as np


def window(places: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The index of one square in each image, from `places` `[n, 2]`. It selects `[n, side, side, channels]`."""
    rows, columns = places.T[:, :, None] + np.arange(side)
    return np.arange(len(places))[:, None, None], rows[:, :, None], columns[:, None, :]


def pasted(images: np.ndarray, contents: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Copies of the `images` with `contents`, `[n, side, side, channels]`, at their `places`."""
    changed = images.copy()
    changed[window(places, contents.shape[1])] = contents
    return changed


def last_place(shape: tuple[int, ...], side: int) -> np.ndarray:
    """The place of a patch in the bottom right corner of an image of this `shape`."""
    return np.array(shape[:2]) - side


def random_places(rng: np.random.Generator, count: int, shape: tuple[int, ...], side: int) -> np.ndarray:
    """Uniform places in an image of this `shape`, `[count, 2]`."""
    return rng.integers(last_place(shape, side) + 1, size=(count, 2))


def linear_gains(images: np.ndarray, gradients: np.ndarray, side: int) -> np.ndarray:
    """How much the best patch at each place would raise a linear loss with these `gradients`, `[n, rows, columns]`."""
    pixels = np.einsum("nhwc,nhwc->nhw", gradients, (gradients > 0) - images)
    sums = np.pad(pixels, [(0, 0), (1, 0), (1, 0)]).cumsum(axis=1, dtype=float).cumsum(axis=2)
    return sums[:, side:, side:] - sums[:, :-side, side:] - sums[:, side:, :-side] + sums[:, :-side, :-side]


def peaks(gains: np.ndarray, count: int, apart: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` best places `[n, count, 2]` in each map of `gains`, and their gains `[n, count]`.

    Each lies at least `apart` pixels from the better ones. Where no such place is left, the gain is -inf.
    """
    gains, places, values = gains.copy(), [], []
    for _ in range(count):
        flat = gains.reshape(len(gains), -1)
        rows, columns = np.unravel_index(flat.argmax(axis=1), gains.shape[1:])
        places.append(np.stack([rows, columns], axis=1))
        values.append(flat.max(axis=1))
        near_row = np.abs(np.arange(gains.shape[1]) - rows[:, None]) < apart
        near_column = np.abs(np.arange(gains.shape[2]) - columns[:, None]) < apart
        gains[near_row[:, :, None] & near_column[:, None, :]] = -np.inf
    return np.stack(places, axis=1), np.stack(values, axis=1)
