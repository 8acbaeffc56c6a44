"""What --load and --dump have to say about a file."""

# fmt: off
SENTENCES = {
    "partly-replaced": "some outputs were replaced since --dump, but not {tensors:, }. Replace "
        "those too, or give an earlier --phase; if they really have the same bits, remove "
        "`checksums`",
    "non-finite-parameters": "there is NaN or infinity in {tensors:, }, which hides a kernel's "
        "faults; give finite parameters",
    "only-nan": "NaN or infinity in {inputs:, } leaves nothing to judge in {tensors:, }; give "
        "finite inputs",
    "other-modules": "--load left out other modules' arrays: {names:, }",
    "other-entries": "--load left out entries that are not the layer's: {names:, }",
    "type-inferred": "--load took the type from the arrays: {0}. For another, give --data-type",
    "type-assumed": "the outputs are finer than {0}, but were judged as {0}, like the inputs; "
        "for a float kernel, give --data-type float",
    "passes-batch-first": "these arrays pass if the sequences are (B, S, ...); if they are, add "
        "--batch-first",
    "packed-by-row": "with offsets, sequences lie row after row. A PackedSequence's data lie step "
        "after step: save its batch_sizes and sorted_indices in place of offsets",
    "drawn": "--load drew {names:, } from the scaled data set",
    "unused": "--load did not use {names:, }",
    "rounded": "--load rounded {names:, } to {0}, the {flag}",
    "untouched": "every output is still as --dump saved it",
    "leftovers": "--load left out {names:, }: not replaced since --dump",
    "nothing-dumped": "--dump saved nothing, because nothing ran",
}
# fmt: on
