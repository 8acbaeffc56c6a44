"""What a built-in kernel declares that it can do. Any other case is skipped, with the reason."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ..spec.layer import Layer, layer_options
from ..spec.options import Effect, options_of
from ..spec.values import spell


class Support(NamedTuple):
    """An option that is not named here must keep its default, so none is silently ignored."""

    runtime: str
    options: Collection[str]  # the fields of Layer that may have any value
    cells: Mapping[str, Mapping[str, Collection[Any]]]  # each with the values that others may have

    @property
    def opt_ins(self) -> tuple[str, ...]:
        """The flags that a suite tries only on a kernel that declares them."""
        named = set(self.options).union(*self.cells.values())
        return tuple(each.name for each in options_of(Layer) if each.opt_in and each.field in named)

    def require(self, layer: Layer) -> None:
        if layer.cell not in self.cells:
            raise NotImplementedError(f"{self.runtime} has no {layer.cell}")
        needs = []
        for field, option in layer_options(layer.cell, Effect.EQUATIONS, Effect.TENSORS).items():
            allowed = self.cells[layer.cell].get(field, [option.default])
            if field not in self.options and getattr(layer, field) not in allowed:
                values = " or ".join(spell(value) for value in allowed if value is not None)
                flag = f"--{option.name}"
                if not (option.type.metavar and values) or (option.opt_in and len(allowed) == 1):
                    raise NotImplementedError(f"{self.runtime} has no {flag}")
                needs.append(f"{flag} {values}")
        if needs:
            raise NotImplementedError(f"{self.runtime} needs {' and '.join(needs)}")
