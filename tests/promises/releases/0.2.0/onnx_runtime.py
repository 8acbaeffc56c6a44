from onnx.reference import ReferenceEvaluator

from rnn_harness import onnx_kernel

run = onnx_kernel(lambda model, feeds: ReferenceEvaluator(model).run(None, feeds))
