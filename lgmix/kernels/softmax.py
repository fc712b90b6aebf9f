"""From log joint densities to posteriors, with the exp and log on lanes that it takes."""

import math

import numpy as np

from lgmix.kernels.jit import inlined
from lgmix.kernels.lanes import (
    Lanes,
    bit_and,
    bit_or,
    bits_down,
    bits_up,
    if_less,
    is_single,
    like,
    maximum,
    total,
)

_LOG_2 = math.log(2)


def _exp_series(degree: int) -> tuple[float, ...]:
    """2**x on [-1/2, 1/2], as 1 + x(...) so that exp(0) is exactly 1."""
    nodes = np.cos(np.pi * (np.arange(degree) + 0.5) / degree) / 2
    return (*np.polyfit(nodes, np.expm1(nodes * _LOG_2) / nodes, degree - 1).tolist(), 1.0)


_EXP_DOUBLE, _EXP_SINGLE = _exp_series(8), _exp_series(5)  # within 3e-12 and 3e-7
_ATANH_SERIES = tuple(2 / power for power in range(17, 0, -2))
TAME = 30.0  # Sums of exponentials up to this are safe in either precision.


@inlined
def _polynomial(coefficients: tuple[float, ...], x: Lanes) -> Lanes:
    result = like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


@inlined
def _shift_and_bias(x: Lanes) -> tuple[float, float]:
    """Adding the first leaves a small integer in the low bits. The second is the exponent's bias."""
    return (2.0**23, 127.0) if is_single(x) else (2.0**52, 1023.0)


@inlined
def exp(x: Lanes) -> Lanes:
    """For x up to 700, or 80 in single precision. A floor keeps products clear of slow subnormals."""
    shift, bias = _shift_and_bias(x)
    power = maximum(x, -35.0 if is_single(x) else -300.0) * (1 / _LOG_2)
    biased = power + (shift + bias)
    rest = power - (biased - (shift + bias))
    return (_polynomial(_EXP_SINGLE, rest) if is_single(x) else _polynomial(_EXP_DOUBLE, rest)) * bits_up(
        biased
    )


@inlined
def log(x: Lanes) -> Lanes:
    """For positive x; anything else gives NaN."""
    shift, bias = _shift_and_bias(x)
    exponent = bits_down(x * math.sqrt(2))
    mantissa = x / bits_up(exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    whole = (bit_or(exponent, shift) - (shift + bias)) * _LOG_2
    return if_less(0.0, x, whole + _polynomial(_ATANH_SERIES, ratio * ratio) * ratio, math.nan)


@inlined
def normalise(joint: Lanes, tile: int, present: Lanes) -> tuple[Lanes, Lanes]:
    """Turn joint[:, tile] from log densities into posteriors, zero where `present` is.

    Returns (peak, factor): each subject's log-likelihood is peak + log(factor), with factor in [1, K].
    """
    peak = joint[0, tile]
    for k in range(1, len(joint)):
        peak = maximum(peak, joint[k, tile])
    factor = like(joint, 0.0)
    for k in range(len(joint)):
        joint[k, tile] = exp(joint[k, tile] - peak)
        factor += joint[k, tile]
    scale = present / factor
    for k in range(len(joint)):
        joint[k, tile] *= scale
    return peak * present, if_less(0.0, present, factor, 1.0)


@inlined
def normalise_tiles(joint: Lanes, values: Lanes, base: int, tame: bool, factors: Lanes) -> float:
    """`normalise` the tiles of `values`, whose first column says who is present.

    Returns their log-likelihood. `tame` says that class `base` has log density zero and no other is above
    TAME: it then needs no exp, and they need no peak.
    """
    loglik, count = 0.0, len(values)
    for tile in range(count):
        own = like(joint, 1.0)
        if not tame:
            peak = joint[base, tile]
            for k in range(len(joint)):
                peak = maximum(peak, joint[k, tile])
            for k in range(len(joint)):
                joint[k, tile] -= peak
            own = exp(joint[base, tile])
            loglik += total(peak)
        joint[base, tile] = factors[tile] = own
    for k in range(len(joint)):
        for tile in range(count if k != base else 0):
            joint[k, tile] = exp(joint[k, tile]) * values[tile, 0]
            factors[tile] += joint[k, tile]
    # One log serves all: multiply the mantissas, and add up the exponents, which is exact.
    mantissas, exponents = like(joint, 1.0), like(joint, 0.0)
    shift, bias = _shift_and_bias(mantissas)
    for tile in range(count):
        exponents += bit_or(bits_down(factors[tile]), shift) - (shift + bias)
        mantissas *= bit_or(bit_and(factors[tile], 2.0 - 1.0 / shift), 1.0)
        scale = values[tile, 0] / factors[tile]
        for k in range(len(joint)):
            joint[k, tile] *= scale
    return loglik + _LOG_2 * total(exponents) + total(log(mantissas))
