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
V lgamma(const V& x) {
  return V::generate([&](int i) { return lgamma(x[i]); });
}

template <FloatingPack V>
V fmod(const V& a, const V& b) {
  return V::generate([&](int i) { return fmod(a[i], b[i]); });
}

}  // namespace tensorkit::math

#if defined(__clang__)
#pragma clang attribute pop
#endif
