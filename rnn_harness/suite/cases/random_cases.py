"""Seeded random cases, for the combinations that nobody thought of."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from ...spec.case import LAYOUTS, Case
from ...spec.cells.declaration import CellSpec
from ...spec.errors import BadInput
from ...spec.layer import DATA_TYPES, Layer
from .attention_scenarios import STEPS_WITHOUT_S0, for_its_state
from .requested_options import opted
from .scenarios import build, kinds_of, merged, sized, without_any_bias
from .selection import chosen_cells
from .traits import attends

_WIDTHS = (2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 65, 100)
_VIEWS = [name for name in LAYOUTS if not name.startswith("broadcast")]  # which keep the data


def random_cases(
    count: int,
    common: Mapping[str, Any],
    options: Collection[str],
    cells: Sequence[str],
    data_types: Sequence[str],
    phases: Sequence[str],
) -> Iterator[Case]:
    """An empty sequence allows every choice. A larger count only adds cases.

    Every second case draws from `options` too, and its name then says which it got.
    """
    kinds = kinds_of(chosen_cells(cells)) if count else {}
    for number in range(1, count + 1):
        random = Random(f"{common.get('seed', 0)}/{number}")
        label, kind = random.choice(list(kinds.items()))
        data_type, phase = (
            random.choice(data_types or DATA_TYPES),
            random.choice(phases or ("fwd", "all")),
        )
        flags = (
            _attention_flags(random, common.get("chunk_size", Layer().chunk_size))
            if attends(kind[0])
            else _flags(random, kind[0], data_type)
        )
        flags |= {"data_type": data_type, "phase": phase}
        if phase == "fwd":
            del flags["final_state_gradients"]
        name, flags = f"{label}/{data_type}/{phase}/random-{number}", without_any_bias(kind, flags)
        try:
            case = build(name, kind, flags, common)
        except BadInput:  # not every cell can be stacked at any sizes
            case = build(name, kind, flags | {"num_layers": 1}, common)
        case = for_its_state(case) if attends(kind[0]) else case
        yield case if number % 2 else _with_options(case, options)


def _with_options(case: Case, options: Collection[str]) -> Case:
    for option in opted(case.layer.cell, options):
        random = Random(f"{case.seed}/{option.name}")
        label, value = random.choice(list(option.tried.items()))
        layer = replace(case.layer, **{option.field: value}, **option.tried_with)
        other = replace(case, layer=layer, name=f"{case.name}+{label}", tentative=True)
        if random.random() < 0.4 and not option.idle(other):
            case = other
    return case


def _attention_flags(random: Random, chunk: int) -> dict[str, Any]:
    near_an_edge = max(1, chunk * random.randint(1, 2) + random.randint(-2, 2))
    steps = random.choice((random.randint(1, 20), random.randint(1, 3 * chunk), near_an_edge))
    rows, heads = random.randint(1, 9 if steps <= 20 else 3), random.randint(1, 3)
    flags = {
        "sequence_size": steps,
        "batch_size": rows,
        "heads": heads,
        random.choice(("value_heads", "query_heads")): heads * random.choice((1, 1, 2, 3)),
        "key_size": random.choice(_WIDTHS),
        "value_size": random.choice(_WIDTHS),
        "data_set": ("scaled",),
        "seed": random.getrandbits(32),
        "final_state_gradients": random.random() < 0.5,
        "data_variant": (random.choice(_VIEWS),) * (random.random() < 0.25),
    }
    lengths = [steps] * rows
    if random.random() < 0.6:
        lengths = [random.randint(0, steps) for _ in range(rows)]
        lengths[random.randrange(rows)] = steps
        flags["variable_time_steps"] = tuple(lengths)
        padded = {"data_variant": ("junk-padding",)}
        flags = merged(flags, random.choice((padded, {"packed": True})))
    stateless = random.random() < 0.4 and sum(lengths) >= STEPS_WITHOUT_S0 * rows
    return flags | {"omit": ("s0",) * stateless}


def _flags(random: Random, cell: CellSpec, data_type: str) -> dict[str, Any]:
    def sometimes(share: float = 0.25) -> bool:
        return random.random() < share

    # The narrower the type, the sooner the budget of what stays hidden grows too wide to judge.
    steps = random.randint(1, {"float": 24, "half": 10, "bfloat16": 3}[data_type])
    rows = random.randint(1, 9)
    flags = sized(steps, rows, random.choice(_WIDTHS), random.choice(_WIDTHS))
    flags |= {"data_set": ("poplibs", "scaled"), "seed": random.getrandbits(32)}
    optional = [slot.stem for slot in cell.parameters if slot.optional and not slot.switches]
    optional += [f"{slot.stem}0" for slot in cell.states if slot.optional]
    flags["omit"] = tuple(name for name in optional if sometimes())
    flags["cell_order"] = tuple(random.sample(cell.gates, len(cell.gates)))
    flags["num_layers"] = 1 if data_type == "bfloat16" else random.choice((1, 1, 2))
    flags["output_all_sequence"] = data_type != "float" or not sometimes()
    flags["final_state_gradients"] = sometimes()
    flags["data_variant"] = ("strided",) if sometimes() else ()
    if sometimes(0.5):
        flags[random.choice(("reverse", "bidirectional"))] = True
    if sometimes(0.5):
        lengths = [random.randint(0, steps) for _ in range(rows)]
        lengths[random.randrange(rows)] = random.randint(1, steps)
        flags["variable_time_steps"] = tuple(lengths)
        flags["data_variant"] += ("junk-padding",)
    return flags
