"""Accuracy with every class weighing the same, so that always naming the commonest one gets no more than guessing."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def class_accuracies(correct: ArrayLike, labels: ArrayLike) -> pd.Series:
    """For each class that occurs in `labels`, the per cent of its images that are `correct`."""
    return 100 * pd.Series(np.asarray(correct, float)).groupby(np.asarray(labels)).mean()


def balanced_accuracy(correct: ArrayLike, labels: ArrayLike) -> float:
    """The mean of the `class_accuracies`."""
    return float(class_accuracies(correct, labels).mean())
