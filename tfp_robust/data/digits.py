"""The 1,797 handwritten digits that scikit-learn ships (Alpaydin and Kaynak, UCI), 8x8 with 17 grey levels."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from tfp_robust.data.builder import Example, ImageBuilder
from tfp_robust.data.images import in_memory
from tfp_robust.errors import InputError


class Digits(ImageBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Built in, so it takes no source. An image's id is its row in scikit-learn's array."""

    def _list(self, source: Path | None) -> tuple[list[str], list[Example]]:
        if source is not None:
            raise InputError(f"digits is built in and takes no --data: say with --dataset what {source} holds")
        digits = load_digits()
        images = np.rint(digits.images * 255 / 16).astype(np.uint8)
        return [str(label) for label in range(10)], [
            Example(f"{index:04}", int(label), in_memory(image, f"digit {index}"))
            for index, (image, label) in enumerate(zip(images, digits.target, strict=True))
        ]
