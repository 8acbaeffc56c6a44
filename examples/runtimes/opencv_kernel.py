"""OpenCV's DNN module. `pip install onnx opencv-python-headless`."""

import cv2
import numpy as np

import rnn_harness

# What it says of a model that it does not support. Any other error is no refusal.
REFUSALS = ("the model cannot be loaded", "The function/feature is not implemented")


def infer(model, feeds):
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    for name, array in feeds.items():
        net.setInput(array, name)
    return net.forward([output.name for output in model.graph.output])


def evaluate(model, feeds):
    try:
        return infer(model, feeds)
    except cv2.error as problem:
        if any(refusal in str(problem) for refusal in REFUSALS):
            raise NotImplementedError(problem) from problem
        raise


run = rnn_harness.onnx_kernel(evaluate)
