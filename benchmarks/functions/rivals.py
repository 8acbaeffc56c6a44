"""What authors do today: three rules that compare one call of a kernel with their reference."""

import copy

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from benchmarks.rivals import ASSERT_CLOSE, FLA_NEGLIGIBLE_ERROR
from rnn_harness.kernels.adapters.torch_kernel import TYPES

RIVALS = ("assert_close", "fla's rule", "2 x baseline")
# The RMS error that flash-linear-attention's tests allow: in results, and at most in gradients.
_FLA_RESULTS, _FLA_GRADIENTS = 0.005, 0.02


class Retyped(TorchDispatchMode):
    """Gives every float tensor one type, even where the function asks for another."""

    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype

    def type_for(self, dtype):
        if dtype.is_complex and self.dtype == torch.double:
            return torch.cdouble
        return self.dtype if dtype.is_floating_point else dtype

    def retyped(self, tensor):
        return tensor.to(self.type_for(tensor.dtype))

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **tree_map_only(torch.dtype, self.type_for, kwargs or {}))
        return result if operator.is_view else tree_map_only(torch.Tensor, self.retyped, result)


def one_call(function, args, dtype=None):
    """The float results and arguments after a call, and then the gradients. All are copies."""
    retyped = Retyped(dtype).retyped if dtype else lambda tensor: tensor

    def fresh(tensor):
        return retyped(tensor.detach()).clone().requires_grad_(tensor.requires_grad)

    args, parameters = tree_map_only(torch.Tensor, fresh, args), []
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function).to(dtype)
        parameters = list(function.parameters())
    given = _floats(args) + parameters
    with Retyped(dtype) if dtype else torch.enable_grad():
        results = _floats(function(**args) if isinstance(args, dict) else function(*args))
    leaves = [tensor for tensor in given if tensor.requires_grad]
    drawn = torch.Generator().manual_seed(0)
    seeds = [torch.randn(each.shape, generator=drawn).bfloat16().to(each.dtype) for each in results]
    if roots := [pair for pair in zip(results, seeds, strict=True) if pair[0].requires_grad]:
        torch.autograd.backward(*zip(*roots, strict=True))
    gradients = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
    return [[each.detach() for each in group] for group in (results + given, gradients)]


def _floats(nest):
    tensors = (each for each in tree_leaves(nest) if isinstance(each, torch.Tensor))
    return [tensor for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()]


def is_finite(function, args):
    return all(each.isfinite().all() for group in one_call(function, args) for each in group)


def rejecting(kernel, reference, args, data_type):
    """The rules that reject the kernel.

    The baseline is the reference in the data type throughout, against itself in float64.
    """
    calls = [one_call(kernel, args)]
    calls += [one_call(reference, args, dtype) for dtype in (None, TYPES[data_type], torch.double)]
    rules = set()
    for limit, *groups in zip((_FLA_RESULTS, _FLA_GRADIENTS), *calls, strict=True):
        for tensors in zip(*groups, strict=True):
            actual, expected, baseline, exact = (each.to(torch.cdouble) for each in tensors)
            error = (actual - expected).abs()
            accepted = (
                torch.allclose(actual, expected, *ASSERT_CLOSE[data_type]),
                error.norm() < limit * expected.norm() or error.max() <= FLA_NEGLIGIBLE_ERROR,
                (actual - exact).abs().max() <= 2 * (baseline - exact).abs().max(),
            )
            rules |= {rule for rule, accepts in zip(RIVALS, accepted, strict=True) if not accepts}
    return rules
