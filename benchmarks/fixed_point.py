"""The arithmetic of integer LSTM kernels, bit for bit, in several makes. It knows no reference.

The methods are those of gemmlowp's fixedpoint.h, and of the table that TFLite Micro and CMSIS-NN
share. All values are int64 arrays. An activation takes int16 with `bits` fractional bits, and
gives Q0.15.
"""

import math
from functools import cache

import numpy as np

ONE = 32767


def saturate(values, bits):
    return np.clip(values, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def wrap(values, bits):
    return (values + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def tabulated(function):
    """The same activation, computed once for every int16."""
    table = cache(lambda bits: function(np.arange(-32768, 32768), bits))
    return lambda z, bits=12: table(bits)[z + 32768]


# Shifts to the right


def ties_away(values, shift):
    return np.sign(values) * ((np.abs(values) + (1 << shift >> 1)) >> shift)


def ties_up(values, shift):
    return (values + (1 << shift >> 1)) >> shift


def ties_even(values, shift):
    return np.rint(values / 2.0**shift).astype(np.int64)


def floor(values, shift):
    return values >> shift


# Multiplication by a real factor, held as 31 bits and an exponent


def _multiplier(factor):
    fraction, exponent = np.frexp(np.asarray(factor, np.float64))
    return np.rint(fraction * 2**31).astype(np.int64), exponent.astype(np.int64)


def rescale_twice(values, factor):
    """Rounds the high half of the product, and then the shift."""
    multiplier, exponent = _multiplier(factor)
    high = ties_up((values << np.maximum(exponent, 0)) * multiplier, 31)
    return ties_away(high, np.maximum(-exponent, 0))


def rescale_once(values, factor, shift=ties_up):
    multiplier, exponent = _multiplier(factor)
    return shift(values * multiplier, 31 - exponent)


def rescale_in_float(values, factor):
    return np.rint(values.astype(np.float32) * np.float32(factor)).astype(np.int64)


# gemmlowp's activations: a polynomial for exp, and Newton's method for the quotient


def _times(a, b):
    return saturate(ties_up(a * b, 15), 16)


def _constant(value, bits=15):
    return round(value * 2**bits)


def _exp_of_minus(size, bits):
    quarter = 1 << bits - 2
    rest = (-size & quarter - 1) - quarter
    x = (rest << 15 - bits) + _constant(1 / 8)
    square = _times(x, x)
    higher = _times(ties_away(_times(square, square), 2) + _times(square, x), _constant(1 / 3))
    centre = _constant(math.exp(-1 / 8))
    result = saturate(centre + _times(centre, x + ties_away(higher + square, 1)), 16)
    for power in range(-2, min(5, 15 - bits)):
        factor = _constant(math.exp(-(2.0**power)))
        result = np.where(rest + size & 1 << bits + power, _times(result, factor), result)
    return np.where(size > 32 << bits, 0, result)


def _two_over_one_plus(values):
    """In Q2.13."""
    half = ties_away(values + ONE, 1)
    x = _constant(48 / 17, 13) + _times(half, _constant(-32 / 17, 13))
    for _ in range(3):
        x = x + 4 * _times(x, _constant(1, 13) - _times(half, x))
    return x


@tabulated
def newton_sigmoid(z, bits=12):
    upper = saturate(2 * _two_over_one_plus(_exp_of_minus(np.abs(z), bits)), 16)
    return np.select([z > 0, z < 0], [upper, ONE - upper], _constant(0.5))


@tabulated
def newton_tanh(z, bits=12):
    quotient = _two_over_one_plus(_exp_of_minus(np.abs(z), bits - 1))
    return np.sign(z) * saturate(4 * (quotient - _constant(1, 13)), 16)


# A table of sigmoid(i / 24) in 16 bits, with straight lines between its 256 entries


_TABLE = np.minimum(np.rint(2**16 / (1 + np.exp(-np.arange(257) / 24))), 65535).astype(np.int64)


def _interpolated(size, bits):
    index = np.minimum(size >> bits, 255)
    between = (_TABLE[index] << bits) + (size % 2**bits) * (_TABLE[index + 1] - _TABLE[index])
    return np.where(index < 255, between, 65535 << bits)


@tabulated
def table_sigmoid(z, bits=12):
    upper = np.minimum(ties_up(_interpolated(3 * np.abs(z), 9), 10), ONE)
    return np.where(z >= 0, upper, 32768 - upper)


@tabulated
def table_tanh(z, bits=12):
    thrice = 3 * z << 12 - bits if bits <= 12 else ties_up(3 * z, bits - 12)
    return np.sign(z) * ties_up(_interpolated(np.abs(thrice), 8) - 2**23, 8)


# Rounded to nearest


def exact_sigmoid(z, bits=12):
    return saturate(np.rint(2**15 / (1 + np.exp(-z / 2**bits))).astype(np.int64), 16)


def exact_tanh(z, bits=12):
    return saturate(np.rint(2**15 * np.tanh(z / 2**bits)).astype(np.int64), 16)
