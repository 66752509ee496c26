"""The chains of timm's own datasets, where we know what becomes of their results."""

import copy
import sys
from collections.abc import Callable
from typing import Any

from torch.utils.data import Subset

from gpuaug.interop.timm_collate import for_any_device
from gpuaug.interop.translator import objection
from gpuaug.takeover.hooks import Handler

_RETURN_THE_RESULT = {"ImageDataset.__getitem__": "timm", "DatasetFolder.__getitem__": "torchvision"}


class TimmChains:
    """
    Attributes:
        takes_tensors: `ToNumpy` may give tensors, since only timm's collate functions see what it gives.
    """

    def __init__(self, dataset: Any, collate_fn: Any) -> None:
        while type(dataset) is Subset:
            dataset = dataset.dataset
        timm = sys.modules.get("timm.data.dataset")
        self._splits = dataset if timm and type(dataset) is timm.AugMixDataset else None
        method = getattr(type(dataset if self._splits is None else dataset.dataset), "__getitem__", None)
        package = _RETURN_THE_RESULT.get(getattr(getattr(method, "__code__", None), "co_qualname", ""))
        is_known = package and method.__globals__["__name__"].startswith(f"{package}.")  # type: ignore[union-attr]
        self.takes_tensors = bool(is_known and for_any_device(collate_fn))
        self.has_swapped = False
        self._twins: dict[int, tuple[Any, list[Any], Any]] = {}

    def around(self, handler: Handler) -> Handler:
        def handle(chain: Any, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            # AugMix's splits start from one crop, and recorded calls would each draw their own.
            if self._splits is not None and chain is self._splits.dataset.transform:
                return run(*args, **kwargs)
            if self.takes_tensors and (twin := self._ending_in_a_tensor(chain)) is not None:
                chain, run, self.has_swapped = twin, twin.__call__, True
            return handler(chain, run, args, kwargs)

        return handle if self.takes_tensors or self._splits is not None else handler

    def _ending_in_a_tensor(self, chain: Any) -> Any:
        from torchvision.transforms import Compose, PILToTensor

        to_numpy = sys.modules["timm.data.transforms"].ToNumpy
        steps = chain.transforms if type(chain) is Compose else None
        if not steps or type(steps[-1]) is not to_numpy or objection(steps[-1]):
            return None
        if id(chain) not in self._twins or self._twins[id(chain)][1] != list(steps):
            (twin := copy.copy(chain)).transforms = [*steps[:-1], PILToTensor()]
            self._twins[id(chain)] = chain, list(steps), twin
        return self._twins[id(chain)][2]
