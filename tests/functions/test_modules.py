"""Modules: their parameters' gradients, their buffers, and PyTorch's fused layers."""

import copy
import threading

import pytest

from rnn_harness import BadInput, assert_correct, verify
from tests.support.recurrences import TYPES, draw, names, said, torch

nn = torch.nn


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class OwnLSTM(nn.Module):
    """Has nn.LSTM's parameters under other names, and in another order."""

    def __init__(self, lstm, shortcut=lambda c: c):
        super().__init__()
        w_x, w_h, b_x, b_h = map(copy.deepcopy, lstm.parameters())
        self.b_h, self.b_x, self.w_h, self.w_x, self.shortcut = b_h, b_x, w_h, w_x, shortcut

    def forward(self, x):
        h = c = x.new_zeros(x.shape[1], self.w_h.shape[1])
        outputs = []
        for z in x @ self.w_x.T + (self.b_x + self.b_h):
            i, f, g, o = (z + h @ self.w_h.T).chunk(4, -1)
            c = f.sigmoid() * self.shortcut(c) + i.sigmoid() * g.tanh()
            outputs.append(h := o.sigmoid() * c.tanh())
        return torch.stack(outputs), (h[None], c[None])


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_nn_lstm_as_the_reference_and_as_the_kernel(dtype):
    lstm, args = nn.LSTM(8, 8).to(dtype), (draw(6, 3, 8, dtype=dtype, grad=True),)
    report = assert_correct(OwnLSTM(lstm), reference=lstm, args=args)
    assert {"output[1][1]", "dinput", "dweight_hh_l0", "dbias_ih_l0"} <= set(names(report))
    assert "dw_h" in names(assert_correct(lstm, reference=OwnLSTM(lstm), args=args))
    cut = verify(OwnLSTM(lstm, torch.Tensor.detach), reference=lstm, args=args)
    assert "dweight_hh_l0" in names(cut, "fail") and "output[0]" in names(cut)
    assert all(each.grad is None for each in lstm.parameters())


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_stacked_layers_on_packed_sequences(kind):
    module = kind(4, 6, num_layers=2, bidirectional=True)
    packed = nn.utils.rnn.pack_padded_sequence(draw(4, 3, 4), [2, 4, 3], enforce_sorted=False)
    report = assert_correct(copy.deepcopy(module), reference=module, args=(packed,))
    assert "dweight_hh_l1_reverse" in names(report)


def test_parameters_that_a_closure_or_a_method_reaches_are_judged():
    lstm, args = nn.LSTM(8, 8), (draw(4, 3, 8),)
    right, cut = OwnLSTM(lstm), OwnLSTM(lstm, torch.Tensor.detach)
    for reference in (lambda x: lstm(x), lstm.forward):
        assert len(names(assert_correct(lambda x: right(x), reference=reference, args=args))) == 7
        assert verify(lambda x: cut(x), reference=reference, args=args).verdict == "fail"


def test_other_values_are_named():
    report = verify(nn.GRU(4, 4), reference=nn.GRU(4, 4), args=(draw(3, 2, 4),))
    assert report.verdict == "fail" and "different values of weight_ih_l0" in said(report)


def test_a_gradient_without_a_counterpart_withholds_the_pass():
    linear, args = nn.Linear(8, 8, bias=False), (draw(5, 8, grad=True),)
    transposed = nn.Parameter(linear.weight.detach().T.contiguous())
    report = verify(lambda x: x @ transposed, reference=linear, args=args)
    assert report.verdict == "inconclusive" and "the values of weight" in report.message
    assert_correct(lambda x: x @ transposed, reference=linear.requires_grad_(False), args=args)


def test_buffers_are_results_and_the_users_module_keeps_its_own():
    norm, args = nn.BatchNorm1d(8), (draw(16, 8) + 1,)
    report = assert_correct(copy.deepcopy(norm), reference=norm, args=args)
    assert {"running_mean", "running_var", "num_batches_tracked"} <= set(names(report))
    assert not norm.running_mean.any()
    slower = verify(nn.BatchNorm1d(8, momentum=0.01), reference=norm, args=args)
    assert names(slower, "fail") == ["running_mean", "running_var"]


def test_dropout_is_refused_in_the_reference_and_fails_in_the_kernel():
    training, args = nn.GRU(4, 4, num_layers=2, dropout=0.5), (draw(3, 2, 4),)
    evaluating = copy.deepcopy(training).eval()
    with pytest.raises(BadInput, match=r"bernoulli_ is random.*eval\(\)"):
        verify(evaluating, reference=training, args=args)
    assert verify(training, reference=evaluating, args=args).verdict == "fail"


def test_a_whole_block_with_tokens_a_convolution_and_attention():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.norm = nn.Embedding(10, 8), nn.LayerNorm(8)
            self.convolution = nn.Conv1d(8, 8, 3, padding=2, groups=8)

        def forward(self, tokens):
            x = nn.functional.silu(self.convolution(self.embedding(tokens).mT)).mT
            x = self.norm(x)[:, None]
            return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    block = Block()
    report = assert_correct(
        copy.deepcopy(block), reference=block, args=(torch.randint(10, (2, 9)),)
    )
    assert "dembedding.weight" in names(report)


class Streaming(nn.Module):
    def __init__(self, kept=-1):
        super().__init__()
        self.kept, self.state, self.library, self.lock = kept, None, torch, threading.Lock()

    def forward(self, x):
        y = self.library.tanh(x).cumsum(0)
        y = y if self.state is None else y + self.state[0]
        self.state = None if self.kept is None else (y[self.kept],)
        return y


def test_a_state_that_a_module_stores_is_judged_or_withholds_the_pass():
    reference, args = Streaming(), (draw(5, 8),)
    assert "state[0]" in names(assert_correct(Streaming(), reference=reference, args=args))
    assert names(verify(Streaming(kept=0), reference=reference, args=args), "fail") == ["state[0]"]
    report = verify(Streaming(kept=None), reference=reference, args=args)
    assert report.verdict == "inconclusive" and "stores state[0] for its next" in report.message
    assert reference.state is None


def test_constants_that_a_module_keeps_are_its_own_affair():
    class Masked(nn.Module):
        def __init__(self, hides):
            super().__init__()
            self.hides = hides
            self.register_buffer("mask", torch.eye(8) != hides)

        def forward(self, x):
            if self.hides:
                self.slope = torch.linspace(0.1, 1, 8)
                return (x * self.slope).masked_fill(self.mask, 0)
            return x * torch.linspace(0.1, 1, 8) * self.mask

    assert not assert_correct(Masked(False), reference=Masked(True), args=(draw(8, 8),)).warnings


def test_a_captured_tensor_is_a_parameter_unless_the_reference_made_it():
    def reference(x):
        return x * w + torch.zeros(8, requires_grad=True)

    w, args = draw(8, seed=1, grad=True), (draw(5, 8, grad=True),)
    assert_correct(lambda x: w * x, reference=reference, args=args)
    assert verify(lambda x: w.detach() * x, reference=reference, args=args).verdict != "pass"
