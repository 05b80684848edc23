"""Rounding in which each weight's error is made up for by the weights not yet rounded.

Inputs that fire together can stand in for each other, and their second moments say how well.
This is the update of GPTQ (Frantar et al. 2022).
"""

from collections.abc import Iterator

import numpy as np

# Of the mean power: it keeps inputs that the samples hardly show from absorbing much.
_DAMPING = 0.01


def levels_of(rows: np.ndarray, top: int, moments: list[np.ndarray]) -> np.ndarray:
    """Whole numbers within ±`top` that act like `rows`, `[channels, n]`."""
    if not moments:
        return np.rint(rows).clip(-top, top)
    return np.hstack([_fed_back(*block, top) for block in _blocks(rows, moments)])


def effect_of(errors: np.ndarray, moments: list[np.ndarray]) -> np.ndarray:
    """The mean square of what `errors` add to each channel's input."""
    parts = (((rows @ moment) * rows).sum(axis=2) for rows, moment in _blocks(errors, moments))
    return np.sum(list(parts), axis=0).ravel()


def _blocks(rows: np.ndarray, moments: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each `[groups, channels of a group, n]`, with its moments."""
    grouped = rows.reshape(len(moments[0]), -1, rows.shape[1])
    ends = np.cumsum([moment.shape[1] for moment in moments])
    return zip(np.split(grouped, ends[:-1], axis=2), moments, strict=True)


def _fed_back(rows: np.ndarray, moment: np.ndarray, top: int) -> np.ndarray:
    power = np.einsum("gii->gi", moment)
    order = np.argsort(-power.sum(axis=0), kind="stable")  # the busiest have most others to help
    damping = _DAMPING * power.mean(axis=1) + 1e-9
    damped = moment[:, order[:, None], order] + damping[:, None, None] * np.eye(len(order))
    # With damped = U·Uᵀ and U upper, weight j is best moved by Σ error[i]·U[i, j] / U[j, j].
    upper = np.linalg.cholesky(damped[:, ::-1, ::-1])[:, ::-1, ::-1]
    shares = np.ascontiguousarray((upper / np.einsum("gii->gi", upper)[:, None]).swapaxes(1, 2))
    wanted = np.ascontiguousarray(rows[:, :, order].swapaxes(1, 2))
    levels, errors = np.empty_like(wanted), np.empty_like(wanted)
    for j in range(len(order)):
        owed = (shares[:, j : j + 1, :j] @ errors[:, :j])[:, 0]
        levels[:, j] = np.rint(wanted[:, j] + owed).clip(-top, top)
        errors[:, j] = wanted[:, j] - levels[:, j]
    return levels[:, np.argsort(order)].swapaxes(1, 2).reshape(-1, len(order))
