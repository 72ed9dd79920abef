import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def save():
    """Write an image, given as pixels or as a seed for random ones."""

    def save(path, pixels, shape=(9, 11, 3)):
        if isinstance(pixels, int):
            pixels = np.random.default_rng(pixels).integers(256, size=shape, dtype=np.uint8)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
        return pixels

    return save
