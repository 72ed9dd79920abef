"""The basic iterative method (Kurakin et al., 2017, https://arxiv.org/abs/1607.02533), by CleverHans."""

from typing import ClassVar

from tfp_robust.attacks.pgd import PGD
from tfp_robust.core.options import options


@options
class BIM(PGD):
    """PGD from the clean image, which is also how CleverHans defines it."""

    random_start: ClassVar[bool] = False
