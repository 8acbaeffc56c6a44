"""The one batch that every step trains on."""

from typing import NamedTuple

import numpy as np

from ..data.datasets import generate
from ..data.packing import padded_inputs, valid_rows, valid_steps
from ..poplibs.stream import Stream
from ..spec.case import DENSE_DATA_SETS, Case
from ..spec.tensors import Array, Arrays, inputs_of

IGNORED = -1


class Batch(NamedTuple):
    data: str
    inputs: Arrays  # the layer's, with the initial weights and without incoming gradients
    labels: Array  # one for each row of logits; IGNORED past a row's length


def draw_batch(case: Case) -> Batch:
    layer, (data,) = case.layer, case.data_sets
    drawn = generate(layer, data, case.data_seed, case.data_variant)
    incoming = [name for name, tensor in inputs_of(layer).items() if tensor.backward]
    inputs = {name: array for name, array in drawn.items() if name not in incoming}
    stream = Stream([case.data_seed, len(DENSE_DATA_SETS)])  # apart from every data set's stream
    shape = layer.sequence_size, layer.batch_size
    labels = stream.uniform(shape, 0, layer.directions * layer._output_width).astype(np.int64)
    lengths = padded_inputs(layer, inputs).get("lengths")
    if not layer.output_all_sequence:
        labels = labels[-1]
    elif lengths is not None and layer.packed:
        labels = valid_rows(labels, lengths)
    else:
        if lengths is not None:
            labels = np.where(valid_steps(lengths, layer.sequence_size), labels, IGNORED)
        labels = labels.T if layer.batch_first else labels
    return Batch(data, inputs, labels)
