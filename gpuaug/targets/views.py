"""The targets of several views: what moves comes once for each view, and the rest once in all."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gpuaug.targets.table import Table


@dataclass(frozen=True)
class ViewTables:
    """Stands in for a `Table`.

    Attributes:
        groups: The numbers of views that were planned together, and their targets end to end.
        moved: The item's keys or positions whose values differ by view.
    """

    groups: Sequence[tuple[tuple[int, ...], Table]]
    moved: frozenset[Hashable]

    @property
    def is_flat(self) -> bool:
        return all(table.is_flat for _, table in self.groups)

    def to(self, device: torch.device | None) -> "ViewTables":
        return replace(self, groups=[(numbers, table.to(device)) for numbers, table in self.groups])

    def tensors(self) -> Iterator[Tensor]:
        for _, table in self.groups:
            yield from table.tensors()

    def merged(self, collate: Callable[[Table], dict[Any, Any]]) -> dict[Any, Any]:
        """What `collate` makes of each view's table, as one dict."""
        return self._merged([collate(table) for table in self._by_view])

    def rows(self, device: torch.device | None = None) -> list[dict[Any, Any]]:
        by_view = [table.rows(device) for table in self._by_view]
        return [self._merged(views) for views in zip(*by_view, strict=True)]

    def _merged(self, views: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
        return {
            key: [view.get(key) for view in views] if key in self.moved else value
            for key, value in views[0].items()
        }

    @cached_property
    def _by_view(self) -> list[Table]:
        tables = {}
        for numbers, table in self.groups:
            count = table.count // len(numbers)
            for index, number in enumerate(numbers):
                tables[number] = table.take(slice(index * count, (index + 1) * count))
        return [tables[number] for number in sorted(tables)]
