"""The items of a torch `Dataset` as a kind of input."""

import math
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from demur.data.dataset import Dataset
from demur.data.inputs import TensorInputs
from demur.encoding.space import InputSpace, Rows
from demur.encoding.tensors.encoder import EncodedTensors, TensorEncoder, sketch, traits_of
from demur.encoding.tensors.space import TensorSpace
from demur.ensemble import MLP, Factory, Network
from demur.ensemble.cnn import ImageNetwork
from demur.errors import InputError
from demur.fitting.image_defaults import pixel_plan
from demur.fitting.images import ImageKind
from demur.fitting.kind import InputKind
from demur.fitting.options import Options
from demur.method.plan import Plan
from demur.notices import note, warn
from demur.tasks.target import Target

MAX_MEASURED_ITEMS = 5000


class TensorKind(InputKind):
    held_out_shares = ImageKind.held_out_shares
    too_slow: ClassVar = {"ebde-original": "takes days on a network of your own"}

    def encode(
        self, data: Dataset, known: Dataset, classes: Tensor | None, options: Options
    ) -> EncodedTensors:
        items = cast(TensorInputs, data.inputs).rows
        form = items.common_form()
        space = TensorSpace(*form)
        _check_network(options.network, space)
        if len(np.unique(items.hashes[data.rows])) == 1:
            raise InputError(
                "All the items are the same. If a collate_fn standardises them, note that it gets "
                "one item at a time."
            )
        note(f"Each item reaches the network as it is: {form}.")
        if items.varies:
            warn(
                "The items differ each time that they are read, as under random augmentation. The "
                "promises are for such items. To make them for plain ones, call calibrate with "
                "plain items that took no part in the fit."
            )
        measured = []
        for row in known.rows[:MAX_MEASURED_ITEMS].tolist():
            x = items.read(row)[0][None]
            measured.append((sketch(x).clone(), traits_of(x)))
        sketches, traits = map(torch.cat, zip(*measured, strict=True))
        encoder = TensorEncoder.fit(space, sketches, traits)
        if items.varies and data.targets is not None and items.targets is not None:
            encoder.augmented_targets = items.digest_of_targets
        return encoder.encode(items)

    def training_space(
        self, encoded: EncodedTensors, known: Dataset, target: Target | None
    ) -> InputSpace:
        return encoded.encoder.space

    def plan(
        self, encoder: TensorEncoder, x: Rows, target: Target | None, options: Options
    ) -> Plan:
        space = encoder.space
        n_channels = 1 if space.channel_axis is None else space.shape[space.channel_axis]
        return pixel_plan(options.network, math.prod(space.shape) // n_channels, len(x))


def _check_network(network: Network | Factory | None, space: TensorSpace) -> None:
    if not isinstance(network, Network | None):
        return
    is_picture = space.channel_axis == 0
    fits = isinstance(network, MLP) or (is_picture and isinstance(network, ImageNetwork | None))
    if space.is_discrete or not fits:
        raise InputError(
            "These items need a network of your own: pass network=factory. Of the built-in ones, "
            '"mlp" takes floats, and "cnn" and "wrn" take floats of the shape [C, H, W].'
        )
