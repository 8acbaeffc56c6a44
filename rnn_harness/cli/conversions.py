"""The flags of `model` that compare a node with its original, or convert it for a kernel."""

from collections import Counter

from ..data.conventions import TORCH_GATES
from ..kernels.interface import Kernel
from ..kernels.process.worker import Worker
from ..models.formats import Source
from ..models.original.directions import LayerDirection, read_layers
from ..models.original.judging import NONLINEARITIES
from ..models.subject import KernelForm
from ..spec.errors import BadInput
from ..spec.findings import Finding
from ..spec.options import Option, among, flag_of
from ..spec.values import SWITCH, choice, list_of, text
from .outputs import Given

_GATES = [gates for gates in TORCH_GATES.values() if gates]
_ORDER = list_of(text("gate"))._replace(
    expected=f"a list that names each gate once: {'; or '.join(map(', '.join, _GATES))}",
    allows=lambda order: sorted(order) in map(sorted, _GATES),
)

# fmt: off
ORIGINAL_FLAGS = (
    Option("original", text("CHECKPOINT"), "Judge each node against the PyTorch layer in this "
        "state dict that it was converted from."),
    Option("module", text("NAME"), "Only the layers within this part of --original.",
        repeatable=True),
    Option("nonlinearity-type", choice(NONLINEARITIES), "That of --original's RNNs, which a state "
        "dict does not tell."),
)
FORM_FLAGS = (
    Option("cell-order", _ORDER, "Give the kernel the gates in this order: one list for LSTMs, "
        "and one for GRUs.", repeatable=True),
    Option("one-bias", SWITCH, "Give the kernel the sum of a node's two biases."),
)
# fmt: on


def original_layers(given: Given, notes: list[Finding]) -> list[LayerDirection]:
    """Those of --original, if it was given. It adds the note on what the nodes are held to."""
    if "original" not in given:
        for field in among(ORIGINAL_FLAGS, given):
            raise BadInput(f"{flag_of(field)} describes a checkpoint; give --original too")
        notes += [] if "compile_only" in given else [Finding("against-itself")]
        return []
    layers = read_layers(given["original"], given.get("module", ()))
    if "nonlinearity_type" in given and not any(each.cell == "rnn" for each in layers):
        raise BadInput("--nonlinearity-type is for an RNN, and --original has none; drop it")
    notes.append(Finding("against-original", given["original"]))
    return layers


def form_of(given: Given, source: Source, kernel: Kernel | None) -> KernelForm | None:
    stated = among(FORM_FLAGS, given)
    if not kernel or (isinstance(kernel, Worker) and source.can_run(kernel)):
        for field in stated:
            raise BadInput(
                f"{flag_of(field)} is for a kernel that takes a layer, and this one gets the "
                "file's own node; drop it"
            )
        return None
    if max(Counter(map(len, stated.get("cell_order", ()))).values(), default=0) > 1:
        raise BadInput("--cell-order is given twice for one cell; keep one")
    return KernelForm(**stated)
