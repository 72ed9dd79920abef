"""The layers, operations and functions that a Keras configuration may name."""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from google.protobuf import json_format
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfp_robust.adapters.guard import Refused, graphs

# Keras's packages of layers that only compute. Not among them: Lambda, wrappers of other frameworks, and lookups.
LAYER_PACKAGES = re.compile(
    r".*\.layers\.(activations?|attention|convolutional|locally_connected|merging|normalization|pooling|regularization"
    r"|reshaping|rnn|preprocessing\.image_preprocessing)\b.*"
)
LAYERS = """Activation Dense EinsumDense Embedding Identity InputLayer Masking Normalization Pipeline Rescaling
    Functional Model Sequential TFOpLambda SlicingOpLambda TensorFlowOpLayer"""
VALUES = """__bytes__ __ellipsis__ __keras_tensor__ __numpy__ __slice__ __tensor__ __tuple__ TensorShape
    DTypePolicy FloatDTypePolicy Policy QuantizedDTypePolicy"""
APPLICATION_LAYERS = {
    "LayerScale": "convnext",
    "StochasticDepth": "convnext",
    "CustomScaleLayer": "inception_resnet_v2",
}
MODULES = re.compile(
    r"(tf_|tensorflow\.python\.)?keras(\.src)?"
    r"(\.(applications|dtype_policies|engine|layers|mixed_precision|models|ops)(\.\w+)*)?"
)
TF_FUNCTIONS = re.compile(
    r"(compat\.v1\.)?((__operators__|bitwise|image|linalg|math|nn|random|signal)\.\w+|broadcast_to|cast|clip_by_norm"
    r"|clip_by_value|concat|convert_to_tensor|einsum|ensure_shape|expand_dims|fill|gather|gather_nd|identity|norm"
    r"|one_hot|ones|ones_like|pad|range|realdiv|repeat|reshape|reverse|roll|shape|size|slice|split|squeeze|stack"
    r"|stop_gradient|strided_slice|tensordot|tile|transpose|unstack|where|zeros|zeros_like)"
)
ACTIVATIONS = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_swish hard_tanh leaky_relu linear
    log_sigmoid log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax softplus softsign sparse_plus
    sparse_sigmoid sparsemax squareplus swish tanh tanh_shrink"""
TRAINING_ONLY = ("_constraint", "_initializer", "_regularizer")

Rebuild = Callable[[dict[str, Any]], dict[str, Any] | None]


class ConfigGuard:
    """Makes a Keras configuration that names only allowed parts.

    Args:
        library: "keras" or "tf_keras".
        rebuild: Gives a safe entry for a layer that it knows, and None for any other entry.

    Attributes:
        custom_objects: The allowed classes that were met and that Keras would not find by itself.
    """

    def __init__(self, library: str, rebuild: Rebuild) -> None:
        self._library, self._rebuild = library, rebuild
        self.custom_objects: dict[str, type] = {}

    def checked(self, value: Any) -> Any:
        """`value` without the parts that only training needs. Anything that is not allowed raises `Refused`."""
        if isinstance(value, list):
            return [self.checked(item) for item in value]
        if not isinstance(value, dict):
            return value
        value = {key: item for key, item in value.items() if key != "compile_config"}
        if "class_name" not in value:
            return {key: self.checked(item) for key, item in value.items()}
        value = self._rebuild(value) or self._allowed(value)
        if isinstance(value.get("config"), dict):
            value["config"] = _for_inference(value["config"])
            _check_operation(value["class_name"], value["config"])
        return {key: self.checked(item) for key, item in value.items()}

    def _allowed(self, entry: dict[str, Any]) -> dict[str, Any]:
        name, module = entry["class_name"].removeprefix("Custom>"), entry.get("module", "keras")
        layers, extras = _classes(self._library)
        if name in ("Lambda", "__lambda__"):
            raise _code(f"a Lambda layer{_named(entry)}")
        if name not in layers and name not in extras:
            raise _code(f"{name!r}{_named(entry)}")
        names = {entry["class_name"], entry.get("registered_name") or name}
        if not MODULES.fullmatch(module or "") or (names != {name} and name not in APPLICATION_LAYERS):
            raise _code(f"a custom {name!r}{_named(entry)}")
        # An .h5 file names no modules. It tells the operation Add from the layer only by having no `trainable`.
        operation = "module" not in entry and name in extras and "trainable" not in entry.get("config", {})
        if operation or name in APPLICATION_LAYERS:
            alias = f"Allowed{name}"
            self.custom_objects[alias] = extras[name]
            return entry | {"class_name": alias, "registered_name": alias}
        return entry


@cache
def _classes(library: str) -> tuple[set[str], dict[str, type]]:
    """The names of the allowed layers and values, and the allowed classes that are not in `keras.layers`."""
    public = vars(import_module(f"{library}.layers"))
    layers = {name for name, kind in public.items() if LAYER_PACKAGES.fullmatch(getattr(kind, "__module__", ""))}
    extras = {
        name: getattr(import_module(f"{library}.src.applications.{module}"), name)
        for name, module in APPLICATION_LAYERS.items()
    }
    if library == "keras":  # arithmetic on the tensors of a functional model
        base = import_module("keras.src.ops.operation").Operation
        for family in ("image", "linalg", "math", "nn", "numpy", "core"):
            for name, kind in vars(import_module(f"keras.src.ops.{family}")).items():
                plain = family != "core" or name in ("Cast", "ConvertToTensor", "Slice", "StopGradient", "Unstack")
                if plain and isinstance(kind, type) and issubclass(kind, base):
                    extras[name] = kind
    return layers | {*LAYERS.split(), *VALUES.split()}, extras


def _for_inference(config: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in config.items() if not key.endswith(TRAINING_ONLY)}
    return kept | {key: _activation(kept[key]) for key in ("activation", "recurrent_activation") if kept.get(key)}


def _activation(entry: Any) -> Any:
    """The name that Keras knows an activation by, also for a function of `tf.nn`. A layer is checked as any other."""
    if isinstance(entry, dict):
        if entry.get("class_name") != "function":
            return entry
        library = re.match(r"(keras|tensorflow|tf_keras)\.", entry.get("module") or "")
        if not library and entry.get("config") != "log_softmax_v2":  # Keras 2 writes no module for that one
            raise _code(f"the custom activation {entry.get('config')!r}")
        entry = entry["config"]
    name = str(entry).removesuffix("_v2")
    if name not in ACTIVATIONS.split():
        raise _code(f"the custom activation {entry!r}")
    return name


def _check_operation(layer: str, config: dict[str, Any]) -> None:
    if layer in ("TFOpLambda", "SlicingOpLambda") and not TF_FUNCTIONS.fullmatch(config["function"]):
        raise _code(f"a call of {'tf.' + config['function']!r}")
    if layer == "TensorFlowOpLayer":
        graphs.check_node(json_format.ParseDict(config["node_def"], NodeDef()))


def _named(entry: dict[str, Any]) -> str:
    config = entry.get("config")
    return f" named {config['name']!r}" if isinstance(config, dict) and "name" in config else ""


def _code(part: str) -> Refused:
    return Refused(f"{part}, which would run Python code that is not known to be safe")
