"""Kernels that break the rules of a call."""

import ctypes
import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from numpy_kernel import run

HOSTILE = "<script>alert(1)</script> [bold red]x[/] ]]> & \x1b[2J\x00"
calls = []


def raises(layer, inputs):
    raise ValueError(HOSTILE)


def exits(layer, inputs):
    sys.exit(0)


def dies(layer, inputs):
    os._exit(0)


def segfaults(layer, inputs):
    ctypes.string_at(0)


def hangs(layer, inputs):
    time.sleep(1000)


def wrong_shape(layer, inputs):
    return {"h": run(layer, inputs)["h"][:, 0]}


def integers(layer, inputs):
    return {"h": run(layer, inputs)["h"].astype(int)}


def returns_an_array(layer, inputs):
    return run(layer, inputs)["h"]


def returns_no_h(layer, inputs):
    return {"output": run(layer, inputs)["h"]}


def changes_x(layer, inputs):
    outputs = run(layer, inputs)
    inputs["x"][0] += 1
    return outputs


def unsupported(layer, inputs):
    raise NotImplementedError("only on Tuesdays")


def chatters(layer, inputs):
    print("{ not json")
    os.write(1, b"nor this")
    assert sys.stdin.read() == ""
    return run(layer, inputs)


def crashes_on_three_steps(layer, inputs):
    return segfaults(layer, inputs) if layer.sequence_size == 3 else run(layer, inputs)


def hangs_on_one_step(layer, inputs):
    return hangs(layer, inputs) if layer.sequence_size == 1 else run(layer, inputs)


def spoilt_by_a_wide_call(layer, inputs):
    calls.append(layer.output_size)
    outputs = run(layer, inputs)
    return {"h": outputs["h"] + (max(calls) > layer.output_size)}


def waits_on_nine_steps(layer, inputs):
    if layer.sequence_size == 9:
        Path(os.environ["WAITING_FILE"]).write_text(str(os.getpid()))
        hangs(layer, inputs)
    return run(layer, inputs)


def misnames_an_output(layer, inputs):
    outputs = run(layer, inputs)
    return {"h": outputs["h"], "h_n": outputs["h_last"]}


def counts_its_steps(layer, inputs):
    return run(layer, inputs) | {"steps": layer.sequence_size}


def fails_only_once(layer, inputs):
    marker, h = Path(os.environ["MARKER_FILE"]), run(layer, inputs)["h"]
    if marker.exists():
        return {"h": h}
    marker.touch()
    return {"h": -h}


def floods(layer, inputs):
    print("chatter\n" * 50_000, end="")
    return run(layer, inputs)


def closes_its_streams(layer, inputs):
    sys.__stdout__.close()
    sys.stdout = sys.stderr = None
    os.closerange(0, 3)
    return run(layer, inputs)


def _start_a_child_in_a_new_session():
    if not (pid := os.fork()):
        os.setsid()
        time.sleep(100)
        os._exit(0)
    while os.getsid(pid) != pid:
        time.sleep(0.001)
    Path(os.environ["WAITING_FILE"]).write_text(str(pid))


def hangs_with_a_child(layer, inputs):
    _start_a_child_in_a_new_session()
    hangs(layer, inputs)


def dies_and_leaves_a_child(layer, inputs):
    _start_a_child_in_a_new_session()
    dies(layer, inputs)
