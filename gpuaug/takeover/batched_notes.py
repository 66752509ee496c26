"""Groups the samples whose results were treated alike, so that each expression is worked out once a batch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from gpuaug.pipeline.placeholders import Computed, Rendered
from gpuaug.takeover import expressions
from gpuaug.takeover.calls import Call
from gpuaug.takeover.keywords import KeywordCall
from gpuaug.takeover.tape import Tape


def apply_notes(tape: Tape, calls: Sequence[Call]) -> None:
    """From the `planned` results of each call, make placeholders of the values that its sample has."""
    groups: dict[Any, list[tuple[dict[int, Any], int, list[Any]]]] = {}
    for call in calls:
        if not isinstance(call, KeywordCall):
            continue
        results, planned = list(call.planned), dict[int, Any]()
        size, values = results[0].shape[1:], call.notes.values
        reads = {part: sorted(expressions.results_in(values[part].expression)) for part in call.returned}
        readers = Counter(number for numbers in reads.values() for number in numbers)
        for part, numbers in reads.items():
            value = values[part]
            if value.expression[0] == "result":
                planned[part] = results[numbers[0]]
                continue
            if 1 in size:
                raise ValueError("a picture is one pixel high or wide, which `squeeze` would drop")
            facts = (value.dtype, value.shape_at(size), any(readers[number] > 1 for number in numbers))
            forms = tuple((number, results[number].job, results[number].shape) for number in numbers)
            groups.setdefault((value.expression, *facts, forms), []).append((planned, part, results))
        call.planned = planned  # type: ignore[assignment]
    for (expression, dtype, shape, copies, forms), members in groups.items():
        read = {number: _together([results[number] for *_, results in members]) for number, *_ in forms}
        arguments = (expression, read, copies)
        stacked = (len(members), *shape)
        batch = tape.add(
            Computed(Tensor, dtype, stacked, expressions.evaluate, arguments, {}, takes_allocator=True)
        )
        for row, (planned, part, _) in enumerate(members):
            planned[part] = Rendered(Tensor, dtype, shape, batch, row)


def _together(entries: list[Any]) -> Any:
    """Images that lie side by side need not be stacked."""
    first = entries[0]
    if first.key is not None or [each.rows - first.rows for each in entries] != [*range(len(entries))]:
        return entries
    rows = slice(first.rows, first.rows + len(entries))
    return replace(first, shape=(len(entries), *first.shape), rows=rows)
