"""The attacks. `tfp_robust.evaluation.craft` runs one and checks what it made."""

from tfp_robust.attacks.apgd import APGD
from tfp_robust.attacks.bim import BIM
from tfp_robust.attacks.carlini_wagner import CarliniWagner
from tfp_robust.attacks.deepfool import DeepFool
from tfp_robust.attacks.direct_square import DirectSquare
from tfp_robust.attacks.fgsm import FGSM
from tfp_robust.attacks.iterative_fgsm import IterativeFGSM, IterativeLeastLikely, LeastLikely
from tfp_robust.attacks.jsma import JSMA
from tfp_robust.attacks.mim import MIM
from tfp_robust.attacks.momentum import Momentum
from tfp_robust.attacks.noise import Noise
from tfp_robust.attacks.pgd import PGD
from tfp_robust.attacks.pixel_apgd import PixelAPGD
from tfp_robust.attacks.rand_fgsm import RandFGSM
from tfp_robust.attacks.spsa import SPSA
from tfp_robust.attacks.square import Square
from tfp_robust.core.attack import Attack, MinimalAttack
from tfp_robust.core.threat import Threat

__all__ = [
    "APGD",
    "BIM",
    "FGSM",
    "JSMA",
    "MIM",
    "PGD",
    "SPSA",
    "Attack",
    "CarliniWagner",
    "DeepFool",
    "DirectSquare",
    "IterativeFGSM",
    "IterativeLeastLikely",
    "LeastLikely",
    "MinimalAttack",
    "Momentum",
    "Noise",
    "PixelAPGD",
    "RandFGSM",
    "Square",
    "Threat",
]
