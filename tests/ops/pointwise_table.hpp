#pragma once

// Every pointwise op. A row is a PyTorch expression, and the same in tensorkit; after adding one, run
// `tools/record_pytorch.py pointwise pointwise_gradient`, which reads this file.
//
// A group names its type of result, and then the element types in which it is checked. With `double` among them its
// gradients are checked too. A group is compiled as one formula, so it should read at most 12 operands in all,
// and a row that can throw needs a group of its own.
// The groups of a section share a GPU kernel. differential/table.hpp runs all rows on the other types too.

#include "ops/pointwise_rows.hpp"

namespace pointwise {

// clang-format off
template <class Check>
void arithmetic(const Check& check) {
  check(
    group<Same, float, double, half, Int8>(
      Row{"a + b", [](auto a, auto b) { return a + b; }},
      Row{"a - b", [](auto a, auto b) { return a - b; }},
      Row{"a * b", [](auto a, auto b) { return a * b; }},
      Row{"-a", [](auto a) { return -a; }},
      Row{"square(a)", [](auto a) { return tk::square(a); }},
      Row{"3 - a", [](auto a) { return 3 - a; }},
      Row{"a * 3", [](auto a) { return a * 3; }}),
    group<Same, float, double, Int32>(
      Row{"add(a, b, alpha=3)", [](auto a, auto b) { return tk::add(a, b, 3); }, cancels},
      Row{"sub(a, b, alpha=2)", [](auto a, auto b) { return tk::sub(a, b, 2); }, cancels},
      Row{"addcmul(a, b, c, value=2)", [](auto a, auto b, auto c) { return tk::addcmul(a, b, c, 2); }, cancels}),
    group<Real, float, double>(
      Row{"a / b", [](auto a, auto b) { return a / b; }},
      Row{"2 / a", [](auto a) { return 2 / a; }},
      Row{"addcdiv(a, b, c, value=0.5)", [](auto a, auto b, auto c) { return tk::addcdiv(a, b, c, 0.5); }, cancels},
      Row{"lerp(a, b, c)", [](auto a, auto b, auto c) { return tk::lerp(a, b, c); }, cancels},
      Row{"lerp(a, b, 0.25)", [](auto a, auto b) { return tk::lerp(a, b, 0.25); }, cancels}),
    group<Same, float, double>(
      Row{"pow(a, b)", [](auto a, auto b) { return tk::pow(a, b); }},
      Row{"pow(a, 2)", [](auto a) { return tk::pow(a, 2); }},
      Row{"pow(2, a)", [](auto a) { return tk::pow(2, a); }}),
    group<Same, float, double>(
      Row{"pow(a, -3)", [](auto a) { return tk::pow(a, -3); }}),
    group<Same, Int8>(
      Row{"pow(a, b)", [](auto a, auto b) { return tk::pow(a, b); }},
      Row{"pow(a, 5)", [](auto a) { return tk::pow(a, 5); }}),
    group<Real, Int32>(
      Row{"a / b", [](auto a, auto b) { return a / b; }},
      Row{"sqrt(a)", [](auto a) { return tk::sqrt(a); }},
      Row{"a * 0.5", [](auto a) { return a * 0.5; }}),
    group<Same, float, double, Int8, Uint8, Int64>(
      Row{"div(a, b, rounding_mode='trunc')", [](auto a, auto b) { return tk::trunc_divide(a, b); }},
      Row{"div(a, b, rounding_mode='floor')", [](auto a, auto b) { return tk::floor_divide(a, b); }},
      Row{"fmod(a, b)", [](auto a, auto b) { return tk::fmod(a, b); }},
      Row{"remainder(a, b)", [](auto a, auto b) { return tk::remainder(a, b); }},
      Row{"remainder(a, 3)", [](auto a) { return a % 3; }}),
    group<Same, float, double, Int8, Uint8>(
      Row{"ceil(a)", [](auto a) { return tk::ceil(a); }},
      Row{"floor(a)", [](auto a) { return tk::floor(a); }},
      Row{"trunc(a)", [](auto a) { return tk::trunc(a); }},
      Row{"round(a)", [](auto a) { return tk::round(a); }},
      Row{"abs(a)", [](auto a) { return tk::abs(a); }},
      Row{"sign(a)", [](auto a) { return tk::sign(a); }}),
    group<Same, float, double>(
      Row{"frac(a)", [](auto a) { return tk::frac(a); }}));
}

template <class Check>
void elementary_functions(const Check& check) {
  check(
    group<Real, float, double>(
      Row{"exp(a)", [](auto a) { return tk::exp(a); }},
      Row{"exp2(a)", [](auto a) { return tk::exp2(a); }},
      Row{"expm1(a)", [](auto a) { return tk::expm1(a); }},
      Row{"log(a)", [](auto a) { return tk::log(a); }},
      Row{"log2(a)", [](auto a) { return tk::log2(a); }},
      Row{"log10(a)", [](auto a) { return tk::log10(a); }},
      Row{"log1p(a)", [](auto a) { return tk::log1p(a); }}),
    group<Real, float, double, bfloat16>(
      Row{"sqrt(a)", [](auto a) { return tk::sqrt(a); }},
      Row{"rsqrt(a)", [](auto a) { return tk::rsqrt(a); }},
      Row{"reciprocal(a)", [](auto a) { return tk::reciprocal(a); }},
      Row{"sigmoid(a)", [](auto a) { return tk::sigmoid(a); }},
      Row{"copysign(a, b)", [](auto a, auto b) { return tk::copysign(a, b); }}),
    group<Real, float, double>(
      Row{"sin(a)", [](auto a) { return tk::sin(a); }},
      Row{"cos(a)", [](auto a) { return tk::cos(a); }},
      Row{"tan(a)", [](auto a) { return tk::tan(a); }},
      Row{"asin(a)", [](auto a) { return tk::asin(a); }},
      Row{"acos(a)", [](auto a) { return tk::acos(a); }},
      Row{"atan(a)", [](auto a) { return tk::atan(a); }},
      Row{"atan2(a, b)", [](auto a, auto b) { return tk::atan2(a, b); }}),
    group<Real, float, double>(
      Row{"sinh(a)", [](auto a) { return tk::sinh(a); }},
      Row{"cosh(a)", [](auto a) { return tk::cosh(a); }},
      Row{"tanh(a)", [](auto a) { return tk::tanh(a); }},
      Row{"asinh(a)", [](auto a) { return tk::asinh(a); }},
      Row{"acosh(a)", [](auto a) { return tk::acosh(a); }},
      Row{"atanh(a)", [](auto a) { return tk::atanh(a); }},
      Row{"hypot(a, b)", [](auto a, auto b) { return tk::hypot(a, b); }}),
    group<Real, float, double>(
      Row{"erf(a)", [](auto a) { return tk::erf(a); }},
      Row{"erfc(a)", [](auto a) { return tk::erfc(a); }},
      Row{"lgamma(a)", [](auto a) { return tk::lgamma(a); }, cancels},
      Row{"logit(a)", [](auto a) { return tk::logit(a); }},
      Row{"logit(a, 0.125)", [](auto a) { return tk::logit(a, 0.125); }},
      Row{"logaddexp(a, b)", [](auto a, auto b) { return tk::logaddexp(a, b); }, cancels},
      Row{"xlogy(a, b)", [](auto a, auto b) { return tk::xlogy(a, b); }}));
}

template <class Check>
void selections(const Check& check) {
  check(
    group<Same, float, double, Uint8>(
      Row{"maximum(a, b)", [](auto a, auto b) { return tk::maximum(a, b); }, any_zero},
      Row{"minimum(a, b)", [](auto a, auto b) { return tk::minimum(a, b); }, any_zero},
      Row{"fmax(a, b)", [](auto a, auto b) { return tk::fmax(a, b); }, any_zero},
      Row{"fmin(a, b)", [](auto a, auto b) { return tk::fmin(a, b); }, any_zero},
      Row{"clamp(a, b, c)", [](auto a, auto b, auto c) { return tk::clamp(a, b, c); }, any_zero}),
    group<Same, float, double>(
      Row{"clamp(a, -1, 2)", [](auto a) { return tk::clamp(a, -1, 2); }, any_zero},
      Row{"clamp_min(a, b)", [](auto a, auto b) { return tk::clamp_min(a, b); }, any_zero},
      Row{"clamp_max(a, b)", [](auto a, auto b) { return tk::clamp_max(a, b); }, any_zero},
      Row{"where(a > c, a, b)", [](auto a, auto b, auto c) { return tk::where(a > c, a, b); }}),
    group<Same, float, double>(
      Row{"masked_fill(a, b < 0, -7)", [](auto a, auto b) { return tk::masked_fill(a, b < 0, -7); }}),
    group<Same, float, double, half, Int8>(
      Row{"nan_to_num(a)", [](auto a) { return tk::nan_to_num(a); }},
      Row{"nan_to_num(a, 1, 2, -3)", [](auto a) { return tk::nan_to_num(a, 1, 2, -3); }},
      Row{"relu(a)", [](auto a) { return tk::relu(a); }, any_zero},
      Row{"relu6(a)", [](auto a) { return tk::relu6(a); }, any_zero},
      Row{"hardtanh(a)", [](auto a) { return tk::hardtanh(a); }}),
    group<Same, float, double, half, Int8>(
      Row{"threshold(a, 1, -5)", [](auto a) { return tk::threshold(a, 1, -5); }}),
    group<Same, float, double>(
      Row{"hardtanh(a, -2, 0.5)", [](auto a) { return tk::hardtanh(a, -2, 0.5); }},
      Row{"ops.aten.hardtanh_backward(b, a, -1, 2)", [](auto a, auto b) { return tk::hardtanh_backward(b, a, -1, 2); }}));
}

template <class Check>
void activations(const Check& check) {
  check(
    group<Real, float, double>(
      Row{"leaky_relu(a)", [](auto a) { return tk::leaky_relu(a); }},
      Row{"leaky_relu(a, -2)", [](auto a) { return tk::leaky_relu(a, -2); }},
      Row{"hardsigmoid(a)", [](auto a) { return tk::hardsigmoid(a); }, any_zero},
      Row{"hardswish(a)", [](auto a) { return tk::hardswish(a); }, any_zero},
      Row{"hardshrink(a)", [](auto a) { return tk::hardshrink(a); }, any_zero},
      Row{"softshrink(a)", [](auto a) { return tk::softshrink(a); }, any_zero},
      Row{"hardshrink(a, 2)", [](auto a) { return tk::hardshrink(a, 2); }, any_zero},
      Row{"softshrink(a, 1)", [](auto a) { return tk::softshrink(a, 1); }, any_zero}),
    group<Real, float, double>(
      Row{"prelu(a, b)", [](auto a, auto b) { return tk::prelu(a.unsqueeze(0), b)[0]; }}),
    group<Real, float, double>(
      Row{"elu(a)", [](auto a) { return tk::elu(a); }},
      Row{"elu(a, 0.5)", [](auto a) { return tk::elu(a, 0.5); }},
      Row{"selu(a)", [](auto a) { return tk::selu(a); }},
      Row{"celu(a)", [](auto a) { return tk::celu(a); }},
      Row{"celu(a, 2)", [](auto a) { return tk::celu(a, 2); }},
      Row{"softsign(a)", [](auto a) { return tk::softsign(a); }},
      Row{"tanhshrink(a)", [](auto a) { return tk::tanhshrink(a); }, cancels}),
    group<Real, float, double>(
      Row{"gelu(a)", [](auto a) { return tk::gelu(a); }, cancels},
      Row{"gelu(a, approximate='tanh')", [](auto a) { return tk::gelu(a, tk::Approximate::tanh); }, cancels},
      Row{"silu(a)", [](auto a) { return tk::silu(a); }},
      Row{"mish(a)", [](auto a) { return tk::mish(a); }},
      Row{"logsigmoid(a)", [](auto a) { return tk::logsigmoid(a); }},
      Row{"softplus(a)", [](auto a) { return tk::softplus(a); }},
      Row{"softplus(a, 2, 3)", [](auto a) { return tk::softplus(a, 2, 3); }}));
}

template <class Check>
void predicates_and_bits(const Check& check) {
  check(
    group<bool, float, Int8>(
      Row{"a == b", [](auto a, auto b) { return a == b; }},
      Row{"a != b", [](auto a, auto b) { return a != b; }},
      Row{"a < b", [](auto a, auto b) { return a < b; }},
      Row{"a <= b", [](auto a, auto b) { return a <= b; }},
      Row{"a > b", [](auto a, auto b) { return a > b; }},
      Row{"a >= b", [](auto a, auto b) { return a >= b; }}),
    group<bool, float, half, Int32>(
      Row{"isnan(a)", [](auto a) { return tk::isnan(a); }},
      Row{"isinf(a)", [](auto a) { return tk::isinf(a); }},
      Row{"isfinite(a)", [](auto a) { return tk::isfinite(a); }},
      Row{"isclose(a, b)", [](auto a, auto b) { return tk::isclose(a, b); }},
      Row{"isclose(a, b, 0.5, 0.25, True)", [](auto a, auto b) { return tk::isclose(a, b, 0.5, 0.25, true); }},
      Row{"a == 0.1", [](auto a) { return a == 0.1; }},
      Row{"2 < a", [](auto a) { return 2 < a; }}),
    group<bool, float, bool>(
      Row{"logical_and(a, b)", [](auto a, auto b) { return a && b; }},
      Row{"logical_or(a, b)", [](auto a, auto b) { return a || b; }},
      Row{"logical_xor(a, b)", [](auto a, auto b) { return tk::logical_xor(a, b); }},
      Row{"logical_not(a)", [](auto a) { return !a; }}),
    group<Same, bool, Int32>(
      Row{"a & b", [](auto a, auto b) { return a & b; }},
      Row{"a | b", [](auto a, auto b) { return a | b; }},
      Row{"a ^ b", [](auto a, auto b) { return a ^ b; }},
      Row{"~a", [](auto a) { return ~a; }},
      Row{"a + b", [](auto a, auto b) { return a + b; }},
      Row{"a * b", [](auto a, auto b) { return a * b; }}),
    group<Same, Int8, Uint8, Int64>(
      Row{"a << b", [](auto a, auto b) { return a << b; }},
      Row{"a >> b", [](auto a, auto b) { return a >> b; }},
      Row{"a << 3", [](auto a) { return a << 3; }},
      Row{"1 << a", [](auto a) { return 1 << a; }},
      Row{"a >> 2", [](auto a) { return a >> 2; }}));
}

template <class Check>
void casts(const Check& check) {
  check(
    group<half, float>(
      Row{"a.half()", [](auto a) { return tk::cast<half>(a); }}),
    group<float, float>(
      Row{"a.bfloat16().float()", [](auto a) { return tk::cast<float>(tk::cast<bfloat16>(a)); }},
      Row{"a.bool().float()", [](auto a) { return tk::cast<float>(tk::cast<bool>(a)); }},
      Row{"a.double().float()", [](auto a) { return tk::cast<float>(tk::cast<double>(a)); }}),
    group<Same, float>(
      Row{"a.detach()", [](auto a) { return tk::detach(a); }}),
    group<Uint8, Int64>(
      Row{"a.byte()", [](auto a) { return tk::cast<Uint8>(a); }}));
}
// clang-format on

template <class Check>
void for_each_section(const Check& check) {
  arithmetic(check);
  elementary_functions(check);
  selections(check);
  activations(check);
  predicates_and_bits(check);
  casts(check);
}

}  // namespace pointwise
