"""A suite's JSON report. Its cases are put into words one at a time, as they are written."""

import json
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from .. import __version__
from ..suite.results import Results
from .report import REPORT_FORMAT, report_of
from .sentences import word
from .wording import details_of, diagnosis_of

Further = Callable[[int], dict[str, Any]]  # more keys for the case at a position


def _case(results: Results, further: Further, position: int) -> dict[str, Any]:
    name, status, found, smallest = results.result(position)
    verdict = "skipped" if found.unsupported else found.verdict
    own = {"name": name, "status": status, "details": details_of(found), "smallest": smallest}
    return report_of(found).to_json() | {"verdict": verdict} | own | further(position)


def suite_json(
    results: Results, more: Mapping[str, Any] = {}, further: Further = lambda position: {}
) -> Iterator[str]:
    coverage = results.coverage
    causes = [
        {
            "command": cause.smallest.command,
            "diagnosis": diagnosis_of(cause.smallest),
            "message": word(cause.smallest.reason),
            "advice": list(map(word, results.advice(cause))),
            "cases": [results.name(position) for position in cause.positions],
        }
        for cause in results.causes
    ]
    document = {
        "format": REPORT_FORMAT,
        "version": __version__,
        "verdict": results.verdict,
        "interrupted": results.interrupted,
        "counts": results.counts,
        "coverage": {
            "ran": results.ran,
            "largest": dict(sorted(coverage.largest.items())),
            "stopped_short": {
                cell: [
                    {**scope._asdict(), "largest": sizes}
                    for scope, sizes in coverage.stopped_short(cell).items()
                ]
                for cell in sorted(coverage.largest)
            },
            "left_out": coverage.left_out(),
            "always_skipped": {c: list(map(str, t)) for c, t in coverage.always_skipped().items()},
            "untested_options": [option.name for option in coverage.untested()],
            "never_judged": coverage.never_judged(),
            "combinations": coverage.combinations,
            "covered": coverage.covered,
        },
        **more,
        "causes": causes,
        "cases": [partial(_case, results, further, position) for position in results.positions],
    }
    yield from json.JSONEncoder(indent=1, default=operator.call).iterencode(document)
    yield "\n"
