"""Continual-learning metrics, from a matrix whose row k holds the accuracies on tasks 1..k.

An entry is None where a task could not be scored, and is then left out of the means.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

Matrix = Sequence[Sequence[float | None]]


def final_average_accuracy(matrix: Matrix) -> float | None:
    return _mean(matrix[-1])


def forgetting(matrix: Matrix) -> float | None:
    """The mean fall of each task but the last, from its best accuracy to its final one."""
    if len(matrix) == 1:
        return 0.0
    return _mean(
        max(row[task] or 0.0 for row in matrix[task:]) - final
        for task, final in enumerate(matrix[-1][:-1])
        if final is not None
    )


def backward_transfer(matrix: Matrix) -> float | None:
    """The mean change of each task but the last, from just after it was learnt to the end."""
    if len(matrix) == 1:
        return 0.0
    return _mean(
        final - first
        for task, final in enumerate(matrix[-1][:-1])
        if final is not None and (first := matrix[task][task]) is not None
    )


def mean_incremental_accuracy(matrix: Matrix) -> float | None:
    return _mean(map(_mean, matrix))


def summarise(matrix: Matrix) -> dict[str, Any]:
    return {
        "matrix": matrix,
        "faa": final_average_accuracy(matrix),
        "forgetting": forgetting(matrix),
        "backward_transfer": backward_transfer(matrix),
        "mean_incremental_accuracy": mean_incremental_accuracy(matrix),
    }


def add_row(summary: dict[str, Any] | None, row: list[float | None]) -> dict[str, Any]:
    """The summary with one more row. Tasks after which nothing was scored get empty rows."""
    matrix = summary["matrix"] if summary else []
    return summarise([*matrix, *([None] * k for k in range(len(matrix) + 1, len(row))), row])


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
