"""How each ONNX operator rounds, and its evaluation in float64.

That is mostly onnx's own evaluator, which is wrong in some forms. So ONNX Runtime, without its
optimisations, gives a second opinion on each node, and one on which they differ has no reference.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, defs, helper

from ....kernels.adapters.onnx_models import ELEMENT_TYPES
from ....spec.tensors import Array
from ...graph.structure import Compute, Nature, is_float
from ...obstacles import brief
from ..graphs import Model, Node
from ..running import OLDEST_IR, with_runtime
from .own_operators import OWN

_LISTED = {
    Nature.SHAPE: "Shape Size SequenceLength EyeLike",
    Nature.MOVE: "Identity Cast CastLike Reshape Flatten Squeeze Unsqueeze Transpose Slice Split "
    "Concat Gather GatherElements GatherND ScatterND ScatterElements TensorScatter Expand Tile Pad "
    "Where Compress Trilu ReverseSequence DepthToSpace SpaceToDepth Dropout Constant "
    "ConstantOfShape SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert "
    "SplitToSequence ConcatFromSequence",
    Nature.PLAIN: "Add Sub Mul Div Neg Abs Pow Sqrt Reciprocal Exp Log Min Max Clip Relu LeakyRelu "
    "PRelu And Or Xor Not IsNaN IsInf Range DequantizeLinear Resize Upsample MelWeightMatrix",
    Nature.ACTIVATION: "Sigmoid Tanh HardSigmoid HardSwish Softplus Softsign Elu Selu Celu Gelu "
    "Mish Swish Erf Sin Cos",
    Nature.PRODUCT: "MatMul Gemm Einsum Conv ConvTranspose MatMulInteger ConvInteger DFT STFT",
    Nature.JUMP: "Less LessOrEqual Greater GreaterOrEqual Equal Floor Ceil Round Sign Mod ArgMax "
    "ArgMin Hardmax TopK NonZero Unique OneHot ThresholdedRelu Shrink NonMaxSuppression "
    "QuantizeLinear DynamicQuantizeLinear",
}
_NATURES = {name: nature for nature, names in _LISTED.items() for name in names.split()}
# These draw at random, or quantise where no sample can.
_NO_EVALUATION = "Random", "Bernoulli", "Multinomial", "QLinear"
_EVALUATED_SINCE = {"DequantizeLinear": 19}  # it meant the same in earlier operator sets
_TYPE_NAMES = {kind: name for name, kind in ELEMENT_TYPES.items()} | {TensorProto.DOUBLE: "float"}
_MOST_OPINIONS = 12  # on one node, each for other shapes
_AGREEMENT, _TIES = 1e-4, 1e-3  # of the largest value; and the share of integers that may differ


def attributes_of(node: Node) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def is_standard(node: Node) -> bool:
    return node.domain in ("", "ai.onnx")


def described(node: Node, version: int) -> tuple[Nature, Compute | None, str]:
    """Its nature, its evaluation, and the type of its result if it sets one."""
    if not (is_standard(node) and defs.has(str(node.op_type))) or node.op_type.startswith(
        _NO_EVALUATION
    ):
        return Nature.PRODUCT, None, ""  # it could be anything
    if node.op_type == "Cast":
        return _cast(attributes_of(node).get("to"))
    return _NATURES.get(node.op_type, Nature.SUM), _Evaluated(node, version), ""


def _cast(kind: Any) -> tuple[Nature, Compute | None, str]:
    if kind in _TYPE_NAMES:
        return Nature.MOVE, lambda x: [x.astype(np.float64)], _TYPE_NAMES[kind]
    dtype = (
        helper.tensor_dtype_to_np_dtype(kind) if kind in helper.get_all_tensor_dtypes() else None
    )
    whole = dtype is not None and dtype.kind in "iub"
    return Nature.JUMP, (lambda x: [x.astype(dtype)]) if whole else None, ""


class _Evaluated:
    def __init__(self, node: Node, version: int) -> None:
        self._given, self._version = node, version
        self._evaluate: Callable[[Sequence[Any]], Sequence[Any]] | None = None
        self._vetted: set[tuple[Any, ...]] = set()

    def __call__(self, *operands: Any) -> Sequence[Any]:
        self._evaluate = self._evaluate or self._own() or self._of_onnx(operands)
        if len(self._vetted) < _MOST_OPINIONS:
            shapes = tuple(getattr(each, "shape", None) for each in operands)
            if shapes not in self._vetted:
                self._vet(operands)
                self._vetted.add(shapes)
        return self._evaluate(operands)

    @cached_property
    def _node(self) -> Node:
        """With values that are named by their places, since one may fill several."""
        node = NodeProto()
        node.CopyFrom(self._given)
        node.domain = ""
        node.input[:] = [name and f"x{at}" for at, name in enumerate(node.input)]
        node.output[:] = [f"y{at}" for at in range(len(node.output))]
        return node

    def _own(self) -> Callable[[Sequence[Any]], Sequence[Any]] | None:
        function, until = OWN.get(self._node.op_type, (None, 0))
        if not function or self._version >= until or len(self._node.output) > 1:
            return None
        attributes, known = attributes_of(self._node), function.__kwdefaults__ or {}
        usual = {"auto_pad": b"NOTSET", "reduction": b"none"}
        stated = {name: value for name, value in attributes.items() if value != usual.get(name)}
        if not stated.keys() <= known.keys():
            return None
        return lambda operands: [function(*operands, **stated)]

    def _of_onnx(self, operands: Sequence[Any]) -> Callable[[Sequence[Any]], Sequence[Any]]:
        from onnx.reference import ReferenceEvaluator

        version = max(self._version, _EVALUATED_SINCE.get(self._node.op_type, 0))
        try:
            run = partial(ReferenceEvaluator(self._model(operands, version)).run, None)
        except Exception as problem:
            raise NotImplementedError(f"onnx's evaluator lacks it: {brief(problem)}") from None
        return lambda operands: run(self._feeds(operands))

    def _feeds(self, operands: Sequence[Any]) -> dict[str, Any]:
        return {name: each for name, each in zip(self._node.input, operands, strict=True) if name}

    def _model(self, operands: Sequence[Any], version: int) -> Model:
        def declared(name: str, value: Any) -> Any:
            if not isinstance(value, np.ndarray):
                return helper.make_empty_tensor_value_info(name)
            return helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(value.dtype), None
            )

        inputs = [declared(*each) for each in self._feeds(operands).items()]
        outputs = list(map(helper.make_empty_tensor_value_info, self._node.output))
        graph = helper.make_graph([self._node], "node", inputs, outputs)
        opsets = [helper.make_opsetid("", version)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=OLDEST_IR)

    def _vet(self, operands: Sequence[Any]) -> None:
        """The first operand is drawn, since a first frame's zeros would show nothing."""
        assert self._evaluate
        if not all(each is None or isinstance(each, np.ndarray) for each in operands):
            return
        narrow = [_as(np.float32, each) for each in operands]
        if narrow and narrow[0] is not None and is_float(narrow[0].dtype) and narrow[0].size > 1:
            narrow[0] = np.random.default_rng(0).uniform(-2, 2, narrow[0].shape).astype(np.float32)
        run = None
        with suppress(Exception):  # it is absent, or lacks the operator
            run = with_runtime(self._model(narrow, self._version), "", threads=1)
        if not run:
            return
        theirs = run(None, self._feeds(narrow))  # raises if the operands do not suit the node
        try:
            ours = self._evaluate([_as(np.float64, each) for each in narrow])
        except Exception as problem:
            raise NotImplementedError(f"onnx's evaluator raises: {brief(problem)}") from None
        if len(ours) < len(theirs) or not all(map(_agree, ours, theirs)):
            raise NotImplementedError("onnx's evaluator and ONNX Runtime disagree on it")


def _as(dtype: type[np.floating[Any]], operand: Array | None) -> Any:
    floats = operand is not None and is_float(operand.dtype)
    return operand.astype(dtype, order="C") if floats and operand is not None else operand


def _agree(ours: Any, theirs: Any) -> bool:
    if not isinstance(theirs, np.ndarray):
        return True
    if np.shape(ours) != theirs.shape:
        return False
    if not is_float(theirs.dtype):
        return bool(np.count_nonzero(ours != theirs) <= _TIES * theirs.size)
    finite = np.isfinite(theirs)  # float overflows sooner
    scale = np.abs(theirs[finite]).max(initial=1)
    return bool((np.abs(ours - theirs)[finite] <= _AGREEMENT * scale).all())
