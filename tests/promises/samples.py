"""What pin_release.py tries on a release. The tests read only what it saved."""

import codecs

from tests.promises.observe import USERS_CELL

CELLS = ("rnn", "lstm", "gru")
EXAMPLES = (
    "numpy_kernel.py",
    "linear_attention.py",
    "int8.py",
    "cells/min_gru.py",
    "cells/driver.py",
)
SKIPS = "--kernel-command \"sh -c 'exit 77'\""
SMALL = "--sequence-size 3 --batch-size 2 --input-size 2 --output-size 3"
ATTENTION = "linear-attention --sequence-size 3 --key-size 2 --value-size 3"
INT8 = "lstm --int8 onnxruntime --kernel int8.py:correct"
MIN_GRU = f"{USERS_CELL} --kernel min_gru.py:kernel"
MODEL = "model model.onnx"

LAYERS = [
    {},
    *({"cell": cell, "no_input_weights": True, "bidirectional": True} for cell in CELLS),
    {"cell": "lstm", "data_type": "float", "partials_type": "half"},
    {"cell": "gru", "reset_after": True, "omit": ["h0", "b_h", "h0"]},
    {"cell": "gru", "cell_order": ["update", "reset", "cell"], "origin_mode": False},
    # Settings that the command line refuses or has no flag for, but Layer takes.
    {"recurrent_activation": "relu"},
    {"recurrent_activation": "softmax", "legacy_bwd_api": True, "with_real_time_steps": True},
    {"cell": "lstm", "with_real_time_steps": True},
    {"cell": "gru", "legacy_bwd_api": True},
    {"cell": "lstm", "reset_after": False, "origin_mode": True, "with_attention": False},
    {"activation_error": 0.7},
    {"activation_error": 0},
    {"batch_size": 2, "variable_time_steps": [0, 3]},
    {"batch_size": 3, "variable_time_steps": [10**30]},
    {"variable_time_steps": [0]},
    {"packed": True},
    {"reverse": 1, "flush_subnormals": 0, "final_state_gradients": 1.0, "num_layers": True},
    {"activation": None, "accumulators_type": None, "cell_order": [], "operand_type": None},
    {"omit": "b"},
    {"ignore_input_gradient": True, "accumulators_type": "bfloat16", "operand_type": "tf32"},
    {"sequence_size": 2**24, "num_layers": 64},
    {"cell": "lstm", "peepholes": True, "projection_size": 2, "clip": 1, "cell_clip": 2.5},
    {"cell": "lstm", "coupled_gate": "forget", "forget_bias": 1, "recurrent_bias": True},
    {"cell": "gru", "batch_first": True, "empty_rows": "zero", "hard_sigmoid_slope": 0.25},
    {"cell": "lstm", "int8": "torch", "data_type": "float", "weight_scales": "channel"},
    {"cell": "linear-attention"},
    {"cell": "linear-attention", "heads": 2, "value_heads": 4, "decay": "key", "chunk_size": 16},
]


def _with_int8(words):
    return {"lstm": f"{words} --kernel int8.py:correct"}


# A value for each flag that does not list its choices, and any flags that have to go with it.
# A dict has one for each command that tries the flag.
VALUES = {
    "cell-order": {"lstm": "{input,forget,cell,output}", "gru": "{update,reset,cell}"},
    "variable-time-steps": "{1}",
    "apply-feedforward-weights": "--input-size 3",
    "origin-mode": "false",
    "output-all-sequence": "false",
    "bytes-per-tile": "100000",
    "largest": "batch-size --bytes-per-tile 2000 --tiles-per-ipu 1",
    "module": {"lstm": "lstm --load dumps/torch-weights.npz"},
    "options": "peepholes",
    "inputs": "inputs.npz",
    "node": "cell",
    "omit": {"linear-attention": "s0", **dict.fromkeys(CELLS, "h0")},
    "int8": _with_int8("torch"),
    "weight-scales": _with_int8("channel --int8 torch"),
    "weight-type": _with_int8("uint8 --int8 onnxruntime"),
    "reduce-range": _with_int8("--int8 torch"),
    "range-rows": _with_int8("1 --int8 onnxruntime") | {"model": "1"},
    "inject-fault": dict.fromkeys(CELLS, "drop-bias") | {"suite": "drop-bias"},
    "kernel": "numpy_kernel.py:run",
    "kernel-command": SKIPS.partition(" ")[2],
    "timeout": f"30 {SKIPS}",
    "after": f"'--sequence-size 1' {SKIPS}",
    "load": "dumps/{cell}.npz",
    "dump": "out.npz",
    "json": "out.json",
    "junit": "out.xml",
    "html": "out.html",
    "profile-dir": "out",
    "name": "sequence",
    "exclude": "nan",
    "shard": "1/2",
    "pass": "inplace=off",
}
VALUES_BY_KIND = {"N": "2", "X": "0.25", "BOOL": "true", "": ""}

# Spellings that are neither a listed choice nor the sample above.
SPELLINGS = [
    *(f"--data-type {word}" for word in ("float16", "float32")),
    *(f"--partials-type {word}" for word in ("float16", "float32")),
    *(f"--accumulators-type {word}" for word in ("float16", "float32")),
    *(f"--reset-after {word}" for word in ("yes", "no", "on", "OFF", "1", "0", "True", "''")),
    *(f"--variable-time-steps {word}" for word in ("1", "'{ 1 }'", "{}", "0", "4294967295")),
    *("--batch-size=+2", "--batch-size 2 --variable-time-steps 1,2", "--omit b --omit h0"),
    *("--dtype bf16", "--data-type fp32", "--hidden-size 3", "--batch 2", "--num_layers 2"),
    *("--seed 0", "--seed 4294967295", "--activation-error 0.5", "--abs-tolerance 1e-3"),
]

# The flags of suite that --list refuses. LINES has them.
RUNS_A_SUITE = ("jobs", "expected-failures", "max-skipped", "no-shrink", "json", "junit", "html")

# The flags of model that --compile-only refuses.
RUNS_A_MODEL = ("seed", "timeout", "repeat")
# A user's cell shares its other flags with rnn, and each of its runs starts a process.
OF_A_USERS_CELL = ("sequence-size", "phase", "data-type", "load", "batch-first")

# Each with the exit code that the release has to give.
LINES = {
    "--sequence-size 2": 0,
    "--version": 0,
    "--inject-fault list": 0,
    "--sequence-size 2 --verdict tolerance": 0,
    "--sequence-size 2 --inject-fault drop-bias": 1,
    "--sequence-size 2 --kernel-command false": 1,
    "--sequence-size 0": 2,
    "lstm": 2,
    "--sequence-size 2 --no-such-flag": 2,
    "--load absent.npz": 2,
    f"--sequence-size 2 {SKIPS}": 3,
    "--sequence-size 2 --bytes-per-tile 8": 4,
    "suite one.txt --jobs 1 --json out.json --junit out.xml --html out.html": 0,
    "suite one.txt --jobs 1 --expected-failures one.txt": 1,
    "suite one.txt --jobs 1 --max-skipped 0 --no-shrink": 0,
    "suite absent.txt": 2,
    f"suite one.txt --jobs 1 {SKIPS}": 3,
    "suite one.txt --jobs 1 --bytes-per-tile 8": 4,
    "train --sequence-size 2 --steps 1 --pass pad-sum=off --pass fuse-softmax-nll=on": 0,
    "train --sequence-size 2 --steps 1 --inject-fault drop-bias": 1,
    "train --steps 0": 2,
    "train --sequence-size 2 --steps 1 --loss-scale 1e-20": 3,
    "train --sequence-size 2 --bytes-per-tile 8": 4,
    "model absent.onnx": 2,
    f"{MODEL} --node absent": 2,
    f"{MODEL} --kernel-command false": 1,
    f"{MODEL} {SKIPS}": 3,
    f"{MODEL} --compile-only --bytes-per-tile 8": 4,
    f"{MODEL} --kernel onnx_runtime.py:run": 0,
}

DUMPS = {
    "rnn": "rnn --phase bwd --data-type bfloat16 --num-layers 2 --bidirectional --omit h0",
    "lstm": "lstm --phase all --variable-time-steps 2,3 --cell-order input,forget,cell,output",
    "gru": "gru --phase all --reset-after true --packed --variable-time-steps 3,1 --reverse",
    "failing": "gru --data-type float --with-attention true --inject-fault ignore-h0",
    "options": "lstm --phase all --peepholes --projection-size 2 --clip 1 --batch-first",
    "int8": f"{INT8} --weight-scales channel",
    "users-cell": f"{MIN_GRU} --phase all --variable-time-steps 3,2",
}
DUMPS = {name: f"{line} {SMALL}" for name, line in DUMPS.items()} | {
    "linear-attention": f"{ATTENTION} --phase all --data-type bfloat16 --heads 2",
    "node": f"{MODEL} --node cell",
}
# The command for each file that does not say, or may not say, what it is for.
LOADED_BY = {"torch-weights": "lstm --sequence-size 2", "users-cell": USERS_CELL, "module": "lstm"}
HANDED = f"lstm {SMALL} --phase all --variable-time-steps 3,2 --data-set scaled"

_TILED = f"{SMALL} --tiles-per-ipu 2"
REPORTS = {
    "run.json": f"lstm {_TILED} --data-set scaled --code-reuse true --json run.json",
    "failing.json": f"gru {_TILED} --data-set scaled --inject-fault drop-bias --json failing.json",
    "too-big.json": f"rnn {_TILED} --bytes-per-tile 8 --json too-big.json",
    "suite.json": "suite text/utf-8.suite --jobs 1 --json suite.json",
    "train.json": f"train {_TILED} --steps 1 --check-passes --json train.json",
    "largest.json": "rnn --sequence-size 2 --compile-only --largest "
    f"{VALUES['largest']} --json largest.json",
    "fitting.json": "lstm --sequence-size 64 --phase all --tiles-per-ipu 2 --bytes-per-tile 40000 "
    "--compile-only --json fitting.json",
    "attention.json": f"{ATTENTION} --data-set scaled --json attention.json",
    "int8.json": f"{INT8} {SMALL} --data-set scaled --json int8.json",
    "users-cell.json": f"{MIN_GRU} {SMALL} --data-set scaled --json users-cell.json",
    "model.json": f"{MODEL} --inputs inputs.npz --json model.json",
    "out/profile.json": f"rnn {_TILED} --compile-only --profile-dir out",
    "out/trace.json": f"rnn {_TILED} --compile-only --profile-dir out",
}

ONNX_KERNEL = """\
from onnx.reference import ReferenceEvaluator

from rnn_harness import onnx_kernel

run = onnx_kernel(lambda model, feeds: ReferenceEvaluator(model).run(None, feeds))
"""

SUITE = """\
rnn-harness gru --seq 2 --output-size 3 --variable-time-steps '{1}'  # Zoë's

--sequence-size=1 --output-size 3 --inject-fault drop-bias
"""
FAILURES = "--sequence-size=1 * --inject-fault drop-bias\n# Zoë knows of it\n"
# Every run of a suite starts a process, so a file has several peculiarities.
AS_SAVED = {
    "utf-8": lambda text: text.replace(" --", "\xa0--").encode(),  # pasted from a web page
    "utf-8-bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "latin-1": lambda text: text.replace("\n", "\r").encode("latin-1") + b"\x1a",
}
