"""What follows from the declarations of options and tensors."""

import pytest

from rnn_harness import BadInput, Layer
from rnn_harness.data.layouts import LAY_OUT
from rnn_harness.data.variants import TWISTS
from rnn_harness.kernels.support import Support
from rnn_harness.spec.case import VARIANTS
from rnn_harness.spec.cells import CELLS
from rnn_harness.spec.layer import layer_options
from rnn_harness.spec.options import Effect
from rnn_harness.spec.tensors import Name, could_be_output, outputs_of, tensors_of


def widest(cell):
    switches = {name: 1 for slot in cell.sequences + cell.parameters for name in slot.switches}
    if cell.belongs_to("stacking"):
        switches |= {"num_layers": 3, "bidirectional": True}
    return Layer(cell.name, phase="all", **switches)


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_every_name_parses_back_to_its_tensor(cell):
    for name, tensor in tensors_of(widest(cell)).items():
        parsed = Name.parse(name)
        assert (parsed.stem, parsed.reverse, str(parsed)) == (tensor.stem, tensor.reverse, name)
        assert parsed.level in (None, tensor.level)


def test_only_the_outputs_of_some_layer_are_no_strangers():
    for cell in CELLS.values():
        assert all(could_be_output(cell, name) for name in outputs_of(widest(cell)))
    strangers = ("c_lsat", "h_last_l1", "h_reverse", "dx_l0", "w_h", "dy", "dq")
    assert not any(could_be_output(CELLS["lstm"], name) for name in strangers)


def test_every_variant_has_its_twist():
    assert TWISTS.keys() | LAY_OUT.keys() == VARIANTS.keys()


@pytest.mark.parametrize(
    "settings",
    [
        {"cell": "lstm", "reset_after": True},
        {"cell": "rnn", "cell_order": ("reset", "update", "cell")},
        {"cell": "gru", "omit": ("b_h",)},
        {"cell": "gru", "num_layers": 1.5},
    ],
)
def test_a_layer_refuses_what_its_cell_does_not_declare(settings):
    with pytest.raises(BadInput):
        Layer(**settings)


def test_a_kernel_that_declares_nothing_skips_every_option():
    bare = Support("it", (), {"gru": {}})
    bare.require(Layer("gru", activation_error=0.1, batch_size=3))
    with pytest.raises(NotImplementedError, match="it has no lstm"):
        bare.require(Layer("lstm"))
    other_values = {"omit": ("b",), "variable_time_steps": (1,), "num_layers": 2}
    other_values |= {"clip": 1.0, "hard_sigmoid_slope": 0.5}
    for field, option in layer_options("gru", Effect.EQUATIONS, Effect.TENSORS).items():
        value = other_values.get(field) or next(
            v for v in option.type.values if v != option.default
        )
        with pytest.raises(NotImplementedError, match=f"it (needs|has no) --{option.name}"):
            bare.require(Layer("gru", **{field: value}))
