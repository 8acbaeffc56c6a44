"""What kind of operation each of PyTorch's operators is.

Only exceptions are listed. Any other elementwise operator rounds, and the rest contract.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import torch

from ..reference.budget.precision import Limits
from ..reference.sampled.formats import FORMATS
from ..reference.sampled.noise import Kind

aten = torch.ops.aten
TYPES = {
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "float": torch.float32,
    "double": torch.float64,
}
TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()}
_JUMPS = """ceil floor floor_divide fmod frac hardshrink hardsigmoid_backward hardswish_backward
    hardtanh_backward heaviside leaky_relu_backward remainder round sgn sign threshold
    threshold_backward trunc"""
_KINKS = "clamp clamp_max clamp_min hardsigmoid hardswish hardtanh maximum minimum relu softshrink"
# These compare all of their operands, or only the one after a gradient.
_COMPARES: dict[str, tuple[int, ...]] = dict.fromkeys(
    ("ge", "gt", "le", "lt", "sgn", "sign"), (0, 1)
)
_COMPARES |= dict.fromkeys(("hardtanh_backward", "leaky_relu_backward", "threshold_backward"), (1,))
_CASTS = "_to_copy copy"
_NAMES = {
    Kind.MOVES: f"""{_CASTS} _conj_physical _index_put_impl _unsafe_index _unsafe_index_put abs amax
        amin aminmax as_strided_scatter cat ceil clamp clamp_max clamp_min clone complex
        conj_physical constant_pad_nd copysign cummax cummin diag_embed diagonal_backward
        diagonal_scatter embedding eye fill flip floor fmax fmin full full_like gather hardtanh
        hardtanh_backward index index_copy index_fill index_put index_select kthvalue masked_fill
        masked_scatter masked_select max maximum median min minimum nan_to_num neg new_full
        new_ones new_zeros ones ones_like reflection_pad1d relu repeat replication_pad1d roll round
        scalar_tensor scatter select_backward select_scatter sign slice_backward slice_scatter sort
        stack take threshold threshold_backward topk tril triu trunc where zero zeros zeros_like""",
    Kind.ROUNDS: """_logcumsumexp arange cumprod cumsum index_add index_reduce linspace logspace
        scatter_add scatter_reduce""",
    Kind.ACTIVATION: """celu elu erf expm1 gelu glu hardsigmoid hardswish log1p log_sigmoid_forward
        mish silu softplus""",
    Kind.BOUNDED: "sigmoid tanh",
    Kind.EXPONENTIAL: "exp exp2",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_ELEMENTWISE = f"""{_CASTS} fill full_like log_sigmoid_backward masked_fill ones_like
    softplus_backward tril triu zero zeros_like"""
_ALLOCATES = "empty empty_like empty_permuted empty_strided new_empty new_empty_strided"
_TAKES_MASKS = "_index_put_impl index_put masked_scatter"
_PRODUCTS = {
    aten.mm.default: torch.bmm,
    aten.bmm.default: torch.matmul,
    aten.addmm.default: torch.baddbmm,
}
_ALONG_AXES = {
    *(aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.cumsum.default),
    *(aten.cat.default, aten.stack.default, aten.flip.default),
}


class Operator(NamedTuple):
    function: Any
    name: str
    kind: Kind
    broadcasts: bool  # its operands do, so that a further leading axis has to line up
    stacked: Any  # a function that takes operands with such an axis, if there is one
    along_axes: bool  # its second argument names the axes that it works along
    views: bool  # it gives another view of the same memory
    allocates: bool  # it gives memory, with nothing written
    casts: bool
    composite: bool  # PyTorch can spell it in other operators
    random: bool
    jumps: bool  # a small change may switch its result to another formula
    compares: tuple[int, ...]  # the operands whose order decides its result
    sized_by_values: bool  # as by a mask, so that every sample needs the same one
    writes: tuple[tuple[int, str], ...]  # the arguments that it changes, by position and name
    takes_type: bool
    foreign: bool  # it is not PyTorch's own


@cache
def operator_of(function: Any) -> Operator:
    schema, tags = function._schema, function.tags
    name = function.overloadpacket.__name__.removesuffix("_")
    elementwise = torch.Tag.pointwise in tags or name in _ELEMENTWISE.split()
    usual = Kind.MOVES if name.endswith("_copy") else Kind.ROUNDS if elementwise else Kind.CONTRACTS
    stacks, foreign = elementwise or function in _ALONG_AXES, function.namespace != "aten"
    written = (pair for pair in enumerate(schema.arguments) if pair[1].alias_info)
    return Operator(
        function,
        function.name().partition(".")[0],
        _KINDS.get(name, usual),
        elementwise or function in _PRODUCTS,
        _PRODUCTS.get(function, function if stacks and not foreign else None),
        along_axes=function in _ALONG_AXES,
        views=function.is_view or torch.Tag.inplace_view in tags,
        allocates=name in _ALLOCATES.split(),
        casts=name in _CASTS.split(),
        composite=function.namespace != "prim"
        and function.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd),
        random=torch.Tag.nondeterministic_seeded in tags,
        jumps=name in _JUMPS.split() or name in _KINKS.split(),
        compares=() if schema.is_mutable else _COMPARES.get(name, ()),
        sized_by_values=torch.Tag.dynamic_output_shape in tags or name in _TAKES_MASKS.split(),
        writes=tuple((at, each.name) for at, each in written if each.alias_info.is_write),
        takes_type=any(each.kwarg_only and each.name == "dtype" for each in schema.arguments),
        foreign=foreign,
    )


@cache
def limits_of(dtype: Any) -> Limits | None:
    """The format of a float type or of a complex one's parts; None for the others."""
    if not (dtype.is_floating_point or dtype.is_complex):
        return None
    if name := TYPE_NAMES.get(dtype.to_real()):
        return FORMATS[name]
    info = torch.finfo(dtype)
    return Limits(info.eps / 2, info.tiny * info.eps / 2, info.tiny, info.max)


def narrowest(dtypes: Iterable[Any]) -> str | None:
    """The name of the float type with the fewest digits, of 16 bits or more."""
    names = (TYPE_NAMES[dtype] for dtype in dtypes if dtype in TYPE_NAMES)
    return max(names, key=lambda name: FORMATS[name].roundoff, default=None)
