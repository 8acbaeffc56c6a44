"""OpenCV's DNN module. `pip install onnx opencv-python-headless`."""

import cv2
import numpy as np

import rnn_harness


def evaluate(model, feeds):
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    for name, array in feeds.items():
        net.setInput(array, name)
    return net.forward([output.name for output in model.graph.output])


run = rnn_harness.onnx_kernel(evaluate)
