"""Lightning, which tells the epoch only to a distributed sampler, and may build a new loader for each."""

import sys
import traceback
from typing import Any

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_TRAINING_LOOPS = (".loops.fit_loop", ".loops.training_epoch_loop")
_LOOPS = (*_TRAINING_LOOPS, ".loops.evaluation_loop", ".loops.prediction_loop")


def iterating_loop() -> Any:
    """The loop of Lightning's that is right now asking a loader for its iterator or a batch, or `None`."""
    if not any(package in sys.modules for package in _PACKAGES):
        return None
    is_iterating = False
    for frame, _ in traceback.walk_stack(None):
        if (module := frame.f_globals.get("__name__", "")).startswith(_PACKAGES):
            is_iterating |= module.endswith(".combined_loader") and frame.f_code.co_name in (
                "__iter__",
                "__next__",
            )
            if module.endswith(_LOOPS):
                return frame.f_locals.get("self") if is_iterating else None
    return None


def training_epoch() -> int | None:
    """The trainer's epoch, if its training loop is the caller."""
    loop = iterating_loop()
    return loop.trainer.current_epoch if type(loop).__module__.endswith(_TRAINING_LOOPS) else None
