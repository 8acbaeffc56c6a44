"""LiteRT with a fault planted in it, for any file."""

import os
import signal

import numpy as np

from rnn_harness.kernels.adapters.litert_kernel import LiteRT
from tests.support.tflite_files import edited, schema

CODES = schema.BuiltinOperator


class Faulty(LiteRT):
    """`change` edits the model before LiteRT gets it, and `invoke` stands for each call."""

    def __init__(self, change=lambda model: None, invoke=None):
        super().__init__("AUTO")
        self.change, self.invoke = change, invoke

    def interpreter(self, model):
        interpreter = super().interpreter(edited(model, self.change))
        if self.invoke:
            right, interpreter.calls = interpreter.invoke, 0

            def invoke():
                self.invoke(interpreter, right)
                interpreter.calls += 1

            interpreter.invoke = invoke
        return interpreter


def _operators(model, code):
    for graph in model.subgraphs:
        for operator in graph.operators:
            if model.operatorCodes[operator.opcodeIndex].builtinCode == code:
                yield graph, operator


def _enlarge_weights(model):
    """By 1%: an LSTM's recurrent ones, and those of each FULLY_CONNECTED."""
    places = {CODES.UNIDIRECTIONAL_SEQUENCE_LSTM: slice(5, 9), CODES.FULLY_CONNECTED: slice(1, 2)}
    for code, place in places.items():
        for graph, operator in _operators(model, code):
            for tensor in (graph.tensors[at] for at in operator.inputs[place] if at >= 0):
                buffer = model.buffers[tensor.buffer]
                if tensor.type == schema.TensorType.INT8:
                    tensor.quantization.scale = tensor.quantization.scale * np.float32(1.01)
                elif buffer.data is not None:
                    buffer.data = (buffer.data.view("f4") * np.float32(1.01)).view("u1")


def _drop_clip(model):
    for _, operator in _operators(model, CODES.UNIDIRECTIONAL_SEQUENCE_LSTM):
        operator.builtinOptions.cellClip = 0


def _drop_assignments(model):
    for graph, operator in list(_operators(model, CODES.ASSIGN_VARIABLE)):
        if graph is model.subgraphs[0]:
            graph.operators.remove(operator)


def _wipe(interpreter, invoke):
    if interpreter.calls:
        interpreter.reset_all_variables()
    invoke()


def _spoil_long_calls(interpreter, invoke):
    invoke()
    y = interpreter.get_output_details()[0]["index"]
    if (h := interpreter.get_tensor(y)).shape[1] > 8:
        interpreter.set_tensor(y, np.concatenate([h[:, :-1], h[:, -2:-1]], axis=1))


def _crash_on_narrow_input(interpreter, invoke):
    if interpreter.get_input_details()[0]["shape"][-1] == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    invoke()


larger_weights = Faulty(_enlarge_weights)
no_clip = Faulty(_drop_clip)
no_assignments = Faulty(_drop_assignments)
wipes_between_calls = Faulty(invoke=_wipe)
wrong_in_long_calls = Faulty(invoke=_spoil_long_calls)
crashes_on_five_inputs = Faulty(invoke=_crash_on_narrow_input)
