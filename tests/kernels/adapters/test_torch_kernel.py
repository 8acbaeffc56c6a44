"""A PyTorch function as a kernel, and tensors as any kernel's results."""

import pytest

from examples import numpy_kernel
from rnn_harness import BadInput, Layer, torch_kernel, verify
from rnn_harness.spec.case import Case
from rnn_harness.spec.layer import DATA_TYPES

torch = pytest.importorskip("torch")


def small(**settings):
    return Layer("rnn", 4, 3, 5, 6, **{"activation": "tanh", "phase": "all"} | settings)


def rnn(layer, inputs):
    h = [inputs["h0"]]
    for x in inputs["x"]:
        h.append(torch.tanh(x @ inputs["w_x"] + h[-1] @ inputs["w_h"] + inputs["b"]))
    return {"h": torch.stack(h[1:]), "h_last": h[-1]}


def changed(change):
    return torch_kernel(lambda layer, inputs: change(rnn(layer, inputs)))


def verdicts(report):
    return {tensor.name: tensor.verdict for tensor in report.tensors}


@pytest.mark.parametrize("data_type", DATA_TYPES)
def test_every_gradient_is_judged(data_type):
    report = verify(torch_kernel(rnn), small(data_type=data_type, final_state_gradients=True))
    names = "h", "h_last", "dx", "dh0", "dw_x", "dw_h", "db"
    assert verdicts(report) == dict.fromkeys(names, "pass")


def test_each_input_has_its_own_type_and_only_those_asked_for_require_a_gradient():
    seen = {}

    def forward(layer, inputs):
        seen.update({name: (t.dtype, t.requires_grad) for name, t in inputs.items()})
        raise NotImplementedError

    settings = {"data_type": "bfloat16", "phase": "all", "variable_time_steps": (2,)}
    verify(torch_kernel(forward), Layer("linear-attention", **settings))
    assert seen.keys() == {"q", "k", "v", "g", "beta", "s0", "lengths"}
    assert (seen["q"], seen["s0"]) == ((torch.bfloat16, True), (torch.float, True))
    assert not seen["lengths"][0].is_floating_point
    verify(torch_kernel(forward), small(phase="bwd", ignore_input_gradient=True))
    assert [seen[name][1] for name in ("x", "w_h", "h0")] == [False, False, True]


@pytest.mark.parametrize("variant", ["strided", "pitched", "broadcast-operands"])
def test_ignored_strides_fail_in_bfloat16_too(variant):
    def dense(layer, inputs):
        x = inputs["x"]
        return rnn(layer, inputs | {"x": x.as_strided(x.shape, x.new_empty(x.shape).stride())})

    case = Case(small(data_type="bfloat16"), data_variant=(variant,), data_set=("scaled",))
    assert verify(torch_kernel(rnn), case).verdict == "pass"
    assert verdicts(verify(torch_kernel(dense), case))["h"] == "fail"


def test_an_omitted_state_whose_gradient_is_required_arrives_as_zeros():
    layer = small(omit=("h0",), ignore_input_gradient=True)
    assert verdicts(verify(torch_kernel(rnn), layer))["dh0"] == "pass"


def test_a_cut_gradient_fails():
    report = verify(changed(lambda results: {"h": results["h"].detach()}), small())
    assert (verdicts(report)["h"], verdicts(report)["dx"]) == ("pass", "fail")


def test_a_final_states_gradient_is_not_dropped():
    kernel = changed(lambda results: {"h": results["h"]})
    report = verify(kernel, small(final_state_gradients=True))
    assert report.unsupported and "no h_last" in report.message


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda results: {"h": results["h"][1:]}, "h has shape"),
        (lambda results: {"y": results["h"]}, "outputs h, which"),
        (lambda results: results["h"], "Tensor"),
    ],
)
def test_a_wrong_result_is_named_before_any_gradient(change, words):
    report = verify(changed(change), small())
    assert report.verdict == "fail" and words in report.message


def test_a_changed_input_fails():
    def forward(layer, inputs):
        results = rnn(layer, inputs)
        inputs["h0"].data.copy_(results["h_last"])
        return results

    report = verify(torch_kernel(forward), small(phase="fwd"))
    assert report.verdict == "fail" and "changed" in report.message and "h0" in report.message


def test_bad_arguments_are_refused():
    with pytest.raises(BadInput, match="takes a function"):
        torch_kernel("cuda")
    with pytest.raises(BadInput, match="abacus"):
        torch_kernel(rnn, "abacus")


class Elsewhere(torch.Tensor):
    """Refuses numpy as a tensor on a GPU does."""

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return super().numpy(force=True)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda tensor: tensor.bfloat16(),
        lambda tensor: tensor.requires_grad_(),
        lambda tensor: tensor.as_subclass(Elsewhere),
        lambda tensor: list(tensor.bfloat16().requires_grad_()),
    ],
)
def test_any_kernel_may_return_tensors(wrap):
    def kernel(layer, inputs, factor=1):
        outputs = numpy_kernel.run(layer, inputs)
        return {name: wrap(factor * torch.tensor(array)) for name, array in outputs.items()}

    layer = small(data_type="bfloat16")
    assert verify(kernel, layer).verdict == "pass"
    assert verdicts(verify(lambda *call: kernel(*call, 1.5), layer))["h"] == "fail"
