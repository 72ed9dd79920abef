"""One of our plain VGG networks in each form that an audit takes, made with each framework's usual tools."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import torch
from torch import nn

from tfp_robust.models.vgg import POOLED, VGG

SCALE, OFFSET = 4.0, -2.0
"""What the network does to its images first."""


def in_keras(network: VGG) -> keras.Model:
    """With stock layers, and a softmax at the end."""
    layers = keras.layers
    x = images = keras.Input(network.image_shape)
    x = layers.Rescaling(SCALE, OFFSET)(x)
    copied: list[tuple[Any, Any]] = []
    for index, (convolution, norm) in enumerate(zip(network.convolutions, network.norms, strict=True)):
        pair = (
            layers.Conv2D(convolution.kernel.shape[3], 3, padding="same", use_bias=False),
            layers.BatchNormalization(epsilon=norm.epsilon),
        )
        x = layers.ReLU()(pair[1](pair[0](x)))
        x = layers.MaxPooling2D(padding="same")(x) if index in POOLED else x
        copied += zip(pair, (convolution, norm), strict=True)
    x = layers.Flatten()(x)
    for dense in network.head:
        layer = layers.Dense(dense.kernel.shape[1], "softmax" if dense is network.head[-1] else "relu")
        x = layer(x)
        copied.append((layer, dense))
    for layer, source in copied:
        layer.set_weights(source.get_weights())
    return keras.Model(images, x)


class Rescaling(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return SCALE * images + OFFSET


def _holding(layer: nn.Module, **weights: np.ndarray) -> nn.Module:
    layer.load_state_dict(layer.state_dict() | {name: torch.tensor(array) for name, array in weights.items()})
    return layer


def in_pytorch(network: VGG) -> nn.Module:
    """With stock layers, for images that five poolings bring down to one pixel."""
    layers: list[nn.Module] = [Rescaling()]
    for index, (convolution, norm) in enumerate(zip(network.convolutions, network.norms, strict=True)):
        kernel = convolution.kernel.numpy().transpose(3, 2, 0, 1)
        statistics = dict(zip(["weight", "bias", "running_mean", "running_var"], norm.get_weights(), strict=True))
        layers += [
            _holding(nn.Conv2d(kernel.shape[1], len(kernel), 3, padding=1, bias=False), weight=kernel),
            _holding(nn.BatchNorm2d(len(kernel), norm.epsilon), **statistics),
            nn.ReLU(inplace=True),
            *([nn.MaxPool2d(2, ceil_mode=True)] if index in POOLED else []),
        ]
    layers.append(nn.Flatten())
    for kernel, bias in (dense.get_weights() for dense in network.head):
        layers += [_holding(nn.Linear(*kernel.shape), weight=kernel.T, bias=bias), nn.ReLU()]
    return nn.Sequential(*layers[:-1]).eval()


def _tflite(saved_model: Path, path: Path, calibration: np.ndarray | None = None) -> Path:
    """With images for `calibration`, its weights, arithmetic, input and output are all in 8 bits."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model))
    if calibration is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([image[None]] for image in calibration)
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
    return path


def forms(network: VGG, calibration: np.ndarray, folder: Path) -> dict[str, Any]:
    """Each form by name. The files go into `folder`, and the `calibration` images set the ranges of the int8 one."""
    model, module = in_keras(network), in_pytorch(network)
    model.save(folder / "model.keras")
    model.export(folder / "saved", verbose=False)
    torch.onnx.export(
        module, (torch.tensor(calibration[:1]).permute(0, 3, 1, 2),), folder / "model.onnx", verbose=False
    )
    return {
        "Keras": folder / "model.keras",
        "SavedModel": folder / "saved",
        "PyTorch": module,
        "ONNX": folder / "model.onnx",
        "TFLite": _tflite(folder / "saved", folder / "float.tflite"),
        "TFLite int8": _tflite(folder / "saved", folder / "int8.tflite", calibration),
    }
