"""Every model and method by name, in table order. A new one is a line here; a user's own is `module:name`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import cycle
from pkgutil import resolve_name
from typing import Any

from tfp_robust.core import registry
from tfp_robust.errors import InputError, blamed_on, explained

is_own, name_of, resolve, file_name = registry.is_own, registry.name_of, registry.resolve, registry.file_name


@dataclass(frozen=True)
class Inference:
    """A posterior: where its class is, and what a report needs to know of it without TensorFlow."""

    path: str  # `module:name` of a subclass of `posteriors.Posterior`
    bayesian: bool = False
    random: bool = False  # whether two predictions differ
    settings: tuple[str, ...] = ()  # those of a study that it reads, besides the architecture and the training


POINT = Inference("tfp_robust.posteriors.trained:Trained")
DROPOUT = replace(POINT, random=True)
VARIATIONAL = replace(POINT, bayesian=True, random=True)
ENSEMBLE = Inference("tfp_robust.posteriors.ensemble:DeepEnsemble", settings=("members",))
COPIED = Inference("tfp_robust.posteriors.trained:Copied")
ADVERSARIAL_TRAINING = "tfp_robust.posteriors.trained:AdversariallyTrained"
LAPLACE = Inference("tfp_robust.posteriors.laplace:Laplace", bayesian=True, random=True)
# The saved samples of these four all predict, so they are fixed ensembles and not random.
SWAG = Inference("tfp_robust.posteriors.swag:SWAG", bayesian=True, settings=("swag",))
SGHMC = Inference("tfp_robust.posteriors.sghmc:SGHMC", bayesian=True, settings=("sghmc",))
HMC_HEAD = Inference("tfp_robust.posteriors.hmc_head:HMCHead", bayesian=True, settings=("hmc_head",))
HMC = Inference("tfp_robust.posteriors.hmc:HMC", bayesian=True, settings=("hmc",))
MODE = Inference("tfp_robust.posteriors.mode:Mode")
SWA = Inference("tfp_robust.posteriors.swag:SWA", settings=SWAG.settings)
SGD = Inference("tfp_robust.posteriors.sghmc:SGD", settings=SGHMC.settings)

MLP = "MLP"
"""The group of the small network, whose size and training set are the study's setting `mlp`."""


@dataclass(frozen=True)
class Model:
    """An architecture with a posterior, and how reports show it."""

    group: str
    label: str
    color: str  # from Okabe and Ito's palette and Paul Tol's, both made for readers with colour blindness
    convolutions: str = "point"  # a key of `models.layers.CONVOLUTIONS`
    head: str = "point"  # a key of `models.layers.DENSE`
    posterior: Inference = POINT
    starts_from: str | None = None  # the model whose training the posterior builds on
    network: str = "vgg:VGG"  # its class, in `tfp_robust.models`
    adversarial: bool = False  # trained on attacked images
    has_twin: bool = True  # whether its name may end in `-adv`
    kl_weight: float | None = None  # in place of the study's
    initial_scale: float | None = None  # likewise

    @property
    def bayesian(self) -> bool:
        """Whether its weights have a posterior."""
        return self.posterior.bayesian

    @property
    def random(self) -> bool:
        """Whether two of its predictions differ."""
        return self.posterior.random

    @property
    def settings(self) -> tuple[str, ...]:
        """The settings of a study that decide this model and not every other."""
        own = ("mlp", *self.posterior.settings) if self.group == MLP else self.posterior.settings
        return ("adversarial", *own) if self.adversarial else own

    @property
    def weights_of(self) -> str | None:
        """Another model, whose weights it takes as they are."""
        return self.starts_from if self.posterior == COPIED else None

    @property
    def name(self) -> str:
        """For a legend or a sentence, where no group heading stands over the label."""
        if self.adversarial:
            return f"{self.label} (adv.)"
        if self.group not in ("CNN", "BNN", "F-BNN"):
            return self.label
        return f"{self.group} {self.label if self.bayesian else self.label.lower()}"


@dataclass(frozen=True)
class Method:
    """A perturbation, an attack, a defense or a detector, and how reports show it."""

    group: str
    label: str
    path: str  # imported on use, so that the report and `--help` need no TensorFlow


SOURCE, CONTROL = "cnn", "cnn-control"
PAPER_MODELS = {
    "cnn": Model("CNN", "Baseline", "#000000"),
    "cnn-control": Model("CNN", "Control", "#999933"),
    "fbnn-flipout": Model("F-BNN", "Flipout", "#D55E00", "flipout", "flipout", VARIATIONAL),
    "fbnn-bbb": Model("F-BNN", "BBB", "#E69F00", "bbb", "bbb", VARIATIONAL),
    "bnn-flipout": Model("BNN", "Flipout", "#0072B2", "point", "flipout", VARIATIONAL),
    "bnn-bbb": Model("BNN", "BBB", "#56B4E9", "point", "bbb", VARIATIONAL),
    "bnn-lrt": Model("BNN", "LRT", "#009E73", "point", "lrt", VARIATIONAL),
    "bnn-vi": Model("BNN", "VI", "#CC79A7", "point", "vi", VARIATIONAL),
}
BAYESIAN = [kind for kind, model in PAPER_MODELS.items() if model.bayesian]
BASELINES = {
    "mc-dropout": Model("Other", "MC dropout", "#999999", "point", "dropout", DROPOUT),
    "ensemble": Model("Other", "Ensemble", "#882255", posterior=ENSEMBLE, starts_from=CONTROL),
}
WIDE_SCALE = 0.05
"""About the size of a convolution's first weights, and twenty times the scale that a posterior otherwise starts at."""

_BBB = PAPER_MODELS["fbnn-bbb"]
VARIATIONAL_SWEEP = {
    "vi-wide": replace(_BBB, label="BBB, wide", color="#DDCC77", initial_scale=WIDE_SCALE),
    "vi-exact": replace(_BBB, label="BBB, exact", color="#CC6677", kl_weight=1.0),
    "vi-exact-wide": replace(_BBB, label="BBB, exact, wide", color="#661100", kl_weight=1.0, initial_scale=WIDE_SCALE),
}
SGD_MODELS = {
    "swa": Model("Other", "SWA", "#117733", posterior=SWA, starts_from=SOURCE, has_twin=False),
    "sgd": Model("Other", "SGD", "#6699CC", posterior=SGD, has_twin=False),
}
POSTERIORS = {
    "laplace": Model("Posterior", "Laplace", "#0072B2", posterior=LAPLACE, starts_from=SOURCE),
    "hmc-head": Model("Posterior", "HMC head", "#56B4E9", posterior=HMC_HEAD, starts_from=SOURCE),
    "swag": Model("Posterior", "SWAG", "#009E73", posterior=SWAG, starts_from=SOURCE, has_twin=False),
    "sghmc": Model("Posterior", "SGHMC", "#332288", posterior=SGHMC, has_twin=False),
}
_MLP = Model(MLP, "MLP", "#000000", posterior=MODE, network="mlp:MLP", has_twin=False)
_MLP_ENSEMBLE = replace(ENSEMBLE, settings=("mlp_members",))
MLP_MODELS = {
    "mlp": _MLP,
    "mlp-ensemble": replace(_MLP, label="MLP ensemble", color="#882255", posterior=_MLP_ENSEMBLE, starts_from="mlp"),
    "mlp-vi": replace(_MLP, label="MLP VI", color="#CC79A7", head="vi", posterior=VARIATIONAL, initial_scale=0.3),
    "hmc": replace(_MLP, label="MLP HMC", color="#D55E00", posterior=HMC),
}
COLOR_ENSEMBLE = "color-ensemble"
PLAIN_MODELS = (PAPER_MODELS | BASELINES) | {
    "resnet": Model("Other", "ResNet", "#117733", network="resnet:ResNet"),
    "compact": Model("Other", "Compact", "#44AA99", network="compact:Compact"),
    "compact-flipout": Model(
        "Other", "Compact + Flipout", "#AA4499", head="flipout", posterior=VARIATIONAL, network="compact:Compact"
    ),
    COLOR_ENSEMBLE: Model("Other", "Colour ensemble", "#332288", network="color_ensemble:ColorEnsemble"),
}
PLAIN_MODELS |= SGD_MODELS | VARIATIONAL_SWEEP | POSTERIORS | MLP_MODELS
ADVERSARIAL = "-adv"


def _adversarial(kind: str, plain: Model) -> Model:
    """The model `kind`, trained further on attacked images. If it builds on another, that one is trained further."""
    if not plain.has_twin:
        raise InputError(f"there is no model {kind + ADVERSARIAL!r}: {kind} cannot be trained on attacked images")
    twin = replace(plain, group="Adv. trained", label=plain.name, adversarial=True)
    if plain.starts_from:
        return replace(twin, starts_from=plain.starts_from + ADVERSARIAL)
    return replace(twin, starts_from=kind, posterior=replace(plain.posterior, path=ADVERSARIAL_TRAINING))


MODELS = PLAIN_MODELS | {
    kind + ADVERSARIAL: _adversarial(kind, plain) for kind, plain in PLAIN_MODELS.items() if plain.has_twin
}


def _segmenter(label: str, color: str, network: str, **rest: Any) -> Model:
    return Model("Other", label, color, network=f"segmenters:{network}", **rest)


SEGMENTERS = {
    "fcn8s": _segmenter("FCN-8s", "#000000", "FCN8s"),
    "fcn8s-crf": _segmenter("FCN-8s + CRF", "#999999", "FCN8sCRF", posterior=COPIED, starts_from="fcn8s"),
    "dilated": _segmenter("Dilated front end", "#E69F00", "Dilated"),
    "dilated-context": _segmenter("Dilated + context", "#D55E00", "DilatedContext"),
    "deeplab": _segmenter("DeepLab", "#009E73", "DeepLab"),
    "residual": _segmenter("Residual", "#56B4E9", "Residual"),
    "residual-flipout": _segmenter("Residual + Flipout", "#0072B2", "Residual", head="flipout", posterior=VARIATIONAL),
}
NETWORKS = MODELS | SEGMENTERS
OWN = "Own"
OWN_COLORS = ("#AA4499", "#44AA99", "#CC6677", "#6699CC", "#997700", "#661100", "#EE3377", "#225555", "#BBCC33")

PERTURBATIONS = {
    "gaussian": Method("Noise", "Gaussian", "perturbations:Gaussian"),
    "salt-pepper": Method("Noise", "S&P", "perturbations:SaltPepper"),
    "poisson": Method("Noise", "Poisson", "perturbations:Poisson"),
    "speckle": Method("Noise", "Speckle", "perturbations:Speckle"),
    "erase": Method("Random erasing", "Black", "perturbations:Erase"),
    "erase-color": Method("Random erasing", "Colour", "perturbations:EraseColor"),
}

# The groups are the paper's. It files MIM under black-box, as a method made for transfer.
PAPER_ATTACKS = {
    "pgd": Method("White-box attacks", "PGD", "attacks.pgd:PGD"),
    "fgsm": Method("White-box attacks", "FGSM", "attacks.fgsm:FGSM"),
    "bim": Method("White-box attacks", "BIM", "attacks.bim:BIM"),
    "cw": Method("White-box attacks", "C&W", "attacks.carlini_wagner:CarliniWagner"),
    "deepfool": Method("White-box attacks", "DeepFool", "attacks.deepfool:DeepFool"),
    "spsa": Method("Black-box attacks", "SPSA", "attacks.spsa:SPSA"),
    "mim": Method("Black-box attacks", "MIM", "attacks.mim:MIM"),
    "square": Method("Black-box attacks", "Square", "attacks.square:Square"),
}
ATTACKS = PAPER_ATTACKS | {
    "rand-fgsm": Method("Other attacks", "RAND+FGSM", "attacks.rand_fgsm:RandFGSM"),
    "jsma": Method("Other attacks", "JSMA", "attacks.jsma:JSMA"),
}
ARNAB_ATTACKS = {
    "fgsm": PAPER_ATTACKS["fgsm"],
    "fgsm-ll": Method("White-box attacks", "FGSM ll", "attacks.iterative_fgsm:LeastLikely"),
    "iterative-fgsm": Method("White-box attacks", "Iterative FGSM", "attacks.iterative_fgsm:IterativeFGSM"),
    "iterative-fgsm-ll": Method(
        "White-box attacks", "Iterative FGSM ll", "attacks.iterative_fgsm:IterativeLeastLikely"
    ),
}
PIXEL_ATTACKS = ARNAB_ATTACKS | {"apgd": Method("White-box attacks", "APGD", "attacks.pixel_apgd:PixelAPGD")}
DEFENSES = {
    "resize-pad": Method("Defense", "Resize and pad", "defenses.resize_pad:ResizePad"),
    "jpeg": Method("Defense", "JPEG", "defenses.jpeg:JPEG"),
    "gaussian-blur": Method("Defense", "Gaussian blur", "defenses.blur:GaussianBlur"),
    "hsv-jitter": Method("Defense", "HSV jitter", "defenses.color:HSVJitter"),
    "grayscale": Method("Defense", "Grayscale", "defenses.color:Grayscale"),
    "wavelet-denoise": Method("Defense", "Wavelet denoising", "defenses.denoising:WaveletDenoise"),
    "pixel-deflection": Method("Defense", "Pixel deflection", "defenses.denoising:PixelDeflection"),
}
DETECTORS = {
    "extra-class": Method("Networks", "Extra class", "detectors.learned:ExtraClass"),
    "binary-classifier": Method("Networks", "Binary classifier", "detectors.learned:BinaryClassifier"),
    "activations": Method("Networks", "Activations", "detectors.learned:Activations"),
    "pca-tail": Method("PCA", "PCA tail", "detectors.pca:PCATail"),
    "pca-reduce": Method("PCA", "PCA reduction", "detectors.pca:PCAReduce"),
    "pca-cascade": Method("PCA", "PCA cascade", "detectors.pca:PCACascade"),
    "mmd": Method("Statistics", "MMD", "detectors.statistical:MMD"),
    "kernel-density": Method("Statistics", "Kernel density", "detectors.statistical:KernelDensity"),
    "mean-blur": Method("Blur", "Mean blur", "detectors.blur:MeanBlur"),
    "softmax-entropy": Method("Uncertainty", "Softmax entropy", "detectors.uncertainty:SoftmaxEntropy"),
    "dropout-uncertainty": Method("Uncertainty", "Dropout", "detectors.uncertainty:DropoutUncertainty"),
    "posterior": Method("Uncertainty", "Posterior", "detectors.uncertainty:Posterior"),
}
METHODS = PERTURBATIONS | ATTACKS | PIXEL_ATTACKS | DEFENSES | DETECTORS
TABLES = {"perturbation": PERTURBATIONS, "attack": ATTACKS | PIXEL_ATTACKS, "defense": DEFENSES, "detector": DETECTORS}
"""The tables of a configuration that hold each method's own settings."""

TRANSFERRED = ("pgd", "mim")
"""The attacks that are made on another model, to test the direct ones."""

HEADLINE = 8 / 255

SMALL = 2 / 255
"""The L-infinity budget that reports show beside it, where undefended models still differ."""
SCORES = {"entropy": "Entropy", "mutual_information": "Mutual information", "variance": "Variance"}

DATASETS = {"digits": "Digits", "gtsrb": "GTSRB", "planesnet": "PlanesNet", "folder": "Image folder"}
CREDITS = {
    "camvid": "CamVid by Brostow, Fauqueur and Cipolla (2009), in SegNet's 11 classes; the frames shown are under "
    "CC BY-NC 4.0",
    "digits": "Alpaydin and Kaynak, Optical Recognition of Handwritten Digits (UCI), as shipped with scikit-learn",
    "gtsrb": "Stallkamp, Schlipsing, Salmen and Igel, IJCNN 2011",
    "planesnet": "PlanesNet by rhammell, with imagery by Planet; the sample images are under CC BY-SA 4.0",
}
PRESETS = ("quick", "cpu", "full")


def model(name: str) -> Model:
    """The description of any model. It imports nothing, so a user's own is not known to be Bayesian or random."""
    plain = name.removesuffix(ADVERSARIAL)
    if name in SEGMENTERS:
        return SEGMENTERS[name]
    if is_own(plain):
        label = plain.partition(":")[2].partition("-")[0]  # without the hash of an instance
        found = Model(OWN, label, OWN_COLORS[0], "own", "own", network="own:OwnNetwork")
    elif plain in PLAIN_MODELS:
        found = PLAIN_MODELS[plain]
    else:
        raise InputError(f"there is no model {name!r}: choose from {', '.join(PLAIN_MODELS)}, or give module:name")
    return found if name == plain else _adversarial(plain, found)


def code_key(name: str) -> str:
    """A hash of the user's code behind `name`, which may be `mine:tiny-adv`. It is empty for a built-in name."""
    return registry.code_key(name.removesuffix(ADVERSARIAL)) if is_own(name) else ""


def build(name: str, /, **settings: object) -> Any:
    """The method called `name`, with its defaults changed by `settings`. A user's own is a class or an instance."""
    if not is_own(name):
        with explained(next(table for table, known in TABLES.items() if name in known), name):
            return resolve_name(f"tfp_robust.{METHODS[name].path}")(**settings)
    found = resolve(name)
    if isinstance(found, type):
        with blamed_on(f"cannot make {name}"), explained(name):
            return found(**settings)
    if settings:
        raise InputError(f"{name} is not a class, so it takes no setting '{next(iter(settings))}'")
    return found


def labels(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """How reports show each of these models and methods. It imports nothing.

    Each gets a `group` and a `label`. A model also gets `color`, `bayesian`, `adversarial` and `random`, and so does
    every own name, since any may be a model. Own names get their colours in the order given, and are written in full
    where two would look alike.
    """
    names = list(names)
    own = list(dict.fromkeys(name.removesuffix(ADVERSARIAL) for name in names if is_own(name)))
    colors, short = dict(zip(own, cycle(OWN_COLORS))), [model(name).label for name in own]

    def entry(name: str) -> dict[str, Any]:
        if name in METHODS:
            return {"group": METHODS[name].group, "label": METHODS[name].label}
        found, plain = model(name), name.removesuffix(ADVERSARIAL)
        if plain in own:
            found = replace(found, color=colors[plain], label=plain if short.count(found.label) > 1 else found.label)
        return {key: getattr(found, key) for key in ("group", "label", "color", "bayesian", "adversarial", "random")}

    return {name: entry(name) for name in names}


def in_norm(condition: str, norm: str) -> str:
    """The name of an L-infinity `condition` under `norm`."""
    return condition if norm == "linf" else f"{condition}-{norm}"


def nearest(epsilons: Iterable[float], wanted: float) -> float:
    """The budget that is closest to `wanted`."""
    return min(epsilons, key=lambda epsilon: abs(epsilon - wanted))
