"""A LinearAttention node's scale, its types, and its states."""

import pytest

pytest.importorskip("onnxruntime")

from onnx import TensorProto, defs
from onnx.helper import make_node

from tests.support.onnx_files import save, value

pytestmark = pytest.mark.skipif(defs.onnx_opset_version() < 29, reason="needs a newer onnx")

FAULTY = "tests.models.faulty"
FLOAT, HALF, BFLOAT16 = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16


def attention(folder, data=FLOAT, state=FLOAT, outputs=("y", "last"), steps=6, **attributes):
    """Two key heads of 8, and values of 6."""
    heads = attributes.get("v_num_heads", 2)
    widths = {"q": 16, "k": 16, "v": 6 * heads, "g": heads, "b": heads}
    declared = [value(name, [1, steps, width], data) for name, width in widths.items()]
    declared.append(value("s", [1, heads, 8, 6], state))
    node = make_node(
        "LinearAttention", "qkvsgb", outputs, q_num_heads=2, kv_num_heads=2, **attributes
    )
    return save(folder / "m.onnx", [node], declared, {}, 29, outputs=[value("y", None, data)])


@pytest.mark.parametrize(("scale", "data"), [(1.0, FLOAT), (1.0, HALF), (-0.03, FLOAT)])
def test_any_scale_is_judged(scale, data, model, tmp_path):
    path = attention(tmp_path, data, scale=scale)
    assert model(path, "--kernel", "onnx.reference").code == 0
    assert model(path, "--kernel", f"{FAULTY}:output_too_large").code == 1


@pytest.mark.parametrize(("data", "state"), [(HALF, HALF), (FLOAT, HALF), (HALF, BFLOAT16)])
def test_a_state_that_comes_back_in_16_bits_is_judged(data, state, model, tmp_path):
    path = attention(tmp_path, data, state)
    assert model(path, "--kernel", "onnx.reference").code == 0
    assert model(path, "--kernel", f"{FAULTY}:last_state_too_large").code == 1


@pytest.mark.parametrize(("data", "state"), [(HALF, HALF), (FLOAT, HALF), (BFLOAT16, BFLOAT16)])
def test_the_state_is_carried_in_float(data, state, model, tmp_path):
    path = attention(tmp_path, data, state, steps="steps")
    assert model(path, "--kernel", "onnx.reference").code == 0
    assert model(path, "--kernel", f"{FAULTY}:carries_the_past_states_type").code == 1


def test_a_narrow_state_can_be_declared(model, tmp_path):
    path, kernel = attention(tmp_path, FLOAT, HALF), f"{FAULTY}:carries_the_past_states_type"
    assert model(path, "--kernel", kernel, "--state-type", "half").code == 0


@pytest.mark.parametrize(
    ("state", "attributes"), [(FLOAT, {"v_num_heads": 4}), (HALF, {"scale": 3.0})]
)
def test_every_steps_state_is_judged(state, attributes, model, tmp_path):
    path = attention(tmp_path, FLOAT, state, ("y", "last", "states"), **attributes)
    (case,) = model(path, "--kernel", "onnx.reference", "--html", tmp_path / "r.html").json["cases"]
    passed = {tensor["name"] for tensor in case["tensors"] if tensor["verdict"] == "pass"}
    assert (case["verdict"], passed) == ("pass", {"y", "s_last", "states"})
    late = model(path, "--kernel", f"{FAULTY}:states_a_step_late")
    assert late.code == 1 and "the node's output `states`" in late.err
