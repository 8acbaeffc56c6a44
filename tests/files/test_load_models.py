"""--load, on what people save from PyTorch: its names, types, layouts and file formats."""

import pickle
import sys
import zipfile
from functools import cache

import numpy as np
import pytest

from rnn_harness.files import stored
from rnn_harness.host import resources

torch = pytest.importorskip("torch")
utils = torch.nn.utils

FLOAT = "lstm --data-type float"


@cache
def lstm_run(dtype=torch.float32, batch_first=False):
    """The weights; the forward pass; and the gradients, under PyTorch's names."""
    torch.manual_seed(0)
    module = torch.nn.LSTM(4, 6, batch_first=batch_first).to(dtype)
    shapes = {"x": (3, 5, 4) if batch_first else (5, 3, 4), "h0": (1, 3, 6), "c0": (1, 3, 6)}
    leaves = {name: torch.randn(shape).to(dtype).requires_grad_() for name, shape in shapes.items()}
    h = module(leaves["x"], (leaves["h0"], leaves["c0"]))[0]
    h.backward(dy := torch.randn_like(h))
    gradients = {f"{n}.grad": t.grad for n, t in (*leaves.items(), *module.named_parameters())}
    forward = {name: tensor.detach() for name, tensor in (leaves | {"h": h}).items()}
    return dict(module.state_dict()), forward, gradients | {"h.grad": dy}


def forward_run(**settings):
    weights, forward, _ = lstm_run(**settings)
    return weights | forward


def under(prefix, tensors):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def as_array(value):
    if not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).detach().numpy()


@pytest.fixture
def load(cli, tmp_path, no_diagnosis):
    def save_and_load(tensors, line="lstm", kind="npz"):
        path = tmp_path / f"run.{kind}"
        if kind == "npz":
            np.savez(path, **{name: as_array(value) for name, value in tensors.items()})
        elif kind == "safetensors":
            pytest.importorskip("safetensors.torch").save_file(
                {name: tensor.contiguous().clone() for name, tensor in tensors.items()}, path
            )
        else:
            torch.save(tensors, path, _use_new_zipfile_serialization=kind == "pt")
        return cli(f"{line} --json - --load", path)

    return save_and_load


def assert_refused(result, *words):
    assert (result.code, len(result.err.splitlines())) == (2, 1), result.err
    assert all(each in result.err for each in words), result.err


@pytest.mark.parametrize("name", ["", "x", "c0", "weight_ih_l0", "bias_hh_l0"])
def test_every_grad_is_judged(load, name):
    gradients = lstm_run()[2]
    wrong = {f"{name}.grad": 1.01 * gradients[f"{name}.grad"]} if name else {}
    result = load(forward_run() | gradients | wrong)
    assert result.code == bool(name)
    assert "left out" not in result.err and "did not use" not in result.err


def test_a_lone_gradient_or_a_second_name_for_one_is_not_passed_over(load):
    gradients = lstm_run()[2]
    some = {name: gradients[name] for name in ("h.grad", "x.grad", "bias_ih_l0.grad")}
    assert_refused(load(forward_run() | some), "requires the outputs dw_x")
    assert_refused(load(forward_run() | gradients | {"dx": -gradients["x.grad"]}), "differ")


@pytest.mark.parametrize("kind", ["npz", "safetensors", "pt"])
@pytest.mark.parametrize(
    ("dtype", "name"),
    [(torch.float32, "float"), (torch.float16, "half"), (torch.bfloat16, "bfloat16")],
)
def test_the_type_comes_from_the_arrays(load, kind, dtype, name):
    result = load(forward_run(dtype=dtype), kind=kind)
    assert result.code == 0 and f", {name}, phase" in result.err


@pytest.mark.parametrize(
    "results",
    [
        lambda h, grads: {"prediction": h.ravel()},
        lambda h, grads: {"output": h.tolist()},
        lambda h, grads: {"grads": {"weight_hh_l0": grads["weight_hh_l0.grad"]}},
    ],
)
def test_the_device_never_answers_for_results_in_another_form(load, results):
    weights, forward, gradients = lstm_run()
    tensors = weights | {"x": forward["x"]} | results(forward["h"], gradients)
    assert_refused(load(tensors, "lstm --module .", "pt"), "looks like one of the layer's")


def test_weight_gradients_in_a_list_withhold_a_backward_pass(load):
    gradients = lstm_run()[2]
    backward = forward_run() | {name: gradients[name] for name in ("h.grad", "x.grad")}
    assert load(backward, kind="pt").code == 0
    assert load(backward | {"grads": [gradients["weight_hh_l0.grad"]]}, kind="pt").code == 3


def test_an_unknown_state_is_no_evidence_of_another_layout(load):
    result = load(forward_run() | {"cell_state": torch.ones(1, 3, 6)})
    assert_refused(result, "'cell_state'")


def test_a_float_result_is_not_held_to_halfs_budget(load):
    run = forward_run()
    assert load(run | {"h": run["h"] + 2e-4}).code == 1
    assert load(run | {"h": run["h"].half()}).code == 0  # a half kernel, on unrounded data


@pytest.mark.parametrize("kind", ["npz", "safetensors"])
def test_a_stated_type_is_believed(load, kind):
    run = forward_run()
    result = load(run | {"h": (run["h"] * 1.0005).half().float()}, kind=kind)
    assert result.code == 1 and ", float, phase" in result.err
    assert "give --data-type half" in result.err
    assert ", float, phase" in load(lstm_run()[0], "lstm --sequence-size 1", kind).err


def test_float_results_of_half_inputs_pass_only_as_float(load):
    run = forward_run(dtype=torch.float16)
    result = load(run | {"h": run["h"].float() * 1.0001})
    assert result.code == 3 and "give --data-type half" in result.json["message"]


@cache
def module_run():
    """The inputs, from zero states, and what the module returns."""
    weights, forward, _ = lstm_run()
    (module := torch.nn.LSTM(4, 6).requires_grad_(False)).load_state_dict(weights)
    h, (h_n, c_n) = module(forward["x"])
    return weights | {"x": forward["x"]}, h, h_n, c_n


@pytest.mark.parametrize(
    "nest",
    [
        lambda h, h_n, c_n: {"output": (h, (h_n, c_n))},
        lambda h, h_n, c_n: {"run": {"returned": [h, h_n[0], c_n[0]]}},
        lambda h, h_n, c_n: {"outputs": {"h": h, "c_last": c_n, "loss": h.sum()}},
        lambda h, h_n, c_n: {"h": h, "state": (h_n, c_n)},
        lambda h, h_n, c_n: {"final_state": (h_n, c_n)},
    ],
)
def test_nested_results_are_judged(load, nest):
    inputs, h, h_n, c_n = module_run()
    report = load(inputs | nest(h, h_n, c_n), kind="pt").json
    assert (report["verdict"], report["device"]) == ("pass", None)
    report = load(inputs | nest(h, h_n, -c_n), kind="pt").json
    assert report["first_failure"]["tensor"] == "c_last"


def test_initial_states_in_a_tuple_are_not_failed_as_final_ones(load):
    run = forward_run()
    states = run.pop("h0"), run.pop("c0")
    assert load(run | {"hx": states}, kind="pt").code == 0
    result = load(run | {"state": states}, kind="pt")
    assert result.code == 3 and "`state` holds the initial states" in result.json["message"]


def test_the_device_never_answers_for_results_without_a_name(load):
    inputs, h, h_n, c_n = module_run()
    for more in (
        {"outputs": {"sequence": h.transpose(0, 1)}},
        {"steps": list(h)},
        {"state": (h_n, c_n)},
        {"h": h.tolist()},
    ):
        assert_refused(load(inputs | more, kind="pt"), "looks like one of the layer's")
    assert_refused(load(inputs | {"outputs": np.array({"h": 0})}), "pickled objects")
    assert_refused(load(inputs | {"h": h, "state": np.stack([h_n, -c_n])}), "'state'")
    unnamed = lstm_run()[0] | {"input": inputs["x"], "prediction": h}
    assert_refused(load(unnamed, "lstm --sequence-size 5"), "'prediction'")
    rest = {"position": torch.ones(1, 9, 6), "head.weight": torch.ones(3, 6)}
    assert load(lstm_run()[0] | rest, "lstm --sequence-size 1").code == 0


def test_a_nested_entry_that_may_be_a_missing_result_earns_no_pass(load):
    inputs, h, h_n, _ = module_run()
    for more, code in (
        ({"stats": {"norms": h.norm(dim=2), "peak": h.max()}}, 0),
        ({"carry": {"hidden": -h_n}}, 3),
        ({"grads": (torch.zeros(24, 6),)}, 3),
    ):
        assert load(inputs | {"h": h} | more, kind="pt").code == code, list(more)
    assert_refused(load(inputs | {"h": h, "outputs": {"h": -h}}, kind="pt"), "differ")


@pytest.mark.parametrize(
    ("name", "value", "line"),
    [
        ("weight_hh_l0", torch.nan, "lstm"),
        ("x", torch.nan, "lstm"),
        ("bias_hh_l0", torch.inf, "lstm --kernel examples/lstm.py:correct"),
    ],
)
def test_non_finite_values_earn_no_pass(load, name, value, line):
    run = forward_run()
    result = load(run | {name: run[name] + value, "h": run["h"] * torch.nan}, line)
    assert result.code == 3 and "NaN or infinity" in result.json["message"]


@pytest.mark.parametrize("bits", ["uint16", "int16", "int32", "uint64", "int8"])
def test_raw_bits_are_refused_and_small_integers_are_values(load, bits):
    run = {name: tensor for name, tensor in forward_run().items() if name != "h"}
    raw = run["bias_hh_l0"].bfloat16().view(torch.uint16).numpy().astype(bits)
    assert_refused(load(run | {"bias_hh_l0": raw}, FLOAT), "bias_hh_l0", "raw bits")
    assert load(run | {"bias_hh_l0": np.ones(24, bits)}, FLOAT).code == 0


@pytest.mark.parametrize("stated", [np.zeros(0), np.array("pt"), np.ones((2, 2))])
def test_a_strange_format_is_refused(load, stated):
    assert_refused(load(forward_run() | {"format": stated}), "`format`")


def test_extra_entries_are_listed_and_a_misnamed_result_is_refused(load):
    extras = {"scale": np.ones(1), "note": "text", "mask": np.ones(3, bool), "cfg": np.array({})}
    extras |= {"ref_h": lstm_run()[1]["h"], "ref_net.weight": np.ones(2), "lstm.gain": np.ones(2)}
    weights, forward, _ = lstm_run()
    result = load(under("lstm", weights) | forward | extras)
    assert result.code == 0 and all(name in result.err for name in extras)
    misnamed = {"output" if name == "h" else name: tensor for name, tensor in forward.items()}
    assert_refused(load(under("lstm", weights) | misnamed), "'output'")


def test_a_whole_models_names_are_folded(load):
    rest = {f"decoder.{block}.{part}": np.ones(1) for block in range(30) for part in "ab"}
    assert "other modules' arrays: decoder.* (60)\n" in load(forward_run() | rest).err


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ["weight_ih_l0", "weight_hh_l0"])
@pytest.mark.parametrize(
    ("how", "named"),
    [
        ("weight_norm", "weight_norm"),
        ("spectral_norm", "spectral_norm"),
        ("parametrizations.weight_norm", "weight_norm"),
        ("parametrizations.orthogonal", "a parametrisation"),
        ("prune", "pruning"),
    ],
)
def test_a_parametrised_weight_is_named(load, name, how, named):
    from torch.nn.utils import prune

    module = torch.nn.LSTM(4, 16)
    place = utils.parametrizations if "." in how else utils
    (prune.identity if how == "prune" else getattr(place, how.split(".")[-1]))(module, name)
    for tensors in (module.state_dict(), under("rnn", module.state_dict())):
        assert_refused(load(tensors, "lstm --sequence-size 2"), name, f"pieces of {named}")


def test_pieces_beside_their_result_are_only_listed(load):
    run = forward_run()
    result = load(run | {"weight_hh_l0_orig": run["weight_hh_l0"]})
    assert result.code == 0 and "weight_hh_l0_orig" in result.err


def test_pytorchs_results_are_those_of_two_biases(load):
    torch.manual_seed(0)
    module, x = torch.nn.RNN(16, 64), (torch.randn(8, 16, 16) / 10).half()
    module.bias_ih_l0.data += 4
    module.bias_hh_l0.data -= 4
    assert load({"x": x, "h": module.half()(x)[0], **module.state_dict()}, "rnn").code == 0


def test_a_kernel_gets_one_bias_unless_it_is_asked_for_two(load, tmp_path):
    for flag in ("", "--recurrent-bias"):
        assert (
            load(lstm_run()[0], f"lstm --sequence-size 2 {flag} --dump {tmp_path}/d.npz").code == 0
        )
        assert ("b_h" in np.load(tmp_path / "d.npz")) == bool(flag)


def test_one_db_stands_for_both_of_pytorchs_biases(load, tmp_path):
    load(lstm_run()[0], f"{FLOAT} --sequence-size 2 --phase all --dump {tmp_path}/d.npz")
    dump = np.load(tmp_path / "d.npz")
    ours = {n: dump[n] for n in ("x", "h0", "c0", "dy", "h", "dx", "dw_x", "dw_h", "db")}
    assert load(lstm_run()[0] | ours).code == 0


def test_a_cells_names_load_but_not_beside_a_layers(load):
    run = {name.removesuffix("_l0"): tensor for name, tensor in forward_run().items()}
    assert load(run).code == 0
    assert_refused(load(run | forward_run()), "keep one")


def test_a_flag_chooses_among_modules_and_is_repeated(load, cli):
    weights, forward, _ = lstm_run()
    model = under("ref_enc", weights) | under("decoder", torch.nn.GRU(7, 9).state_dict())
    model |= forward | {"h": -forward["h"]}
    assert_refused(load(model), "decoder (gru), ref_enc (lstm)", "--module")
    assert_refused(load(model, "lstm --module encoder"), "no recurrent module encoder")
    assert_refused(load(model, "lstm --module decoder"), "use the gru command")
    assert_refused(cli("lstm --sequence-size 2 --module decoder"), "give --load")
    result = load(model, "lstm --module ref_enc")
    assert "decoder.weight_ih_l0" in result.err
    assert result.code == cli(result.json["command"].removeprefix("rnn-harness")).code == 1


def test_batch_first_data_get_a_hint(load):
    run = forward_run(batch_first=True)
    assert_refused(load(run), "add --batch-first")
    assert load(run, "lstm --batch-first").code == 0
    square = {name: run[name][:, :3] for name in ("x", "h")}  # so that no shape tells
    result = load(run | square)
    assert result.code == 1 and "add --batch-first" in result.err
    assert "add --batch-first" not in load(run | square | {"h": -square["h"]}).err


@pytest.mark.parametrize("flag", ["", "--batch-first"])
def test_a_packed_sequences_data_are_judged(load, flag):
    weights, forward, _ = lstm_run()
    (module := torch.nn.LSTM(4, 6)).load_state_dict(weights)
    x = utils.rnn.pack_padded_sequence(forward["x"], [2, 5, 3], enforce_sorted=False)
    h, (h_last, _) = module(x, (forward["h0"], forward["c0"]))
    run = weights | forward | {"x": x.data, "h": h.data, "h_last": h_last}
    assert_refused(load(run), "batch_sizes")
    assert "save its batch_sizes" in load(run | {"offsets": np.array([0, 2, 7, 10])}).err
    run["batch_sizes"] = x.batch_sizes
    assert load(run | {"sorted_indices": x.sorted_indices}, f"lstm {flag}").code == 0
    assert load(run | {"unsorted_indices": x.unsorted_indices}, f"lstm {flag}").code == 0
    assert load(run | {"sorted_indices": x.unsorted_indices}, f"lstm {flag}").code == 1


def test_a_projection_that_lacks_its_weights_is_named(load):
    weights = dict(torch.nn.LSTM(4, 6, proj_size=2).state_dict())
    assert load(weights, "lstm --sequence-size 2").code == 0
    del weights["weight_hr_l0"]
    assert_refused(load(weights, "lstm --sequence-size 2"), "weight_hr")


@pytest.mark.parametrize("kind", ["npz", "safetensors", "pt"])
def test_sizes_are_checked_before_values_are_read(load, monkeypatch, kind):
    monkeypatch.setattr(resources, "memory_limit", lambda: 2**20)
    monkeypatch.setattr(stored.Stored, "read", lambda entry: pytest.fail(f"read {entry.label}"))
    assert_refused(load(forward_run(), kind=kind), "host memory")
    assert_refused(load(forward_run() | {"h": torch.ones(9)}, kind=kind), "has shape (9,)")
    assert load(forward_run(), "lstm --compile-only", kind).json["verdict"] == "compiled"


@pytest.mark.parametrize("kind", ["pt", "old"])
def test_a_nested_checkpoint_loads(load, kind):
    weights, forward, _ = lstm_run()
    content = {"state_dict": under("rnn", weights), "epoch": 3, "optimizer": [{"lr": 0.1}]}
    content["itself"] = content
    result = load(content | forward | {"lengths": [5, 5, 5]}, kind=kind)
    assert result.code == 0 and "epoch" in result.err and "optimizer.0.lr" in result.err


def test_modules_under_our_names_are_chosen_too(load):
    weights = {"w_x": np.eye(3) / 2, "w_h": np.eye(3) / 4}
    both = weights | under("wide", {name: np.eye(5) / 2 for name in weights})
    assert_refused(load(both, "--sequence-size 2"), "., wide")
    for module, size in ((".", 3), ("wide", 5)):
        assert f"O={size}" in load(both, f"--sequence-size 2 --module {module}").err


def test_linear_attention_loads_from_a_checkpoint(load, cli, tmp_path):
    line = "linear-attention --sequence-size 2 --key-size 4 --value-size 4 --data-type float"
    assert cli(f"{line} --dump {tmp_path}/d.npz").code == 0
    dump = np.load(tmp_path / "d.npz")
    run = {name: torch.tensor(dump[name]) for name in ("q", "k", "v", "g", "beta", "s0", "y")}
    assert load({"block": run}, "linear-attention", "pt").code == 0
    assert load({"block": run | {"y": run["y"] * 1.0002}}, "linear-attention", "pt").code == 1


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("kind", ["pt", "old"])
def test_a_checkpoint_runs_no_code(load, cli, tmp_path, kind):
    trap = Trap(tmp_path / "sprung")
    assert_refused(load(forward_run() | {"args": trap}, kind=kind), "never loaded", "state_dict")
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(trap))
    assert_refused(cli("--load", tmp_path / "a.pkl"), "never loaded")
    assert not trap.path.exists()


def test_a_checkpoint_needs_a_pytorch_whose_loader_is_safe(load, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))
    assert_refused(load(forward_run(), kind="pt"), "unsafe before PyTorch 2.10")


@pytest.mark.parametrize("kind", ["npz", "safetensors", "pt", "old"])
def test_a_cut_file_gets_one_line(load, cli, tmp_path, kind):
    load(forward_run(), kind=kind)
    whole = (path := tmp_path / f"run.{kind}").read_bytes()
    for size in (0, 40, len(whole) // 2, len(whole) - 9):
        path.write_bytes(whole[:size])
        assert_refused(cli("lstm --compile-only --load", path))


def test_a_header_without_its_values_is_refused(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**6,) * 4}
        np.lib.format.write_array_header_1_0(file, header)
    assert_refused(cli("--load", tmp_path / "a.npz"), "not a whole .npy")


def test_an_onnx_file_is_sent_to_its_command(cli, tmp_path):
    (path := tmp_path / "a.onnx").write_bytes(b"\x08\x08")
    assert_refused(cli("lstm --load", path), f"rnn-harness model {path}")


@pytest.mark.parametrize(("kind", "library"), [("safetensors", "safetensors"), ("pt", "torch")])
def test_a_missing_library_says_how_to_install_it(load, cli, tmp_path, monkeypatch, kind, library):
    load(forward_run(), kind=kind)
    monkeypatch.setitem(sys.modules, library, None)
    assert_refused(cli("lstm --load", tmp_path / f"run.{kind}"), f"pip install '.[{library}]'")


def test_the_matrices_count_as_data_for_the_type(cli, tmp_path):
    """Only w_x is finer than half, and the results are a float kernel's, if a wrong one."""
    arrays = {"x": np.ones((2, 1, 1)), "w_x": np.full((1, 1), 0.1), "w_h": np.ones((1, 1))}
    np.savez(path := tmp_path / "run.npz", **arrays, h=np.full((2, 1, 1), 0.3))
    assert "took the type from the arrays: float" in cli("rnn --load", path).err
    assert "rounded w_x to half, the --data-type" in cli("rnn --data-type half --load", path).err
