"""The ways in which a case differs from the plainest one."""

from typing import Any, NamedTuple

from ...spec.case import Case
from ...spec.cells.declaration import CellSpec
from ...spec.layer import Layer, cell_of, layer_options
from ...spec.options import Effect
from ...spec.values import spell


class Trait(NamedTuple):
    flag: str
    value: str = ""  # empty for a switch, and where the value hardly matters

    def __str__(self) -> str:
        return f"--{self.flag} {self.value}".strip()


def attends(cell: CellSpec) -> bool:
    """It has queries, keys and values in place of weights, and so has cases of its own."""
    return any(slot.nature for slot in cell.sequences)


def form_fields(layer: Layer) -> list[str]:
    return list({field: None for settings in cell_of(layer).forms.values() for field in settings})


def sharers(layer: Layer) -> dict[str, str]:
    """The sizes that are multiples of another, such as the value heads, each with that other."""
    sizes = layer_options(layer.cell, Effect.SIZE)
    return {field: option.instead_of for field, option in sizes.items() if option.instead_of}


def unusual_settings(layer: Layer, with_form: bool = False) -> dict[str, Any]:
    """Where it differs from the simplest layer of its form, and what that one has there."""
    options = layer_options(layer.cell, Effect.EQUATIONS, Effect.TENSORS, Effect.DATA)
    apart = {"data_type", "phase", "omit", *([] if with_form else form_fields(layer))}
    apart |= {name for name, option in options.items() if option.declares}
    plain = {name: o.plain or o.default for name, o in options.items() if name not in apart}
    return {name: value for name, value in plain.items() if getattr(layer, name) != value}


def traits_of(case: Case, with_form: bool = False) -> list[Trait]:
    layer, options, traits = case.layer, layer_options(case.layer.cell), []
    fields = list(unusual_settings(layer, with_form))
    for field in form_fields(layer) if with_form else ():  # a kernel may lack the default form too
        if isinstance(getattr(layer, field), str) and not options[field].idle(case):
            fields += [field] * (field not in fields)
    fields += [f for f, of in sharers(layer).items() if getattr(layer, f) > getattr(layer, of)]
    for field in fields:
        value, option = getattr(layer, field), options[field]
        matters = option.type.metavar and isinstance(value, str | bool)
        traits.append(Trait(option.name, spell(value) if matters else ""))
    traits += [Trait("omit", name) for name in layer.omit]
    return traits + [Trait("data-variant", name) for name in case.data_variant]
