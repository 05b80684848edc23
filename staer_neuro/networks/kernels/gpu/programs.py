"""Triton programs for batch norm, the shortcut and all time steps of LIF or adaptive neurons.

A map is a matrix with a column for each channel, and a row for each pixel of each step. Program
(part, block) takes one block of channels, and a share of the rows. For a sum over rows, each part
stores its own, and the next launch adds them in order. So there are no atomics, and runs repeat.

Sizes and switches are plain arguments. A new batch size then compiles nothing, and the self-check
runs the same machine code as training does.

A neuron's state is v, its potential after the reset, and a current w. `constants` has a row of
channels for each of α, β, a and b. With the input x and s = u > threshold, a step is:

    LIF        w = β·w + x;   u = α·v + w;   v = s ? a·(u − b) : u
    adaptive   u = α·v + (1 − α)·(x − w);   v = s ? 0 : u;   w = β·w + (1 − β)·(a·v + b·s)
"""

import triton
import triton.language as tl
from triton.language import tensor  # in a program, a pointer, a number or a tile of either

ROWS, COLUMNS = tl.constexpr(32), tl.constexpr(32)  # of a tile


@triton.jit
def _columns(channels: tensor) -> tuple[tensor, tensor]:
    c = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return c, c < channels


@triton.jit
def _tile(index: tensor, rows: tensor, channels: tensor) -> tuple[tensor, tensor]:
    """Return a tile's offsets, in 64 bits since a map may have 2³¹ values, and its mask."""
    c, is_channel = _columns(channels)
    row = tl.cast(index, tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return row * channels + c, (row < rows) & is_channel


@triton.jit
def _read(pointers: tensor, mask: tensor) -> tensor:
    return tl.load(pointers, mask, other=0.0).to(tl.float32)


@triton.jit
def _four_rows(table: tensor, channels: tensor) -> tuple[tensor, tensor, tensor, tensor]:
    c, mask = _columns(channels)
    first, second = _read(table + c, mask), _read(table + channels + c, mask)
    return (
        first,
        second,
        _read(table + 2 * channels + c, mask),
        _read(table + 3 * channels + c, mask),
    )


@triton.jit
def _store_part(sums: tensor, which: tensor, tile: tensor, channels: tensor) -> None:
    """`sums` is `[quantities, parts, channels]`."""
    c, mask = _columns(channels)
    row = which * tl.num_programs(0) + tl.program_id(0)
    tl.store(sums + row * channels + c, tl.sum(tile, 0)[None, :], mask)


@triton.jit
def _sum_of_parts(sums: tensor, which: tensor, channels: tensor) -> tensor:
    parts, total = tl.num_programs(0), tl.zeros((ROWS, COLUMNS), tl.float32)
    for index in range(tl.cdiv(parts, ROWS)):
        at, mask = _tile(index, parts, channels)
        total += _read(sums + which * parts * channels + at, mask)
    return tl.sum(total, 0)[None, :]


@triton.jit
def _advance(
    x: tensor, v: tensor, w: tensor, alpha: tensor, beta: tensor, a: tensor, b: tensor,
    threshold: tensor, ADAPTIVE: tl.constexpr,
) -> tuple[tensor, tensor, tensor]:  # fmt: skip
    if ADAPTIVE:
        u = alpha * v + (1 - alpha) * (x - w)
        v = tl.where(u > threshold, 0.0, u)
        w = beta * w + (1 - beta) * tl.where(u > threshold, b, a * u)
    else:
        w = beta * w + x
        u = alpha * v + w
        v = tl.where(u > threshold, a * (u - b), u)
    return u, v, w


@triton.jit
def _surrogate(excess: tensor, kind: tensor, slope: tensor, height: tensor) -> tensor:
    """`kind` is a position in `SURROGATES`."""
    z = slope * excess
    if kind == 0:
        result = 0.5 * slope / (1 + 2.46740110027 * z * z)  # (π/2)²
    elif kind == 1:
        e = tl.exp(-tl.abs(z))
        result = slope * e / ((1 + e) * (1 + e))
    elif kind == 2:
        result = height * tl.maximum(1 - tl.abs(z), 0.0)
    else:
        result = height + tl.zeros_like(z)
    return result


@triton.jit(do_not_specialize=["rows"])
def moments(drive: tensor, sums: tensor, rows: tensor, channels: tensor) -> None:
    """Sum x and x² relative to the first row, which keeps the variance accurate."""
    c, is_channel = _columns(channels)
    origin = _read(drive + c, is_channel)
    first, second = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        at, mask = _tile(index, rows, channels)
        x = tl.where(mask, _read(drive + at, mask) - origin, 0.0)
        first += x
        second += x * x
    _store_part(sums, 0, first, channels)
    _store_part(sums, 1, second, channels)


@triton.jit(do_not_specialize=["rows", "pixels", "steps", "has_shortcut", "training"])
def fire(
    drive: tensor, shortcut: tensor, constants: tensor, weight: tensor, bias: tensor,
    running_mean: tensor, running_var: tensor, sums: tensor, folded: tensor, spikes: tensor,
    rows: tensor, pixels: tensor, channels: tensor, steps: tensor, has_shortcut: tensor,
    threshold: tensor, training: tensor, momentum: tensor, eps: tensor, ADAPTIVE: tl.constexpr,
) -> None:  # fmt: skip
    """`folded` receives four rows: batch norm's scale, shift, mean and 1/deviation.

    The drive is static if its `rows` are only the `pixels` of one step.
    """
    c, is_channel = _columns(channels)
    is_writer = is_channel & (tl.program_id(0) == 0)
    if training != 0:
        n = tl.cast(rows, tl.float32)
        offset = _sum_of_parts(sums, 0, channels) / n
        variance = tl.maximum(_sum_of_parts(sums, 1, channels) / n - offset * offset, 0.0)
        mean = _read(drive + c, is_channel) + offset
        old_mean, old_var = _read(running_mean + c, is_writer), _read(running_var + c, is_writer)
        tl.debug_barrier()  # several threads hold each channel, and all read it before one writes
        tl.store(running_mean + c, old_mean + momentum * (mean - old_mean), is_writer)
        unbiased = variance * n / (n - 1)
        tl.store(running_var + c, old_var + momentum * (unbiased - old_var), is_writer)
    else:
        mean, variance = _read(running_mean + c, is_channel), _read(running_var + c, is_channel)
    inverse = tl.div_rn(1.0, tl.sqrt_rn(tl.where(is_channel, variance + eps, 1.0)))
    scale = _read(weight + c, is_channel) * inverse
    shift = _read(bias + c, is_channel) - mean * scale
    tl.store(folded + c, scale, is_writer)
    tl.store(folded + channels + c, shift, is_writer)
    tl.store(folded + 2 * channels + c, mean, is_writer)
    tl.store(folded + 3 * channels + c, inverse, is_writer)

    alpha, beta, a, b = _four_rows(constants, channels)
    size = tl.cast(pixels, tl.int64) * channels
    stride = tl.where(rows == pixels, 0, size)
    for index in range(tl.program_id(0), tl.cdiv(pixels, ROWS), tl.num_programs(0)):
        at, mask = _tile(index, pixels, channels)
        v, w = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
        for t in range(steps):
            x = _read(drive + t * stride + at, mask) * scale + shift
            x += _read(shortcut + t * size + at, mask & (has_shortcut != 0))
            u, v, w = _advance(x, v, w, alpha, beta, a, b, threshold, ADAPTIVE)
            tl.store(spikes + t * size + at, tl.where(u > threshold, 1.0, 0.0), mask)


@triton.jit(do_not_specialize=["rows", "pixels", "steps", "has_shortcut", "keeps_w", "surrogate"])
def through_time(
    drive: tensor, shortcut: tensor, constants: tensor, folded: tensor, d_spikes: tensor,
    vs: tensor, ws: tensor, d_current: tensor, sums: tensor, rows: tensor, pixels: tensor,
    channels: tensor, steps: tensor, has_shortcut: tensor, threshold: tensor, keeps_w: tensor,
    surrogate: tensor, slope: tensor, height: tensor, ADAPTIVE: tl.constexpr,
) -> None:  # fmt: skip
    """Compute the states after each step again, in `vs` and `ws`, and backpropagate through them.

    The sums are of the current's gradient d, of d·(drive − mean), and of any constants' gradients.
    """
    scale, shift, mean, _ = _four_rows(folded, channels)
    alpha, beta, a, b = _four_rows(constants, channels)
    size = tl.cast(pixels, tl.int64) * channels
    stride = tl.where(rows == pixels, 0, size)
    zeros = tl.zeros((ROWS, COLUMNS), tl.float32)
    first, second, d_alpha, d_beta, d_a, d_b = zeros, zeros, zeros, zeros, zeros, zeros
    for index in range(tl.program_id(0), tl.cdiv(pixels, ROWS), tl.num_programs(0)):
        at, mask = _tile(index, pixels, channels)
        v, w = zeros, zeros
        for t in range(steps - 1):
            x = _read(drive + t * stride + at, mask) * scale + shift
            x += _read(shortcut + t * size + at, mask & (has_shortcut != 0))
            u, v, w = _advance(x, v, w, alpha, beta, a, b, threshold, ADAPTIVE)
            tl.store(vs + t * size + at, v, mask)
            tl.store(ws + t * size + at, w, mask & (keeps_w != 0))
        tl.debug_barrier()  # a state may be read by another thread than the one that stored it

        d_u, d_w, total = zeros, zeros, zeros
        for back in range(steps):
            t = steps - 1 - back
            raw = _read(drive + t * stride + at, mask)
            x = raw * scale + shift
            x += _read(shortcut + t * size + at, mask & (has_shortcut != 0))
            v0 = _read(vs + (t - 1) * size + at, mask & (t > 0))
            w0 = _read(ws + (t - 1) * size + at, mask & (t > 0) & (keeps_w != 0))
            u, v, w = _advance(x, v0, w0, alpha, beta, a, b, threshold, ADAPTIVE)
            d_spike, fired = _read(d_spikes + t * size + at, mask), u > threshold
            slopes = _surrogate(u - threshold, surrogate, slope, height)
            if ADAPTIVE:
                d_w = beta * d_w - (1 - alpha) * d_u
                gained = (1 - beta) * d_w
                d_u = (d_spike + b * gained) * slopes + tl.where(
                    fired, 0.0, alpha * d_u + a * gained
                )
                d = (1 - alpha) * d_u
                d_alpha += d_u * (v0 + w0 - x)
                d_beta += d_w * (w0 - tl.where(fired, b, a * v))
                d_a += gained * v
                d_b += tl.where(fired, gained, 0.0)
            else:
                d_u = d_spike * slopes + alpha * tl.where(fired, a * d_u, d_u)
                d_w = d_u + beta * d_w
                d = d_w
            first += d
            second += d * (raw - mean)
            total += d
            tl.store(d_current + t * size + at, d, mask & (rows != pixels))
        tl.store(d_current + at, total, mask & (rows == pixels))
    _store_part(sums, 0, first, channels)
    _store_part(sums, 1, second, channels)
    if ADAPTIVE:
        _store_part(sums, 2, d_alpha, channels)
        _store_part(sums, 3, d_beta, channels)
        _store_part(sums, 4, d_a, channels)
        _store_part(sums, 5, d_b, channels)


@triton.jit(do_not_specialize=["rows", "training"])
def through_norm(
    drive: tensor, folded: tensor, sums: tensor, d_current: tensor, d_drive: tensor,
    d_weight: tensor, d_bias: tensor, rows: tensor, channels: tensor, training: tensor,
) -> None:  # fmt: skip
    """`d_drive` may be `d_current` itself."""
    c, is_channel = _columns(channels)
    scale, _, mean, inverse = _four_rows(folded, channels)
    by_bias, by_weight = (
        _sum_of_parts(sums, 0, channels),
        _sum_of_parts(sums, 1, channels) * inverse,
    )
    tl.store(d_bias + c, by_bias, is_channel & (tl.program_id(0) == 0))
    tl.store(d_weight + c, by_weight, is_channel & (tl.program_id(0) == 0))
    share = tl.where(training != 0, 1 / tl.cast(rows, tl.float32), 0.0)
    for index in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        at, mask = _tile(index, rows, channels)
        normalised = (_read(drive + at, mask) - mean) * inverse
        d = _read(d_current + at, mask) - share * (by_bias + by_weight * normalised)
        tl.store(d_drive + at, scale * d, mask)
