"""The former home of two names that tests import."""

from .building import kinds_of as kinds_of
from .builtin import scenario_cases as scenario_cases
