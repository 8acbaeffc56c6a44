"""What is said where no mistake is named: near misses, and where the wrong elements lie."""

# fmt: off
SENTENCES = {
    "near-miss": "a near miss: the run passes with {ways:, or with }. "
        "Declare only what is true of the kernel",
    "flags": "{words: }",
    "not-enough": ", though declaring that is not enough for a pass",
    "pattern": "the wrong elements of {0} {traits: and }",
    "nan-swallowed": "are finite, though an input NaN should reach them",
    "all-non-finite": "are all NaN or infinite",
    "all-zero": "are all zero",
    "in-padding": "lie only in the padding",
    "placed": "lie {places:, }",
    "only-in": "only in {0} {first}",
    "from-step-on": "in every step from {first} on",
    "only-last": "only in the last {count} {0}s",
    "only-between": "only in {0}s {first} to {last}",
    "only-gates": "only in the {gates: and } {0}",
    "only-direction": "only in the {0} direction",
    "from-edge": "begin at {0}step {step}, the edge of a chunk of {size} steps",
    "in-partial": "lie only in a row's last, partial chunk, of fewer than {size} steps",
    "to-edge": "end at {0}step {step}, the edge of a chunk of {size} steps",
    "exp-overflows": "fall in heads whose g sums to below -{limit} within a chunk; look whether "
        "exp(a - b) is split in two, or masked only after the exp",
    "search-stopped": "there is no diagnosis, since the search {0}. The verdict stands",
    "look-inside": "no change that was tried explains {0}. Returning {tensors:, } would settle "
        "whether the fault lies before that or after it, and in which step",
}
# fmt: on
