#pragma once

// The adjoint of indexing: adds values into the elements that they were read from, without floating atomics. One map
// links the values of each element into a list, and a second sums each list in a way that does not depend on its order.
// The functors take addresses, in elements.

#include <cstdint>

#include <tensorkit/math/fixed_point.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

template <class T>
__attribute__((host, device)) T& element_at(std::int64_t address) {
  return *reinterpret_cast<T*>(address * std::int64_t{sizeof(T)});
}

/// Puts `item` at the front of the list of element `offset`, and gives the item that now follows it. Any negative
/// number ends a list.
struct Link {
  static constexpr bool one_at_a_time = true;
  static constexpr bool has_effects = true;

  __attribute__((host, device)) std::int64_t operator()(std::int64_t offset, std::int64_t item,
                                                        std::int64_t heads) const {
    if (offset < 0) return -1;
#if defined(__CUDA_ARCH__)
    return static_cast<std::int64_t>(atomicExch(&element_at<unsigned long long>(heads + offset), item));
#else
    return __atomic_exchange_n(&element_at<std::int64_t>(heads + offset), item, __ATOMIC_RELAXED);
#endif
  }
};

template <class V>
struct SumList {
  static constexpr bool one_at_a_time = true;

  __attribute__((host, device)) V operator()(std::int64_t head, std::int64_t links, std::int64_t values) const {
    const std::int64_t first = element_at<std::int64_t>(head);
    std::int64_t count = 0;
    V total = 0;
    V not_finite = 0;
    V largest = 0;
    for (std::int64_t item = first; item >= 0; item = element_at<std::int64_t>(links + item), ++count) {
      const V value = element_at<V>(values + item);
      total += value;
      not_finite += math::isfinite(value) ? 0 : value;
      largest = math::maximum(largest, math::abs(value));
    }
    if (count <= 2) return total;  // addition commutes
    if (!math::isfinite(largest)) return not_finite;

    const FixedPoint fixed(largest);
    std::int64_t limbs[FixedPoint::limbs] = {};
    for (std::int64_t item = first; item >= 0; item = element_at<std::int64_t>(links + item)) {
      const FixedPoint::Limbs parts = fixed.split(element_at<V>(values + item));
      for (int k = 0; k < FixedPoint::limbs; ++k) limbs[k] += parts.of[k];
    }
    return static_cast<V>(fixed.join(limbs));
  }
};

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
