"""A kernel that is judged against the user's own reference."""

# fmt: off
SENTENCES = {
    "against": "{0} against {reference}",
    "other-results": "the kernel returns {found:, }, and the reference {wanted:, }",
    "other-order": ". Are its axes in another order?",
    "other-type": "the kernel's {0} is {found}, and the reference's {wanted}",
    "not-stored": "the reference leaves a tensor in {0}, and the kernel none",
    "not-removed": "the reference removes the tensor in {0}, and the kernel leaves one there",
    "wrote-around": "the kernel wrote into the gaps between the elements of {0}; are its strides "
        "ignored?",
    # Why there is no verdict, and cautions.
    "finite-results": "use arguments on which the reference stays far from infinity and NaN",
    "careful-reference": "have the reference keep its state in float, or use fewer steps",
    "easier-case": "use fewer steps, other values or a wider type",
    "larger-results": "use arguments whose results are further from zero",
    "some-result": "have the reference return a tensor, or update one",
    "no-gradients": "the reference's results carry no gradient, so those of {tensors:, } were not "
        "judged. Run it without no_grad or detach, or let nothing require a gradient",
    "no-counterpart": "the kernel has no parameter with the name or the values of {tensors:, }, "
        "whose gradient was not judged. Give both the same parameters, or call "
        "requires_grad_(False) on those of the reference",
    "no-state": "the reference stores {tensors:, } for its next call, and the kernel nothing of "
        "that name. If it keeps its state elsewhere, pass the state to both as an argument",
    "one-sided": "only the kernel has {tensors:, }, which went unjudged",
    "own-reference": "the kernel is the reference itself",
    # Diagnoses.
    "not-kept": "the kernel changes elements of {0} that the reference leaves untouched",
    "not-updated": "the kernel leaves {0} as it was, and the reference updates it",
    "other-parameters": "the kernel and the reference have different values of {tensors:, }; "
        "load_state_dict copies them",
    "no-gradient": "the kernel gives no gradient for {0}. If it is forward only, let nothing "
        "require one",
    "times": "matches if {0} is multiplied by a constant factor of {factor}",
    "result-axes": "matches if axes {first} and {second} of {0} are swapped",
    "argument-axes": "matches if the kernel reads {0} with axes {first} and {second} swapped",
    "found-in": "the values of {0} are returned as {other}",
    "independent": "the kernel ignores {tensors: and }: its {0} stays the same where the "
        "reference's changes",
    "gradient-of": "the gradient that arrives at {0}",
    "on-grid": "every value of {0} lies on the 16-bit grid of {short}, though the reference keeps "
        "it in {type}",
    "keyword": "{0}={value!r} ({flag: })",
    # Where the wrong elements lie.
    "at-indices": "only at {noun} {indices:, } of axis {axis}",
    "at-intervals": "at intervals of {gap} from index {first} of axis {axis} on",
    "from-index": "from index {first} of axis {axis} on",
    "from-index-to": "from index {first} of axis {axis} on, up to index {last}",
    "up-to-index": "up to index {last} of axis {axis}",
}
# fmt: on
