"""Declares every kind of finding, with its words. Each module has one topic.

In a template, `{0}` is the subject and the other fields are details. A list's format is its
separator, and a finding within a finding is put into words too.
"""

from importlib import import_module
from pkgutil import iter_modules
from string import Formatter
from typing import Any, Literal

from ...spec.findings import Finding
from . import mistakes

TOPICS = [import_module(f".{topic.name}", __name__) for topic in iter_modules(__path__)]
SENTENCES = {kind: words for topic in TOPICS for kind, words in topic.SENTENCES.items()}


class _Words(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list | tuple):
            return format_spec.join(self.format_field(item, "") for item in value)
        return word(value) if isinstance(value, Finding) else format(value, format_spec)


def word(finding: Finding | Literal[""] | None) -> str:
    if not finding:
        return ""
    text = _Words().format(SENTENCES[finding.kind], finding.subject, **finding.details)
    return f"matches if {text}" if finding.kind in mistakes.SENTENCES else text
