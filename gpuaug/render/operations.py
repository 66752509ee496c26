"""Runs the pixel work that has no fused form."""

from gpuaug.plan.program import Operation
from gpuaug.render.canvas import to_dtype
from gpuaug.render.drawn import Drawn
from gpuaug.render.studio import Studio


def operate(operation: Operation, drawn: Drawn, studio: Studio) -> None:
    numbers, dtype = drawn.next_numbers(len(operation.inputs)), studio.working_dtype
    for rows in drawn.by_size(operation.inputs[:, 0]):
        batches = [drawn.batch(column, dtype) for column in operation.inputs[rows].T]
        drawn.keep(numbers[rows], to_dtype(operation.function(operation.samples[rows], *batches), dtype))
