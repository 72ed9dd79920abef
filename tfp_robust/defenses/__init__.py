"""Defenses that change each image before any model sees it, with no retraining."""

from tfp_robust.defenses.blur import GaussianBlur
from tfp_robust.defenses.color import Grayscale, HSVJitter
from tfp_robust.defenses.defense import Defended, Defense, straight_through
from tfp_robust.defenses.denoising import PixelDeflection, WaveletDenoise
from tfp_robust.defenses.jpeg import JPEG
from tfp_robust.defenses.resize_pad import ResizePad

__all__ = [
    "JPEG",
    "Defended",
    "Defense",
    "GaussianBlur",
    "Grayscale",
    "HSVJitter",
    "PixelDeflection",
    "ResizePad",
    "WaveletDenoise",
    "straight_through",
]
