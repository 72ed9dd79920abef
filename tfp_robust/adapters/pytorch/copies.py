"""Copies of a user's module, which is itself never changed: the one that is judged, and faster ones."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from tfp_robust.adapters.pytorch.forward import Forward


def keeps_statistics(layer: nn.Module) -> bool:
    """Whether `layer` is a normalization that learns from each batch in training mode."""
    return getattr(layer, "running_mean", None) is not None  # a scripted layer and a user's own have other classes


def frozen(module: nn.Module) -> nn.Module:
    """A copy whose weights need no gradient."""
    # `deepcopy` refuses a tensor that was computed from weights, such as a kept KL term or that of `weight_norm`.
    held = (value for layer in module.modules() for value in (*vars(layer).values(), *layer.buffers(recurse=False)))
    computed = {id(value): value.detach().clone() for value in held if torch.is_tensor(value) and not value.is_leaf}
    copy = deepcopy(module, computed)
    for weight in copy.parameters():
        weight.detach_()
    return copy


def set_modes(copy: nn.Module, *, random: bool) -> str:
    """Put the layers in the modes that they are judged in, and say which those are.

    A module that is wholly in training mode is as PyTorch made it, which says nothing of how it is deployed. It goes
    into evaluation mode, unless the user says that it is `random`. Mixed modes are someone's choice, and are kept.
    Batch normalization always uses its stored statistics.
    """
    if all(layer.training for layer in copy.modules()) and not random:
        copy.eval()
        return "evaluation, although it came in training mode; for Monte Carlo dropout, say that it is random"
    for layer in filter(keeps_statistics, copy.modules()):
        layer.training = False
    if not any(layer.training for layer in copy.modules()):
        return "evaluation"
    return "as it came, with layers in training mode; batch normalization uses its stored statistics"


def with_channels_last(copy: nn.Module) -> nn.Module:
    """`copy`, with the kernels of its convolutions laid out for inputs whose channels are last in memory."""
    for layer in copy.modules():
        if type(layer) is nn.Conv2d:
            layer.weight.data = layer.weight.contiguous(memory_format=torch.channels_last)
    return copy


def folded(forward: Forward, images: torch.Tensor) -> nn.Module:
    """A copy of the model in which each batch normalization is folded into the convolution that it reads.

    One pass on the `images` shows the pairs. Something else may read such a convolution too, so compare the result.
    """
    assert isinstance(forward.model, nn.Module)
    copy = frozen(forward.model)
    outputs: dict[nn.Module, torch.Tensor] = {}
    sources: dict[nn.Module, nn.Module | None] = {}
    calls: Counter[nn.Module] = Counter()

    def watch(layer: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        calls[layer] += 1
        outputs[layer] = output
        if isinstance(layer, nn.BatchNorm2d) and inputs and not inputs[0]._version:  # not changed in place since
            sources[layer] = next((other for other, made in outputs.items() if made is inputs[0]), None)

    plain = [layer for layer in copy.modules() if type(layer) in (nn.Conv2d, nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(watch) for layer in plain]
    replace(forward, model=copy)(images)
    for hook in hooks:
        hook.remove()
    for name, norm in list(copy.named_modules()):
        conv = sources.get(norm)
        if isinstance(conv, nn.Conv2d) and calls[conv] == calls[norm] == 1 and keeps_statistics(norm):
            conv.weight, conv.bias = _fused(conv, norm)
            copy.set_submodule(name, nn.Identity())
    return copy


def _fused(conv: Any, norm: Any) -> tuple[nn.Parameter, nn.Parameter]:
    statistics = norm.running_mean, norm.running_var, norm.eps
    return fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, norm.weight, norm.bias)


def in_bfloat16(module: nn.Module) -> nn.Module:
    """A copy for autocast, which would otherwise round the weights again in every call.

    A convolution that reads the image stays in float32, since bfloat16 would round a change of 1/255 away. So does the
    last dense layer, whose logits would have three digits.
    """
    copy = frozen(module)
    layers = [layer for layer in copy.modules() if type(layer) in (nn.Conv2d, nn.Linear)]
    for layer in layers:
        if isinstance(layer, nn.Conv2d) and layer.in_channels <= 3:
            vars(layer)["forward"] = partial(_in_float32, layer, torch.bfloat16)
        elif isinstance(layer, nn.Linear) and layer is layers[-1]:
            vars(layer)["forward"] = partial(_in_float32, layer, torch.float32)
        else:
            layer.bfloat16()
    return copy


def _in_float32(layer: nn.Module, result: torch.dtype, inputs: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", enabled=False):
        return type(layer).forward(layer, inputs.float()).to(result)
