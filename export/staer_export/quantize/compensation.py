"""Error compensation: each weight's rounding error is offset by the weights not yet rounded.

Inputs that fire together can stand in for each other, and their second moments say how well.
This is the update of GPTQ (Frantar et al. 2022).
"""

from collections.abc import Iterator

import numpy as np

# As a share of the inputs' mean power. It keeps rarely active inputs from absorbing large errors.
_DAMPING = 0.01


def round_weights(rows: np.ndarray, top: int, moments: list[np.ndarray]) -> np.ndarray:
    """Round `rows`, `[channels, n]`, to integers within ±`top`. `moments` enable compensation."""
    if not moments:
        return np.rint(rows).clip(-top, top)
    return np.hstack([_compensated(*block, top) for block in _blocks(rows, moments)])


def effect_of(errors: np.ndarray, moments: list[np.ndarray]) -> np.ndarray:
    """The mean square of what `errors` add to each channel's input."""
    parts = (((rows @ moment) * rows).sum(axis=2) for rows, moment in _blocks(errors, moments))
    return np.sum(list(parts), axis=0).ravel()


def _blocks(rows: np.ndarray, moments: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Split `rows` into blocks `[groups, channels of a group, n]`, each paired with its moments."""
    grouped = rows.reshape(len(moments[0]), -1, rows.shape[1])
    ends = np.cumsum([moment.shape[1] for moment in moments])
    return zip(np.split(grouped, ends[:-1], axis=2), moments, strict=True)


def _compensated(rows: np.ndarray, moment: np.ndarray, top: int) -> np.ndarray:
    power = np.einsum("gii->gi", moment)
    order = np.argsort(-power.sum(axis=0), kind="stable")  # the most active inputs go first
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
