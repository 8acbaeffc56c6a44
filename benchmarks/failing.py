"""Times failing checks against passing ones. Part of `make bench`.

`python -m benchmarks.failing [SUBJECT ...]` prints a line for each failure: its processor seconds,
those of the pass, its title and its diagnosis.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from rnn_harness import Layer
from rnn_harness.checking.check import check_device, check_kernel
from rnn_harness.host.threads import one_blas_thread
from rnn_harness.kernels.lookup import find_kernel
from rnn_harness.kernels.simulated import SimulatedDevice
from rnn_harness.reports.wording import diagnosis_of
from rnn_harness.spec.case import Case, DeviceOptions
from rnn_harness.spec.findings import Findings
from rnn_harness.spec.tensors import Role, having

NUMPY, CELLS = "examples/numpy_kernel.py:run", "examples/cells"
TINY, ORDINARY, LARGE, LONG = (4, 2, 8, 8), (32, 8, 64, 64), (128, 32, 256, 256), (2000, 4, 32, 32)


def layer_of(cell: str, sizes: tuple[int, ...], **options: object) -> Layer:
    return Layer(cell, *sizes, data_type="float", phase="all", **options)


def attention(steps: int, heads: int, width: int) -> Layer:
    sizes = {"heads": heads, "key_size": width, "value_size": width}
    return layer_of("linear-attention", (steps, 2), update_rule="gated_delta", **sizes)


def own_cell(name: str, sizes: tuple[int, ...]) -> tuple[Layer, str]:
    return layer_of(f"{CELLS}/{name}.py:{name}", sizes), f"{CELLS}/{name}.py:kernel"


# Each layer with its correct kernel; None is the simulated device.
SUBJECTS: dict[str, Callable[[], tuple[Layer, str | None]]] = {
    "tiny LSTM": lambda: (layer_of("lstm", TINY), NUMPY),
    "ordinary LSTM": lambda: (layer_of("lstm", ORDINARY), NUMPY),
    "large RNN": lambda: (layer_of("rnn", LARGE, activation="tanh"), NUMPY),
    "large LSTM": lambda: (layer_of("lstm", LARGE), NUMPY),
    "long GRU": lambda: (layer_of("gru", LONG), NUMPY),
    "stacked bidirectional GRU": lambda: (
        layer_of("gru", (64, 16, 128, 128), num_layers=2, bidirectional=True),
        NUMPY,
    ),
    "large minGRU": partial(own_cell, "min_gru", LARGE),
    "layer-norm LSTM": partial(own_cell, "layer_norm_lstm", (64, 32, 128, 128)),
    "linear attention": lambda: (attention(512, 4, 64), "examples/linear_attention.py:run"),
    "large GRU on the device": lambda: (layer_of("gru", (64, 32, 256, 256)), None),
}
DEVICE_FAULTS = {
    "a forward mistake": "drop-bias",
    "a backward mistake": "cut-feedback",
    "a mistake in a weight gradient": "skip-first-step",
    "an inexact activation": "inexact-activation",
}


def reading(name: str, change: Callable) -> Callable:
    return lambda run, layer, given: run(layer, given | {name: change(given[name])})


def writing(name: str, change: Callable) -> Callable:
    def faulty(run, layer, given):
        outputs = run(layer, given)
        return outputs | {name: change(outputs[name]).astype(outputs[name].dtype)}

    return faulty


def noisy(size: float, array: np.ndarray) -> np.ndarray:
    noise = np.random.default_rng(0).uniform(-size, size, array.shape)
    return array + noise * np.abs(array).mean()


def faults_of(layer: Layer) -> dict[str, Callable]:
    """Faults that suit any cell, since they only change what its kernel reads or writes."""
    output = next(n for n, t in having(layer, Role.OUTPUT).items() if t.required)
    dx, dw = (next(iter(having(layer, r, True)), "") for r in (Role.SEQUENCE, Role.PARAMETER))
    faults = {
        "a forward mistake": reading("b" if dw else "g", np.zeros_like),
        "a backward mistake": reading("dy", np.flipud) if dw else writing(dx, lambda a: a / 2),
        "a mistake in a weight gradient": dw and writing(dw, lambda a: a / 2),
        "a near miss": reading(dx[1:], lambda x: x.astype(np.float16).astype(x.dtype)),
        "noise in the output": writing(output, partial(noisy, 0.3)),
        "noise in a gradient": writing(dx, partial(noisy, 0.3)),
        "noise in a weight gradient": dw and writing(dw, partial(noisy, 0.3)),
        "slight noise": writing(output, partial(noisy, 1e-3)),
        "NaN": writing(output, lambda h: h * np.nan),
    }
    return {title: fault for title, fault in faults.items() if fault}


def checks_of(subject: str) -> dict[str, Callable[[], Findings]]:
    """The passing check, under an empty title, and the failing ones."""
    layer, name = SUBJECTS[subject]()

    def on_device(fault: str | None) -> Findings:
        case = Case(layer, DeviceOptions(inject_fault=fault))
        return check_device(case, SimulatedDevice(case)).findings

    def black_box(fault: Callable) -> Findings:
        return check_kernel(Case(layer), partial(fault, find_kernel(name))).findings

    if name is None:
        return {t: partial(on_device, fault) for t, fault in ({"": None} | DEVICE_FAULTS).items()}
    faults = {"": lambda run, *call: run(*call)} | faults_of(layer)
    return {title: partial(black_box, fault) for title, fault in faults.items()}


def noisy_gradient(layer: Layer, inputs: dict) -> dict:
    """A kernel with the dearest failure of a small case, for timing whole commands."""
    return faults_of(layer)["noise in a gradient"](find_kernel(NUMPY), layer, inputs)


def timed(check: Callable[[], Findings]) -> tuple[float, Findings]:
    start = time.process_time()
    found = check()
    return time.process_time() - start, found


def main(subjects: list[str]) -> None:
    for subject in subjects or SUBJECTS:
        failing = checks_of(subject)
        passing = failing.pop("")
        assert passing().verdict == "pass", subject  # which also warms the caches
        baseline, _ = timed(passing)
        for title, check in failing.items():
            seconds, found = timed(check)
            assert found.verdict == "fail", (subject, title)
            columns = f"{seconds:.3f}", f"{baseline:.3f}", f"{subject}: {title}"
            print(*columns, "; ".join(diagnosis_of(found)), sep="\t", flush=True)


if __name__ == "__main__":
    with one_blas_thread():
        main(sys.argv[1:])
