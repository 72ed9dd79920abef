"""Alarms for adversarial images. Each `Detector` is fitted to a model, and gives a `Guard`."""

from tfp_robust.detectors.blur import MeanBlur
from tfp_robust.detectors.detector import Detector, Examples, Guard
from tfp_robust.detectors.learned import Activations, BinaryClassifier, ExtraClass
from tfp_robust.detectors.pca import PCACascade, PCAReduce, PCATail
from tfp_robust.detectors.statistical import MMD, KernelDensity
from tfp_robust.detectors.uncertainty import DropoutUncertainty, Posterior, SoftmaxEntropy

__all__ = [
    "MMD",
    "Activations",
    "BinaryClassifier",
    "Detector",
    "DropoutUncertainty",
    "Examples",
    "ExtraClass",
    "Guard",
    "KernelDensity",
    "MeanBlur",
    "PCACascade",
    "PCAReduce",
    "PCATail",
    "Posterior",
    "SoftmaxEntropy",
]
