#pragma once

// Functions of packs that call the scalar function on each lane.

#include "tensorkit/backend/cpu/simd/pack.hpp"
#include "tensorkit/math/scalar.hpp"
#include "tensorkit/math/traits.hpp"

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::math {

template <FloatingPack V>
V exp(const V& x) {
  return V::generate([&](int i) { return exp(x[i]); });
}

template <FloatingPack V>
V exp2(const V& x) {
  return V::generate([&](int i) { return exp2(x[i]); });
}

template <FloatingPack V>
V expm1(const V& x) {
  return V::generate([&](int i) { return expm1(x[i]); });
}

template <FloatingPack V>
V log(const V& x) {
  return V::generate([&](int i) { return log(x[i]); });
}

template <FloatingPack V>
V log2(const V& x) {
  return V::generate([&](int i) { return log2(x[i]); });
}

template <FloatingPack V>
V log10(const V& x) {
  return V::generate([&](int i) { return log10(x[i]); });
}

template <FloatingPack V>
V log1p(const V& x) {
  return V::generate([&](int i) { return log1p(x[i]); });
}

template <FloatingPack V>
V sin(const V& x) {
  return V::generate([&](int i) { return sin(x[i]); });
}

template <FloatingPack V>
V cos(const V& x) {
  return V::generate([&](int i) { return cos(x[i]); });
}

template <FloatingPack V>
V tan(const V& x) {
  return V::generate([&](int i) { return tan(x[i]); });
}

template <FloatingPack V>
V asin(const V& x) {
  return V::generate([&](int i) { return asin(x[i]); });
}

template <FloatingPack V>
V acos(const V& x) {
  return V::generate([&](int i) { return acos(x[i]); });
}

template <FloatingPack V>
V atan(const V& x) {
  return V::generate([&](int i) { return atan(x[i]); });
}

template <FloatingPack V>
V sinh(const V& x) {
  return V::generate([&](int i) { return sinh(x[i]); });
}

template <FloatingPack V>
V cosh(const V& x) {
  return V::generate([&](int i) { return cosh(x[i]); });
}

template <FloatingPack V>
V tanh(const V& x) {
  return V::generate([&](int i) { return tanh(x[i]); });
}

template <FloatingPack V>
V asinh(const V& x) {
  return V::generate([&](int i) { return asinh(x[i]); });
}

template <FloatingPack V>
V acosh(const V& x) {
  return V::generate([&](int i) { return acosh(x[i]); });
}

template <FloatingPack V>
V atanh(const V& x) {
  return V::generate([&](int i) { return atanh(x[i]); });
}

template <FloatingPack V>
V erf(const V& x) {
  return V::generate([&](int i) { return erf(x[i]); });
}

template <FloatingPack V>
V erfc(const V& x) {
  return V::generate([&](int i) { return erfc(x[i]); });
}

template <FloatingPack V>
V lgamma(const V& x) {
  return V::generate([&](int i) { return lgamma(x[i]); });
}

template <FloatingPack V>
V atan2(const V& a, const V& b) {
  return V::generate([&](int i) { return atan2(a[i], b[i]); });
}

template <FloatingPack V>
V pow(const V& a, const V& b) {
  return V::generate([&](int i) { return pow(a[i], b[i]); });
}

template <FloatingPack V>
V hypot(const V& a, const V& b) {
  return V::generate([&](int i) { return hypot(a[i], b[i]); });
}

template <FloatingPack V>
V fmod(const V& a, const V& b) {
  return V::generate([&](int i) { return fmod(a[i], b[i]); });
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
