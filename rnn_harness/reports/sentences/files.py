"""What there is to say about a file that is loaded or written."""

# fmt: off
SENTENCES = {
    "partly-replaced": "some outputs were replaced since --dump, but not {tensors:, }. Replace "
        "or remove those, or give an earlier --phase; if they really have the same bits, remove "
        "`checksums`",
    "non-finite-parameters": "there is NaN or infinity in {tensors:, }, which hides a kernel's "
        "faults; give finite parameters",
    "only-nan": "NaN or infinity in {inputs:, } leaves nothing to judge in {tensors:, }; give "
        "finite inputs",
    "other-modules": "--load left out other modules' arrays: {names:, }",
    "other-entries": "--load left out entries that are not the layer's: {names:, }",
    "type-inferred": "--load took the type from the arrays: {0}. For another, give --data-type",
    "passes-narrower": "these results pass as {0}, but not as the float that they are stored in; "
        "give --data-type {0} if the kernel works in that, and otherwise --data-type float",
    "passes-as-first": "these results pass only if `{0}` holds the initial states, not the final "
        "ones; save them under names that say which, such as h0 or h_last",
    "left-unjudged": "the file has {names:, }, which could not be judged; give --phase all and "
        "the interface's names, with the inputs that they need, or remove them",
    "passes-batch-first": "these arrays pass if the sequences are (B, S, ...); if they are, add "
        "--batch-first",
    "packed-by-row": "with offsets, sequences lie row after row. A PackedSequence's data lie step "
        "after step: save its batch_sizes and sorted_indices in place of offsets",
    "drawn": "--load drew {names:, } from the scaled data set",
    "unused": "--load did not use {names:, }",
    "rounded": "--load rounded {names:, } to {0}, the {flag}",
    "untouched": "every output is still as --dump saved it",
    "leftovers": "--load left out {names:, }: not replaced since --dump",
    "too-little-judged": "too few cases were judged for a pass. {0}",
    "nothing-dumped": "--dump saved nothing, because nothing ran",
}
# fmt: on
