"""Networks with plain or variational layers: build, train, save, load and export."""

from tfp_robust.core.recipe import AdversarialTraining, Architecture, Augmentation, Training
from tfp_robust.models.building import build
from tfp_robust.models.crf import CRF
from tfp_robust.models.ensemble import Ensemble
from tfp_robust.models.exporting import export
from tfp_robust.models.saving import TrainedModel, load
from tfp_robust.models.training import train
from tfp_robust.models.vgg import VGG

__all__ = [
    "CRF",
    "VGG",
    "AdversarialTraining",
    "Architecture",
    "Augmentation",
    "Ensemble",
    "TrainedModel",
    "Training",
    "build",
    "export",
    "load",
    "train",
]
