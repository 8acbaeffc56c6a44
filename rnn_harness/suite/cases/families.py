"""The one table of what each family of cells supplies to a suite."""

from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

from ...spec.case import Case
from ...spec.cells.declaration import Family
from ...spec.options import Option
from . import attention_scenarios as attention
from . import attention_space, stepwise_space
from . import int8_scenarios as int8
from . import stepwise_scenarios as stepwise
from .building import Context
from .factors import Plan


class Supplier(NamedTuple):
    scenarios: Callable[[Context], Iterator[Case]]
    # Each has one option on request, so that a fault in another, or its absence, hides nothing.
    option_scenarios: Callable[[Context, Option], Iterator[Case]]
    random_case: Callable[[Context, str, Random], Case]
    plan: Plan  # of its generated cases


FAMILIES = {
    Family.STEPWISE: Supplier(
        stepwise.scenarios, stepwise.option_scenarios, stepwise.random_case, stepwise_space.PLAN
    ),
    Family.ATTENTION: Supplier(
        attention.scenarios, attention.option_scenarios, attention.random_case, attention_space.PLAN
    ),
}
_INT8 = FAMILIES[Family.STEPWISE]._replace(
    scenarios=int8.scenarios, option_scenarios=int8.option_scenarios, random_case=int8.random_case
)


def supplier_for(context: Context) -> Supplier:
    """Under --int8, the integer cases take the place of every family's. None is generated."""
    return _INT8 if "int8" in context.common else FAMILIES[context.kind.cell.family]
