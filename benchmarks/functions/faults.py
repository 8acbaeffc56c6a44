"""Planted faults. Each replaces one piece of a correct kernel's source.

They follow public reports of real kernels. The choice and the labels are model-labelled.
"""

from pathlib import Path
from types import SimpleNamespace

import torch

_HERE = Path(__file__).resolve().parent
HOSTS = {
    "serving": _HERE.parents[1] / "examples" / "serving.py",
    **{name: _HERE / "hosts" / f"{name}.py" for name in ("gla", "tiled_mlstm", "gru", "stream")},
}
_GATE, _OPERANDS = "-A_log.exp() * softplus(a + dt_bias)", "operands = valid * q, valid * k, v, g"
_STATE = "state, ys, cache = s0, [], [s0]"
_KEPT, _Y = "        ys.append(y)\n", "y = torch.cat(ys, 2).to(v.dtype)\n"
_SAVED = "h.copy_(states[-1])"

FAULTS = {
    "serving": {
        # Fused gates
        "softplus-overflows": (_GATE, "-A_log.exp() * (a + dt_bias).exp().log1p()"),
        "raw-gate-taken-as-ready": ("v, g, b.sigmoid()", "v, g, b.clamp(0, 1)"),
        "log-a-used-as-a": (_GATE, "-A_log.abs() * softplus(a + dt_bias)"),
        "key-not-normalised": ("normalize(k, dim=-1), v", "k / k.shape[3] ** 0.5, v"),
        "small-keys-not-normalised": ("normalize(k, dim=-1), v", "normalize(k, 2, -1, 0.1), v"),
        # Pools of states
        "slot-0-taken-for-padding": ("zeros_like(v), slots >= 0", "zeros_like(v), slots > 0"),
        "slot-minus-1-written": ("    slots = slots[live]\n",
                                 "    pool[slots[~live]] = 0\n    slots = slots[live]\n"),
        "reused-slot-not-cleared": ("pool[slots[~resumed[live]]] = 0", "pass"),
        # One call continues another
        "decode-reads-state-transposed": ("state = pool[slots] * g", "state = pool[slots].mT * g"),
        "prefill-saves-before-last-chunk": (
            "        s = sums[:, :, -1:]",
            "        if at and at + CHUNK > v.shape[2]: break\n        s = sums[:, :, -1:]"),
        "decode-keeps-state-in-half": ("pool[slots] = state", "pool[slots] = state.half().float()"),
    },
    "gla": {
        "key-bias-indexed-by-head": ("logsigmoid(a.float() + bias[:, None])",
                                     "logsigmoid(a.float() + bias.flatten()[:2, None, None])"),
        # States in mid-sequence
        "last-cached-state-missing": ("cache.append(state)",
                                      "cache.append(state * (at + CHUNK < steps))"),
        "state-cached-a-chunk-early": ("y, state = chunk(", "before = state; y, state = chunk(",
                                       "cache.append(state)", "cache.append(before)"),
        "padding-decays-state": ("g = valid * logsigmoid", "g = logsigmoid"),
        # Only at the edge of a size
        "lone-last-step-unsaved": ("y, state = chunk(", "before = state; y, state = chunk(", _KEPT,
                                   _KEPT + "        if at and at + 1 == steps: state = before\n"),
        "keys-past-64-dropped": ("k[:, :, None]).sum(-1)", "k[:, :, None])[..., :64].sum(-1)"),
        "odd-last-value-unwritten": (_Y, _Y + "    y = y * (torch.arange(v.shape[3]) < "
                                     "max(1, v.shape[3] // 2 * 2))\n"),
        "rows-past-32-wrap": (_STATE, _STATE + "; state = s0[torch.arange(len(s0)) % 32]"),
        # Only in one layout
        "strides-of-v-ignored": (_OPERANDS, "operands = valid * q, valid * k, misread(v), g"),
        "strides-of-state-ignored": (_STATE, _STATE + "; state = misread(s0)"),
        "strides-of-dy-ignored": (_Y, _Y + "    y = on_the_way_back(y, misread)\n"),
        # Only at a large scale
        "decay-factored-overflows": (
            "torch.where(later, sums[:, :, :, None] - sums[:, :, None], -torch.inf).exp()",
            "later * (sums.exp()[:, :, :, None] * (-sums).exp()[:, :, None])"),
        "values-saturate": (_OPERANDS, "operands = valid * q, valid * k, v.clamp(-30, 30), g"),
        # Only on a second call
        "mask-cached-by-shape": (
            "    g = valid *", "    valid = kept.setdefault(valid.shape, valid)\n    g = valid *"),
        "bias-cached-by-shape": ("logsigmoid(a.float() + bias[:, None])",
                                 "logsigmoid(a.float() + remembered(bias)[:, None])"),
        # Precision and gradients
        "state-in-half": (_KEPT, _KEPT + "        state = state.half().float()\n"),
        "state-in-bfloat16": (_KEPT, _KEPT + "        state = state.bfloat16().float()\n"),
        "dk-2-percent-high": (
            _OPERANDS, "k = on_the_way_back(k, lambda d: 1.02 * d); " + _OPERANDS),
        "dbias-2-percent-low": ("    g = valid *", "    bias = on_the_way_back(bias, "
                                "lambda d: 0.98 * d)\n    g = valid *"),
        "gradient-cut-between-chunks": (
            "operands), state)", "operands), state.detach() if at else state)"),
        "final-gradient-ignored": (
            '"state": state,', '"state": on_the_way_back(state, torch.zeros_like),'),
    },
    "tiled_mlstm": {
        "last-tile-unmasked": ("tiles(logsigmoid(f.float()))", "map(logsigmoid, tiles(f))"),
        "absolute-value-missing": ("total.abs()", "total"),
        "floor-not-stabilised": ("(-top).exp()", "torch.ones(())"),
    },
    "gru": {
        "dropout-missing-in-backward": (
            "below * mask / KEPT, upper", "below + (below * mask / KEPT - below).detach(), upper"),
        # Conversions
        "gates-in-onnx-order": ("torch.sigmoid(xr + hr), torch.sigmoid(xz + hz)",
                                "torch.sigmoid(xz + hz), torch.sigmoid(xr + hr)"),
        "reset-before-the-matmul": ("r * hn", "((r * h) @ w_h.T + b_h).chunk(3, 1)[2]"),
        "second-bias-dropped": ("(h @ w_h.T + b_h)", "(h @ w_h.T + 0 * b_h)"),
        "bias-transposed": ("w_x.T + b_x", "w_x.T + b_x.reshape(-1, 3).T.flatten()"),
        "direction-lost": ("sweep(x.flip(0), *weights[4:]).flip(0)", "sweep(x, *weights[4:])"),
    },
    "stream": {
        "dropout-on-in-evaluation": ("training=training", "training=True"),
        "window-written-to-shared-block": ("windows[own] = history", "windows[shared] = history"),
        "short-block-loses-window": (
            "= history[:, 1 - TAPS :]", "= torch.cat([0 * windows[own], x], 1)[:, 1 - TAPS :]"),
        # Static integers
        "buffer-not-cleared": (
            "torch.zeros(x.shape)", "kept.setdefault(x.shape, torch.zeros(x.shape))"),
        "weight-has-anothers-scale": ("w_h.float() * scales[1]", "w_h.float() * scales[0]"),
        # Streams
        "state-never-saved": (_SAVED, "pass"),
        "first-frames-state-saved": (_SAVED, "h.copy_(states[0])"),
        "streams-share-a-state": ("state, states = h, []", "state, states = h[-1], []"),
        "block-longer-than-buffer": (
            "        for frame in block", "        state = h\n        for frame in block"),
        "counter-wraps": (_SAVED, "h.copy_(states[(len(states) - 1) % 256])"),
    },
}  # fmt: skip
# The cases whose names have this part run first. The others follow, so it only saves time.
LIKELY_CASES = {
    "last-cached-state-missing": "steps-16",
    "lone-last-step-unsaved": "steps-17",
    "keys-past-64-dropped": "keys-65",
    "odd-last-value-unwritten": "values-3",
    "rows-past-32-wrap": "rows-33",
    "last-tile-unmasked": "steps-1",
    "short-block-loses-window": "frames-1",
    "block-longer-than-buffer": "frames-65",
    "counter-wraps": "frames-257",
    **dict.fromkeys(("softplus-overflows", "decay-factored-overflows"), "/a-"),
    "small-keys-not-normalised": "/k-",
    "values-saturate": "/v-",
    **{f"strides-of-{name}-ignored": "/strided" for name in ("v", "state", "dy")},
    **dict.fromkeys(
        ("mask-cached-by-shape", "bias-cached-by-shape", "buffer-not-cleared"), "new-data"
    ),
}


def host(name, fault=""):
    """A fresh copy of the host's module, with `naive`, `fast` and `args`."""
    source, edits = HOSTS[name].read_text("utf-8"), FAULTS[name][fault] if fault else ()
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert source.count(old) == 1, f"{HOSTS[name]} has changed; mend the fault {fault}"
        source = source.replace(old, new)
    kept = {}  # from one call to the next

    def remembered(tensor):
        return tensor + (kept.setdefault(tensor.shape, tensor.detach().clone()) - tensor).detach()

    names = {"kept": kept, "remembered": remembered}
    names |= {"misread": _misread, "on_the_way_back": _on_the_way_back}
    exec(compile(source, HOSTS[name], "exec"), names)
    return SimpleNamespace(**names)


def _misread(tensor):
    """The values that lie where a contiguous tensor's would. Its gradient is unharmed."""
    memory = tensor.new_empty(0).set_(tensor.untyped_storage())[tensor.storage_offset() :]
    read = memory[torch.arange(tensor.numel()) % len(memory)].view(tensor.shape)
    return tensor if tensor.is_contiguous() else tensor - tensor.detach() + read


def _on_the_way_back(tensor, change):
    same = tensor.view_as(tensor)
    if same.requires_grad:
        same.register_hook(change)
    return same
