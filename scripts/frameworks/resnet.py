"""The weights of `timm/resnet18.a1_in1k` in a plain PyTorch module.

timm imports torchvision, whose builds do not load beside every build of PyTorch. So the network of He et al. (2016,
https://arxiv.org/abs/1512.03385) is written out here, under timm's names for its weights. Every one must be taken.
"""

from collections import OrderedDict

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

NAME = "timm/resnet18.a1_in1k"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDE, CLASSES = 224, 1000


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return residual.add_(self.downsample(x)).relu_()


class Normalize(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images - images.new_tensor(MEAN)[:, None, None]) / images.new_tensor(STD)[:, None, None]


def resnet18() -> nn.Module:
    """From RGB `[batch, 3, 224, 224]` in [0, 1] to ImageNet's logits. The weights come from Hugging Face."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        normalize=Normalize(),
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        act1=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, 2, 1),
    )
    for number, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        layers[f"layer{number}"] = nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, CLASSES))
    network = nn.Sequential(layers)
    network.load_state_dict(load_file(hf_hub_download(NAME, "model.safetensors")))
    return network.eval().requires_grad_(False)
