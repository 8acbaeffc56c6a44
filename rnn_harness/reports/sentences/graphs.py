"""About a model's graph: its states, where it goes wrong, and why it has no verdict."""

_FUSED_ONLY = "If the file has fused nodes, --fused-only judges those alone"

# fmt: off
SENTENCES = {
    "graph": "{parts:, }",
    "states": "State fed back: {pairs:, }",
    "feeds": "{0} -> {input}",
    "may-feed": "{0} may feed {input} as well, or instead. To settle it, give every pair as "
        "--state OUTPUT=INPUT",
    "graph-left-out": "only the fused nodes were judged, and not the rest of the graph, which "
        "carries a state too",
    "nodes-only": "the fused nodes hold every state, and only they were judged. The graph around "
        "them had no verdict: {why}",
    "one-frame": "--inputs is one frame, from a state of zero. If it is meant as a recording, put "
        "its frames on one more axis, before all of the model's",
    # Diagnoses.
    "first-operator": "in frame {frame}{turn}, the first operator that goes wrong is {0} "
        "({operator}). Of {shown} operators, {wrong} went wrong: {kinds:, }",
    "in-turn": ", turn {turn}",
    "no-operator": "frame {frame} is wrong, but no operator is once the runtime has to show every "
        "value. Look at how it fuses operators, and at what it keeps between calls",
    "not-shown": "frame {frame} is wrong. The runtime did not show the values inside, so no "
        "operator can be named",
    "computed-in": "matches if the runtime computes in {0}; declare that with --data-type {0}",
    "integer-sums": "on x86 without VNNI, a runtime may add pairs of integer products in int16, "
        "which saturates. If weights of 7 bits pass (reduce_range=True), that is the cause",
    "other-turns": "the runtime computed {0} more or less often than the model says",
    # Why there is no verdict.
    "takes-layers": "this kernel takes layers, and the file also carries a state in plain "
        f"operators. Give a runtime of the file's format as --kernel. {_FUSED_ONLY}",
    "graph-refused": f"the kernel refuses the whole graph{{0}}. {_FUSED_ONLY}",
    "graph-not-on-device": "the simulated device has only fused layers, and the file has none",
    "not-drawn": "the model does not run on drawn inputs ({0}). Give --inputs, or its sizes",
    "unevaluated": f"{{0}} ({{operator}}) has no reference, since {{why}}. {_FUSED_ONLY}",
    "no-evaluation": "the harness cannot evaluate it in float64",
    "untrusted": "{0}",
    "near-tie": "rounding could change its course on these inputs",
    "no-turn": "it takes no turn on these inputs",
    "real-frames": "give --inputs on which the model works as it is meant to",
    "not-run": "no input reached {0}, which computes a state; give --inputs that do",
    "not-decided": "the states had no verdict on the inputs that reached {0}; give other --inputs",
    "unfelt": "a runtime that took {names:, } for zero would have passed too; give more frames, or "
        "--inputs on which the model works as it is meant to",
    "open-frames": "their results are zero or not finite, or their budget is too wide",
    "other-shapes": "the pass does not cover {0}, which runs only at other shapes",
    "other-outputs": "the pass does not cover {names:, }: {why}",
}
# fmt: on
