"""Small networks with the blocks of well-known classifiers, and random weights."""

import keras
import numpy as np
from keras import layers

IMAGES = np.random.default_rng(0).random((7, 4, 4, 3), np.float32).repeat(4, 1).repeat(4, 2)
IMAGES = 0.8 * IMAGES + 0.2 * np.random.default_rng(1).random(IMAGES.shape, np.float32)


def keras_network(last="softmax"):
    """Has the blocks of ResNet, MobileNet, EfficientNet, DenseNet, ConvNeXt and a vision transformer."""
    keras.utils.set_random_seed(0)
    images = keras.Input((16, 16, 3))
    x = layers.Normalization(mean=[0.4, 0.5, 0.6], variance=[0.1, 0.2, 0.1])(layers.Resizing(20, 18)(images))
    x = layers.Conv2D(8, 3, strides=2)(layers.ZeroPadding2D(((0, 1), (1, 1)))(x))
    x = layers.ReLU(6)(layers.BatchNormalization(moving_mean_initializer="random_normal")(x))
    y = layers.DepthwiseConv2D(3, padding="same", activation="hard_swish")(x)
    gate = layers.Conv2D(8, 1, activation="hard_sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    x = layers.Concatenate()([x + y * gate, layers.Conv2D(8, 3, padding="same", activation="swish")(x)])
    x = layers.AveragePooling2D(3, 2, "same")(layers.MaxPooling2D(3, 1, "same")(x))
    x = x + layers.Dense(16, lambda y: keras.ops.gelu(y, approximate=True))(layers.LayerNormalization()(x))
    x = layers.Reshape((25, 16))(x)
    x = x + layers.MultiHeadAttention(2, 4)(x, x)
    return keras.Model(images, layers.Dense(5, last)(layers.Flatten()(x[:, :3])))


def torch_network():
    """The same for PyTorch, with SqueezeNet's pooling, ResNeXt's groups and ShuffleNet's shuffle."""
    import torch
    from torch import nn
    from torch.nn import functional

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(
                nn.Conv2d(3, 8, 3, 2, 1),
                nn.BatchNorm2d(8),
                nn.ReLU6(),
                nn.MaxPool2d(3, 2, ceil_mode=True),
                nn.Conv2d(8, 8, 3, padding=1, groups=2, padding_mode="reflect"),
                nn.Hardswish(),
                nn.Conv2d(8, 16, 3, padding=2, dilation=2, groups=8),
                nn.GroupNorm(2, 16),
                nn.SiLU(),
                nn.AvgPool2d(3, 1, 1),
            )
            self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
            self.dense = nn.Sequential(nn.BatchNorm2d(16), nn.PReLU(16), nn.Conv2d(16, 8, 1))
            self.mix = nn.Sequential(nn.LayerNorm(24), nn.Linear(24, 16), nn.GELU())
            self.token = nn.Parameter(torch.randn(1, 1, 16))
            self.block = nn.TransformerEncoderLayer(16, 2, 16, activation="gelu", batch_first=True, norm_first=True)
            self.head = nn.Linear(16, 5)

        def forward(self, images):
            x = self.stem(functional.interpolate(images, (22, 20), mode="bilinear") - 0.5)
            x = torch.cat([x * self.gate(x), self.dense(x)], 1)
            count, channels, height, width = x.shape
            x = x.view(count, 2, channels // 2, height, width).transpose(1, 2).reshape(count, -1, height, width)
            x = self.mix(torch.cat(x.chunk(2, 1)[::-1], 1).permute(0, 2, 3, 1)).flatten(1, 2)
            x = self.block(torch.cat([self.token.expand(count, -1, -1), x], 1))
            return self.head(x[:, 0] + 4 * x[:, 1])

    torch.manual_seed(0)
    return Network().eval()
