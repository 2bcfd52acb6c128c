#!/usr/bin/env python3
"""Fits the polynomials of the vector math and prints include/tensorkit/math/coefficients.hpp.

Needs mpmath. Each polynomial gets the fewest terms that meet its tolerance.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

import mpmath as mp

Real: TypeAlias = Any  # mpmath has no type annotations.

NODES = 200  # Even, so that no node falls on a removable singularity in the middle of an interval.
REWEIGHTINGS = 15
MAX_TERMS = 32


@dataclass(frozen=True)
class Format:
    """A floating-point type and the choices that depend on it."""

    name: str
    precision: int
    suffix: str
    exponent_bits: int
    quadrant_bits: int
    erf_limit: int
    erfc_limit: float
    erfc_pivot: int

    @property
    def pieces(self) -> int:
        """The values that one permutation of AVX-512 chooses from."""
        return 32 if self.name == "float" else 16


FORMATS = (
    Format("float", 24, "F", exponent_bits=8, quadrant_bits=12, erf_limit=4, erfc_limit=10.5, erfc_pivot=2),
    Format("double", 53, "", exponent_bits=11, quadrant_bits=20, erf_limit=6, erfc_limit=27.5, erfc_pivot=4),
)


@dataclass(frozen=True)
class Problem:
    """A polynomial P to find.

    `sample` takes a point of `interval` to P's argument, P's ideal value, and the factor that turns an
    error in P into a relative error of the result. `tolerance` bounds that, in units of 2^-precision.
    """

    name: str
    formula: str
    interval: tuple[Real, Real]
    sample: Callable[[Real], tuple[Real, Real, Real]]
    tolerance: float = 0.4


def rounded(value: Real, bits: int, direction: str = "n") -> Real:
    """Rounds to `bits` significant bits: to nearest ("n") or down ("d")."""
    return mp.fadd(value, 0, prec=bits, rounding=direction)


def split(value: Real, *widths: int, direction: str = "n") -> list[Real]:
    """Returns pieces of the given numbers of bits whose sum is close to `value`."""
    pieces: list[Real] = []
    for width in widths:
        pieces.append(rounded(value - mp.fsum(pieces), width, direction))
    return pieces


def fit(problem: Problem, terms: int, precision: int) -> tuple[list[Real], Real]:
    """Returns coefficients, highest first, and their largest error in units of 2^-precision.

    Lawson's reweighting drives least squares towards the minimax fit. Coefficients are rounded from
    the lowest up, so that the later ones make up for the rounding of the earlier.
    """
    low, high = problem.interval
    nodes = (low + (high - low) * (1 + mp.cospi(mp.mpf(2 * i + 1) / (2 * NODES))) / 2 for i in range(NODES))
    xs, ys, scales = zip(*map(problem.sample, nodes), strict=True)
    powers = [[x**k for x in xs] for k in range(2 * terms)]

    def solve(weights: list[Real], fixed: list[Real]) -> list[Real]:
        free = range(len(fixed), terms)
        moments = [mp.fdot(weights, row) for row in powers]
        rest = [w * (y - mp.polyval(fixed[::-1], x)) for w, x, y in zip(weights, xs, ys, strict=True)]
        gram = mp.matrix([[moments[i + j] for j in free] for i in free])
        return list(mp.lu_solve(gram, mp.matrix([mp.fdot(rest, powers[i]) for i in free])))

    def errors(coefficients: list[Real]) -> list[Real]:
        return [abs(s * (mp.polyval(coefficients[::-1], x) - y)) for x, y, s in zip(xs, ys, scales, strict=True)]

    weights = [s * s for s in scales]
    for _ in range(REWEIGHTINGS):
        residuals = errors(solve(weights, []))
        worst = max(residuals)
        if worst * 2**precision > 10 * problem.tolerance:
            return [], mp.inf  # Reweighting never gains this much.
        weights = [w * r / worst for w, r in zip(weights, residuals, strict=True)]

    fixed: list[Real] = []
    while len(fixed) < terms:
        fixed.append(rounded(solve(weights, fixed)[0], precision))
    return fixed[::-1], max(errors(fixed)) * 2**precision


def shortest_fit(problem: Problem, precision: int) -> tuple[list[Real], Real]:
    """Returns the first fit that meets the problem's tolerance."""
    for terms in range(2, MAX_TERMS):
        coefficients, error = fit(problem, terms, precision)
        if error <= problem.tolerance:
            return coefficients, error
    message = f"{problem.name}: no polynomial of fewer than {MAX_TERMS} terms meets the tolerance"
    raise ValueError(message)


def fit_pieces(function: Callable[[Real], Real], width: float, terms: int, fmt: Format) -> tuple[list[Real], Real]:
    """Fits function(k * width + r) for each piece k. Returns all pieces' highest coefficients, then the next ones."""

    def about(centre: Real) -> Callable[[Real], tuple[Real, Real, Real]]:
        return lambda r: (r, function(centre + r), 1 / function(centre + r))

    # The first piece has no constant term, so that small arguments keep their digits.
    first = Problem("", "", (0, width / 2), lambda r: (r, function(r) / r, r / function(r)), 2)
    coefficients, error = fit(first, terms - 1, fmt.precision)
    fits = [([*coefficients, mp.mpf(0)], error)]
    for k in range(1, fmt.pieces):
        fits.append(fit(Problem("", "", (-width / 2, width / 2), about(k * width), 2), terms, fmt.precision))
    by_power = zip(*(piece for piece, _ in fits), strict=True)
    return [coefficient for row in by_power for coefficient in row], max(error for _, error in fits)


def log_steps(fmt: Format) -> list[Real]:
    """Returns, for each piece of [1, 2], a short s near log2 of its centre for which 2^-s all but fits the format.

    This is Gal's method of accurate tables: it spares a second table for the low bits of s.
    """
    unit = mp.ldexp(1, fmt.exponent_bits - fmt.precision)  # An exponent plus a multiple of this is exact.
    tolerance = mp.ldexp(1, -fmt.precision - (7 if fmt.name == "float" else 12))

    def step_near(centre: Real) -> Real:
        start = mp.nint(mp.log(centre, 2) / unit)
        steps = ((start + sign * distance) * unit for distance in count() for sign in (1, -1))
        return next(s for s in steps if abs(rounded(2**-s, fmt.precision) * 2**s - 1) < tolerance)

    return [step_near(1 + mp.mpf(k) / (fmt.pieces - 1)) for k in range(fmt.pieces)]


def odd(function: Callable[[Real], Real]) -> Callable[[Real], tuple[Real, Real, Real]]:
    """Samples P in function(x) = x + x^3 P(x^2)."""
    return lambda x: (x * x, (function(x) - x) / x**3, x**3 / function(x))


def problems(fmt: Format) -> Iterator[Problem]:
    """Yields the polynomials that the given type needs."""
    # Reduced arguments overshoot their ideal intervals a little, because the quotient is rounded.
    half_ln2 = mp.ln2 / 2 + 0.0005
    quarter_pi = mp.pi / 4 + 0.01
    root2 = mp.sqrt(2)
    ratio = (root2 - 1) / (root2 + 1)

    def exp(r: Real) -> tuple[Real, Real, Real]:
        return r, (mp.expm1(r) - r) / r**2, r**2 / mp.expm1(r)

    def piece_exp(r: Real) -> tuple[Real, Real, Real]:
        return r, mp.expm1(r) / r, r / mp.exp(r)

    def log(f: Real) -> tuple[Real, Real, Real]:
        return f, (mp.log1p(f) - f) / f**2, f**2 / mp.log1p(f)

    def log_ratio(s: Real) -> tuple[Real, Real, Real]:
        return s * s, 2 * (mp.atanh(s) - s) / s**3, s**2 / 2

    def pow_log(s: Real) -> tuple[Real, Real, Real]:
        # The exponential magnifies the logarithm's error by up to the size of its argument.
        return s * s, 2 * (mp.atanh(s) - s - s**3 / 3) / s**5, s**4 / 2 * 2 ** (fmt.exponent_bits - 1)

    def cos(r: Real) -> tuple[Real, Real, Real]:
        return r * r, (mp.cos(r) - 1) / r**2, r**2 / mp.cos(r)

    def erf(x: Real) -> tuple[Real, Real, Real]:
        # The floor keeps the fit close enough at the far end for the result to round to 1.
        weight = max(mp.erfc(x), mp.ldexp(4, -fmt.precision)) * x / mp.erf(x)
        return x, mp.log(mp.erfc(x)) / x + 1, weight

    def erfc(u: Real) -> tuple[Real, Real, Real]:
        x = fmt.erfc_pivot * u / (1 - u)
        scaled = (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)
        return 2 * u - 1, (scaled - 1) / u, u / scaled

    def lgamma(t: Real) -> tuple[Real, Real, Real]:
        return t, mp.loggamma(2 + t) / t, t / mp.loggamma(2 + t)

    yield Problem("exp", "exp(r) = 1 + r + r^2 P(r)", (-half_ln2, half_ln2), exp)
    if fmt.name == "float":
        yield Problem("rough_exp2", "2^f = 1 + f P(f)", (0, 1), lambda f: (f, (2**f - 1) / f, f / 2**f), 2)
        yield Problem("log", "log(1 + f) = f + f^2 P(f)", (1 / root2 - 1, root2 - 1), log, 0.6)
    else:
        yield Problem("log", "log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)", (0, ratio), log_ratio)
        reach = half_ln2 / fmt.pieces
        yield Problem("piece_exp", "exp(r) = 1 + r P(r), within one piece", (-reach, reach), piece_exp)
    # Both ends of each piece, times its 2^-s.
    ends = [
        min(max(1 + mp.mpf(k + side) / (fmt.pieces - 1), 1), 2) * 2**-s - 1
        for k, s in enumerate(log_steps(fmt))
        for side in (-0.5, 0.5)
    ]
    yield Problem("piece_log", "log(1 + f) = f + f^2 P(f), within one piece", (min(ends), max(ends)), log)
    yield Problem("pow_log", "log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2)", (0, ratio), pow_log)
    yield Problem("sin", "sin(r) = r + r^3 P(r^2)", (0, quarter_pi), odd(mp.sin), 0.2)
    yield Problem("cos", "cos(r) = 1 + r^2 P(r^2)", (0, quarter_pi), cos, 0.2)
    yield Problem("asin", "asin(x) = x + x^3 P(x^2)", (0, 0.5), odd(mp.asin))
    yield Problem("atan", "atan(x) = x + x^3 P(x^2)", (0, 1), odd(mp.atan))
    yield Problem("erf", "log(1 - erf(x)) = x P(x) - x", (0, fmt.erf_limit), erf, 0.8)
    yield Problem(
        "erfc",
        "(1 + 2 x) exp(x^2) erfc(x) = 1 + u P(2 u - 1), u = x / (x + erfc_pivot)",
        (0, fmt.erfc_limit / (fmt.erfc_limit + fmt.erfc_pivot)),
        erfc,
    )
    yield Problem("lgamma", "lgamma(2 + t) = t P(t)", (-0.5, 0.5), lgamma, 0.6)


def constants(fmt: Format) -> Iterator[tuple[str, str, list[Real]]]:
    """Yields the name, description and pieces of each constant that needs more than one word."""
    full = fmt.precision
    short = full - fmt.exponent_bits
    piece = full - fmt.quadrant_bits
    yield (
        "ln2",
        "log(2), in positive pieces; an exponent times the first is exact",
        split(mp.ln2, short, full, direction="d"),
    )
    yield "log10_2", "log10(2), likewise", split(mp.log10(2), short, full, direction="d")
    yield "two_thirds", "2 / 3", split(mp.mpf(2) / 3, full, full)
    yield "half_pi", "pi / 2", split(mp.pi / 2, full, full, full)
    yield (
        "half_pi_short",
        "pi / 2; an integer of quadrant_bits times any piece but the last is exact",
        split(mp.pi / 2, piece, piece, piece, full),
    )


def array(fmt: Format, name: str, comment: str, values: list[Real], attributes: str = "") -> Iterator[str]:
    """Yields the lines of one C++ array."""
    literals = []
    for value in values:
        digits, exponent = float(value).hex().split("p")
        literals.append(f"{digits.rstrip('0').rstrip('.')}p{exponent}{fmt.suffix},")
    yield ""
    yield f"  /// {comment}."
    yield f"  {attributes}static constexpr {fmt.name} {name}[] = {{"
    for start in range(0, len(literals), 4):
        yield "      " + " ".join(literals[start : start + 4])
    yield "  };"


def piecewise(fmt: Format) -> Iterator[str]:
    """Yields the tables that have an entry for each piece."""

    def table(name: str, comment: str, values: list[Real]) -> Iterator[str]:
        return array(fmt, name, comment, [rounded(value, fmt.precision) for value in values], "alignas(64) ")

    steps = log_steps(fmt)
    yield from table("log_steps", f"A short s near log2(1 + k / {fmt.pieces - 1})", steps)
    yield from table("log_factors", "2^-s, whose rounding is slight by the choice of s", [2**-s for s in steps])
    # These functions level off: each has rounded to 1 at the centre of its last piece.
    if fmt.name == "float":
        levelling = [("erf", mp.erf, 33 / 256, 5), ("tanh", mp.tanh, 19 / 64, 6)]
    else:
        levelling = [("erf", mp.erf, 51 / 128, 13)]
        yield from table("exp_pieces", f"2^(k / {fmt.pieces})", [mp.root(2**k, fmt.pieces) for k in range(fmt.pieces)])
    for name, function, width, terms in levelling:
        coefficients, error = fit_pieces(function, width, terms, fmt)
        formula = f"{name}(k {name}_width + r) = P_k(r), a row of {fmt.pieces} for each power; error {float(error):.2f}"
        yield from table(f"{name}_pieces", formula, coefficients)
        yield f"  static constexpr double {name}_width = {width};"


def header() -> Iterator[str]:
    """Yields the lines of the header."""
    yield "#pragma once\n"
    yield "// Written by tools/fit_polynomials.py; do not edit. Polynomials start at their highest power. Their"
    yield "// errors are relative to the function's result, in units of half the type's epsilon.\n"
    yield "namespace tensorkit::math::detail {\n"
    yield "template <class T>\nstruct Coefficients;\n"
    yield "// clang-format off"
    for fmt in FORMATS:
        yield f"template <>\nstruct Coefficients<{fmt.name}> {{"
        yield f"  static constexpr int quadrant_bits = {fmt.quadrant_bits};"
        for name in ("erf_limit", "erfc_limit", "erfc_pivot"):
            yield f"  static constexpr double {name} = {getattr(fmt, name)};"
        for name, comment, pieces in constants(fmt):
            yield from array(fmt, name, comment, pieces)
        for problem in problems(fmt):
            coefficients, error = shortest_fit(problem, fmt.precision)
            yield from array(fmt, problem.name, f"{problem.formula}; error {float(error):.2f}", coefficients)
        yield from piecewise(fmt)
        yield "};\n"
    yield "// clang-format on\n"
    yield "}  // namespace tensorkit::math::detail"


if __name__ == "__main__":
    mp.mp.dps = 120  # The normal equations square an already poor condition number.
    print("\n".join(header()))
