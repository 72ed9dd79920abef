"""Our VGG as a PyTorch module, for attacks that take no other. It needs the extra `autoattack`."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tfp_robust.core.predictor import Predictor
from tfp_robust.models.network import fold
from tfp_robust.models.vgg import POOLED, VGG

CHECKED_DRAWS = 400


def to_torch(images: np.ndarray) -> torch.Tensor:
    """From `[n, height, width, channels]` to PyTorch's `[n, channels, height, width]`."""
    return torch.tensor(images).permute(0, 3, 1, 2).contiguous()


def to_numpy(images: torch.Tensor) -> np.ndarray:
    """The inverse of `to_torch`."""
    return images.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _constant(values: Any) -> torch.Tensor:
    return torch.tensor(np.asarray(values))


class Sampled(nn.Module):
    """A model that gives several draws, as a `Predictor` does. Calling it gives the deployed prediction."""

    def sample(self, images: torch.Tensor) -> torch.Tensor:
        """From images `[batch, channels, height, width]` to logits `[draws, batch, classes]`, on fresh draws."""
        raise NotImplementedError

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Logits `[batch, classes]` whose softmax is the mean probability. Those of a single draw stay as they are."""
        logits = self.sample(images)
        return logits[0] if len(logits) == 1 else logits.log_softmax(-1).logsumexp(0)


class TorchVGG(Sampled):
    """A copy of a `network` with plain convolutions, and a head that is plain or has `draws` draws of its kernels.

    It is set up for speed on a CPU: the weights are constants, batch normalization is folded into them, the channels
    come last in memory, and the convolutions run once for all draws.
    """

    def __init__(self, network: VGG, draws: int = 1) -> None:
        super().__init__()
        self.draws, self.convolutions = draws if network.random else 1, []
        for convolution, (gain, bias) in zip(network.convolutions, map(fold, network.norms), strict=True):
            kernel = _constant(convolution.kernel * gain).permute(3, 2, 0, 1)
            self.convolutions.append((kernel.contiguous(memory_format=torch.channels_last), _constant(bias)))
        self.head = [self._dense(layer) for layer in network.head]

    @staticmethod
    def _dense(layer: Any) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor]:
        """The kernel's mean, its standard deviation if it has one, and the bias."""
        if layer.posterior is None:
            return _constant(layer.kernel), None, _constant(layer.bias)
        return _constant(layer.posterior.loc), _constant(layer.posterior.scale), _constant(layer.bias_posterior.mean())

    def sample(self, images: torch.Tensor) -> torch.Tensor:
        x = (images.contiguous(memory_format=torch.channels_last) - 0.5) * 4
        for index, (kernel, bias) in enumerate(self.convolutions):
            x = functional.conv2d(x, kernel, bias, padding=1)
            if index in POOLED:
                x = functional.max_pool2d(x, 2, ceil_mode=True)
            x = x.relu_()
        x = x.permute(0, 2, 3, 1).flatten(1).expand(self.draws, -1, -1)
        for index, (mean, scale, bias) in enumerate(self.head):
            kernel = mean if scale is None else mean + scale * torch.randn(self.draws, *mean.shape)
            x = (x.relu() if index else x) @ kernel + bias
        return x


def check_copy(copy: Sampled, original: Predictor, images: np.ndarray) -> None:
    """Raise a `ValueError` unless both give the same logits on `images`; if random, the same means and spreads."""
    random = original.varies(images)
    calls = -(-CHECKED_DRAWS // len(original(images))) if random else 1
    ours = np.concatenate([original(images) for _ in range(calls)])
    theirs = np.concatenate([copy.sample(to_torch(images)) for _ in range(calls)])
    if random:
        spread, other = ours.std(axis=0), theirs.std(axis=0)
        error = np.sqrt((spread**2 + other**2) / len(ours))
        close = np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 6 * error + 1e-3
        same = close.all() and np.isclose(spread.mean(), other.mean(), rtol=0.2)
    else:
        same = np.allclose(ours, theirs, rtol=1e-4, atol=1e-3)
    if ours.shape != theirs.shape or not same:
        raise ValueError("the PyTorch copy does not give the model's logits")
