"""Small networks as a researcher would write them. None knows anything of demur."""

import torch
from torch import nn

N_WORDS = 2000


def convolutional(shape, norm=None, dropout=0.0):
    layers = []
    channels = shape[0]
    for wider in (16, 32, 32):
        layers.append(nn.Conv2d(channels, wider, 3, stride=2, padding=1))
        layers += [norm(wider)] if norm else []
        layers.append(nn.ReLU())
        channels = wider
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout), nn.LazyLinear(64), nn.ReLU())


def batch_norm(shape):
    return convolutional(shape, nn.BatchNorm2d)


def group_norm(shape):
    return convolutional(shape, lambda channels: nn.GroupNorm(4, channels))


def dense_batch_norm(shape):
    blocks = [(nn.LazyLinear(128), nn.BatchNorm1d(128), nn.GELU(), nn.Dropout(0.1)) for _ in "12"]
    return nn.Sequential(nn.Flatten(), *(layer for block in blocks for layer in block))


class Recurrent(nn.Module):
    """[B, steps, channels] -> the last state."""

    def __init__(self, shape, layer=nn.GRU, width=48):
        super().__init__()
        self.layer = layer(shape[-1], width, batch_first=True)

    def forward(self, x):
        return self.layer(x)[0][:, -1]


def lstm(shape):
    return Recurrent(shape, nn.LSTM)


class Transformer(nn.Module):
    """One encoder layer over `length` tokens, which `embed` makes, and then their mean."""

    def __init__(self, embed, length, width):
        super().__init__()
        self.embed = embed
        self.positions = nn.Parameter(0.1 * torch.randn(length, width))
        self.layer = nn.TransformerEncoderLayer(
            width, 2, 2 * width, dropout=0.0, batch_first=True, norm_first=True
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(self.layer(self.embed(x) + self.positions)).mean(1)


class Patches(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).flatten(2).mT


def text_transformer(shape):
    words = nn.Embedding(N_WORDS, 32)
    nn.init.normal_(words.weight, std=0.1)
    return Transformer(words, shape[0], 32)


def vision_transformer(shape):
    return Transformer(Patches(shape[0], 32, 7, stride=7), (shape[1] // 7) * (shape[2] // 7), 32)
