"""The C library in streaming_gru.c as a kernel, through ctypes. It needs a C compiler, `cc`.

rnn-harness suite --cell gru --kernel examples/streaming_gru.py:run
"""

import ctypes
import subprocess
import tempfile
import weakref
from pathlib import Path

import numpy as np

from rnn_harness import stream_kernel


def build():
    source = Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory() as folder:  # new and private, so nobody can swap the file
        path = Path(folder, "gru.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", path, source, "-lm"], check=True)
        library = ctypes.CDLL(str(path))
    floats, handle = np.ctypeslib.ndpointer(np.float32, flags="C"), ctypes.c_void_p
    library.gru_open.argtypes = [ctypes.c_int] * 3 + [floats] * 5
    library.gru_open.restype = handle
    library.gru_process.argtypes = [handle, floats, floats, ctypes.c_int]
    library.gru_close.argtypes = [handle]
    return library


library = build()


def floats(array):
    return np.ascontiguousarray(array, np.float32)


class Stream:
    """Opens a handle for each row, and closes them when the harness drops it."""

    def __init__(self, layer, inputs):
        usual = (layer.cell, layer.activation, layer.recurrent_activation, layer.cell_order)
        if usual != ("gru", "tanh", "sigmoid", ("reset", "update", "cell")):
            raise NotImplementedError("another cell, activation or order of gates")
        if layer.num_layers > 1 or layer.no_input_weights or layer.clip:
            raise NotImplementedError("a stack, projected input or a clip")
        if layer.with_attention or not layer.origin_mode:
            raise NotImplementedError("attention, or a swapped update")
        self.units, no_bias = layer.output_size, np.zeros(layer.gate_width)
        self.weights = [floats(inputs.get(name, no_bias)) for name in ("w_x", "w_h", "b", "b_h")]
        settings = layer.input_size, self.units, layer.reset_after
        h0 = floats(inputs.get("h0", np.zeros((layer.batch_size, self.units))))
        self.handles = [library.gru_open(*settings, *self.weights, row) for row in h0]
        for handle in self.handles:
            weakref.finalize(self, library.gru_close, handle)
        if not all(self.handles):
            raise MemoryError

    def __call__(self, block):
        rows = floats(block["x"].swapaxes(0, 1))
        h = np.empty((*rows.shape[:2], self.units), np.float32)
        for handle, x, y in zip(self.handles, rows, h, strict=True):
            library.gru_process(handle, x, y, len(x))
        return {"h": h.swapaxes(0, 1)}


run = stream_kernel(Stream)
