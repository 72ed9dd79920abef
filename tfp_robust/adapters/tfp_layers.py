"""TFP's layers in a Keras file, rebuilt from their configuration and their weights.

TFP stores each layer's Python functions in the file. None of them is run. A function that bears on predictions must be
recognized as one that we can supply ourselves, or the layer is refused.
"""

import base64
import re
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import h5py
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_robust.adapters import embedded_code
from tfp_robust.adapters.guard import Refused

VARIATIONAL = re.compile(r"(Dense|Conv[123]D)(Flipout|Reparameterization)|DenseLocalReparameterization")
HEADS = ("CategoricalMixtureOfOneHotCategorical", "DistributionLambda", "IndependentBernoulli", "OneHotCategorical")
DISTRIBUTIONS = ("Bernoulli", "Categorical", "OneHotCategorical")
TFP_DEFAULTS = b"tensorflow_probability/python/layers/util.py"
ALIAS = "Rebuilt"
"""Goes before the name of a class. Under its own name Keras would find the one that TFP registers, which unpickles."""

Shapes = list[tuple[int, ...]]


@dataclass
class _Layer:
    """A TFP layer's class and configuration in the file, and the shapes of its weights once they are known."""

    kind: str
    config: dict[str, Any]
    shapes: Shapes | None = None
    made: Any = None

    def refusal(self, part: str) -> Refused:
        return Refused(
            f"the {self.kind} layer {self.config['name']!r}, whose {part} cannot be rebuilt without its code"
        )


class TfpLayers:
    """The TFP layers of one file."""

    def __init__(self) -> None:
        self._layers: list[_Layer] = []

    def rebuild(self, entry: dict[str, Any]) -> dict[str, Any] | None:
        """The entry of a TFP layer in a configuration, with an index in place of its code. None for other entries."""
        kind, module = entry["class_name"], entry.get("module", "tensorflow_probability.") or ""
        if not module.startswith("tensorflow_probability.") or not (kind in HEADS or VARIATIONAL.fullmatch(kind)):
            return None
        self._layers.append(_Layer(kind, entry["config"]))
        config = {key: value for key, value in entry["config"].items() if not key.endswith(("_fn", "_fn_type"))}
        if kind in HEADS:
            config = {key: config[key] for key in ("name", "dtype", "batch_input_shape") if key in config}
        return entry | {
            "class_name": ALIAS + kind,
            "registered_name": ALIAS + kind,
            "config": config | {"index": len(self._layers) - 1},
        }

    @property
    def lacks_shapes(self) -> bool:
        """Whether the weights of a variational layer are still unknown. Only they tell if it has a scale."""
        return any(layer.shapes is None and layer.kind not in HEADS for layer in self._layers)

    def find_weights(self, weights: h5py.Group) -> None:
        """Note the shapes of each layer's weights, from the names that they have in an `.h5` file."""
        paths: list[str] = []
        weights.visit(paths.append)
        order = [f"{part}_{role}" for part in ("kernel", "bias") for role in ("posterior", "prior")]
        for layer in self._layers:
            own = [path for path in paths if isinstance(weights[path], h5py.Dataset)]
            own = [path for path in own if layer.config["name"] in path.split("/")[-2:-1]]
            layer.shapes = [weights[path].shape for start in order for path in own if f"/{start}" in path] or None

    def check_loaded(self) -> None:
        """Refuse a distribution that a later layer reads through a function that we do not know."""
        for layer in self._layers:
            if layer.kind in HEADS and layer.made.outbound_nodes and _conversion(layer) is _not_a_number:
                raise layer.refusal("convert_to_tensor_fn")

    def custom_objects(self) -> dict[str, type]:
        """For each kind of layer that was met, a class that Keras can make from the new entry."""
        return {ALIAS + layer.kind: _loadable(layer.kind, self._layers) for layer in self._layers}


def _loadable(kind: str, layers: list[_Layer]) -> type:
    base = tfp.layers.DistributionLambda if kind in HEADS else getattr(tfp.layers, kind.replace("Conv", "Convolution"))

    def from_config(cls: type, config: dict[str, Any]) -> Any:
        layer = layers[config["index"]]
        functions = _head(layer) if kind in HEADS else _posteriors(layer, "kernel") | _posteriors(layer, "bias")
        layer.made = made = cls(**{key: value for key, value in config.items() if key != "index"}, **functions)
        if layer.shapes is None and kind not in HEADS:
            made.load_own_variables = partial(_note_shapes, layer)
        return made

    return type(kind, (base,), {"from_config": classmethod(from_config)})  # an archive files weights by this name


def _note_shapes(layer: _Layer, store: Any) -> None:
    layer.shapes = [store[str(index)].shape for index in range(len(store.keys()))]


def _posteriors(layer: _Layer, part: str) -> dict[str, Any]:
    """The arguments of a variational layer for its "kernel" or its "bias"."""
    config = layer.config
    arguments: dict[str, Any] = {f"{part}_{role}_fn": None for role in ("posterior", "prior", "divergence")}
    if config[f"{part}_posterior_fn"] is None:
        return arguments
    if not _is_mean_field(config[f"{part}_posterior_fn"]):
        raise layer.refusal(f"{part}_posterior_fn")
    stored = config[f"{part}_posterior_tensor_fn"]
    draw = _code(stored)
    if (
        not draw
        or draw.calls() != 1
        or draw.names not in [("sample",), ("mean",)]
        or any([*draw.constants, *stored[1:]])
    ):
        raise layer.refusal(f"{part}_posterior_tensor_fn")
    posterior, prior = _weight_counts(layer, part)
    arguments[f"{part}_posterior_fn"] = tfp.layers.default_mean_field_normal_fn(is_singular=posterior == 1)
    arguments[f"{part}_posterior_tensor_fn"] = methodcaller(draw.names[0])
    if prior:  # it does not bear on predictions, but its weights need a place
        arguments[f"{part}_prior_fn"] = tfp.layers.default_mean_field_normal_fn(is_singular=prior == 1)
    return arguments


def _weight_counts(layer: _Layer, part: str) -> tuple[int, int]:
    """How many weights the posterior and the prior have: a mean-field normal has two, or one if it has no scale."""
    prior = layer.config[f"{part}_prior_fn"]
    priors = [0]
    if _is_mean_field(prior):
        priors = [1, 2]
    elif prior is not None and ((code := _code(prior)) is None or code.may_read(4)):  # that is `add_variable_fn`
        raise layer.refusal(f"{part}_prior_fn")
    if layer.shapes is None:
        return (2 if part == "kernel" else 1), 0
    count = sum((len(shape) > 1) == (part == "kernel") for shape in layer.shapes)
    needs_scale = part == "kernel" and layer.kind.endswith(("Flipout", "LocalReparameterization"))
    fitting = [(count - prior, prior) for prior in priors if count - prior in ([2] if needs_scale else [1, 2])]
    if len(fitting) != 1:
        raise layer.refusal(f"{part}_prior_fn")
    return fitting[0]


def _code(stored: Any) -> embedded_code.Code | None:
    """TFP stores a function as its code, its defaults and its closure, and any other callable as a name."""
    return embedded_code.from_marshal(stored[0]) if isinstance(stored, list) else None


def _is_mean_field(stored: Any) -> bool:
    """Whether a function came from `default_mean_field_normal_fn`. Its arguments only change how training starts."""
    code = _code(stored)
    return code is not None and "Deterministic" in code.names and TFP_DEFAULTS in base64.b64decode(stored[0])


def _head(layer: _Layer) -> dict[str, Any]:
    """The arguments of a `DistributionLambda` that gives the same distribution."""
    code, closure = embedded_code.from_pickle(layer.config["make_distribution_fn"])
    if layer.kind == "OneHotCategorical":
        make = partial(tfp.layers.OneHotCategorical.new, event_size=None)
    elif layer.kind == "IndependentBernoulli":
        make = partial(tfp.layers.IndependentBernoulli.new, event_shape=layer.config["event_shape"])
    elif layer.kind == "CategoricalMixtureOfOneHotCategorical" and [*map(type, closure[:2])] == [int, int]:
        make = partial(
            tfp.layers.CategoricalMixtureOfOneHotCategorical.new, event_size=closure[0], num_components=closure[1]
        )
    else:
        make = partial(_distribution, *_constructor(layer, code))
    return {"make_distribution_fn": make, "convert_to_tensor_fn": _conversion(layer)}


def _conversion(layer: _Layer) -> Any:
    """How a later layer sees the distribution. An unknown way gives NaN, so that it cannot pass unnoticed."""
    name = layer.config["convert_to_tensor_fn"]
    return methodcaller(name) if name in ("sample", "mean", "mode") else _not_a_number


def _constructor(layer: _Layer, code: embedded_code.Code | None) -> tuple[str, str]:
    """The class and the keyword in a function such as `lambda t: tfd.Categorical(logits=t)`."""
    if code and b"tensorflow_probability" in base64.b64decode(layer.config["make_distribution_fn"]):
        names = [name for name in code.names if name not in ("tf", "float32", "int32", "tfp", "distributions")]
        keywords = {word for constant in code.constants if isinstance(constant, tuple) for word in constant}
        keywords -= {"dtype", "name", "reinterpreted_batch_ndims", "validate_args"}
        wrappers = names.count("Independent")
        plain = code.calls() == 1 + wrappers and len(names) <= 2 + wrappers
        if plain and names and names[-1] in DISTRIBUTIONS and keywords in (set(), {"logits"}, {"probs"}):
            return names[-1], min(keywords, default="logits")
    raise layer.refusal("make_distribution_fn")


def _distribution(kind: str, keyword: str, parameters: tf.Tensor) -> tfd.Distribution:
    return getattr(tfd, kind)(**{keyword: parameters})


def _not_a_number(distribution: tfd.Distribution) -> tf.Tensor:
    return tf.cast(distribution.sample(), tf.float32) * float("nan")
