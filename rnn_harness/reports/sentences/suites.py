"""What a suite adds to a case's findings, such as what its shrunk case needs to fail."""

_NOT_DETERMINISTIC = "so the kernel is not deterministic"

# fmt: off
SENTENCES = {
    "not-loaded": "the kernel loaded earlier, but not this time: {problem}",
    "translate-refusals": "Where that is a refusal, let `evaluate` raise NotImplementedError. "
        "--max-skipped {allowance} would take them all for skipped",
    "not-again": f"it did not fail again, {_NOT_DETERMINISTIC}",
    "comes-and-goes": f"it passed when repeated, {_NOT_DETERMINISTIC}",
    "needs": "It fails only with {needs:, and }",
    "more-than": "more than {size:,} {noun}",
    "exactly": "{size:,} {noun} (not one more)",
    "with-flag": "{0}",
    "with-backward": "a backward pass",
    "with-earlier-calls": "earlier calls",
    "with-later-calls": "a further call before its results are read",
    "function-case": "{parts:, }, on {kernel} against {reference}",
    "args-declined": "args declines this case{0}",
    "no-reference": "{problem}",
    "not-set-up": "the kernel was not judged: {problem}",
    "whole-option": "Nearly every case with {flags: or } fails. If the kernel is not meant to have "
        "that, it may raise NotImplementedError, and those cases are skipped",
}
# fmt: on
