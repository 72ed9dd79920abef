"""The paper's eight attacks. `tfp_robust.evaluation.craft` runs one and checks what it made."""

from tfp_robust.attacks.bim import BIM
from tfp_robust.attacks.carlini_wagner import CarliniWagner
from tfp_robust.attacks.deepfool import DeepFool
from tfp_robust.attacks.fgsm import FGSM
from tfp_robust.attacks.mim import MIM
from tfp_robust.attacks.pgd import PGD
from tfp_robust.attacks.spsa import SPSA
from tfp_robust.attacks.square import Square
from tfp_robust.attacks.threat import Attack, MinimalAttack, Threat

__all__ = [
    "BIM",
    "FGSM",
    "MIM",
    "PGD",
    "SPSA",
    "Attack",
    "CarliniWagner",
    "DeepFool",
    "MinimalAttack",
    "Square",
    "Threat",
]
