#pragma once

// tensorkit::math: one name for each function of scalars, on the host or the device, and of SIMD
// packs, so that a formula is written once. docs/accuracy.md gives the errors.

#include <tensorkit/math/arithmetic.hpp>
#include <tensorkit/math/basic.hpp>
#include <tensorkit/math/convert.hpp>
#include <tensorkit/math/error_function.hpp>
#include <tensorkit/math/exponential.hpp>
#include <tensorkit/math/extended_range.hpp>
#include <tensorkit/math/hyperbolic.hpp>
#include <tensorkit/math/inverse_trigonometric.hpp>
#include <tensorkit/math/lanewise.hpp>
#include <tensorkit/math/logarithm.hpp>
#include <tensorkit/math/logistic.hpp>
#include <tensorkit/math/power.hpp>
#include <tensorkit/math/scalar.hpp>
#include <tensorkit/math/traits.hpp>
#include <tensorkit/math/trigonometric.hpp>
