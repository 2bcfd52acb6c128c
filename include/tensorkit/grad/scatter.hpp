#pragma once

// The adjoint of indexing: adds values into the elements that they were read from, without floating atomics. One map
// links the values of each element into a list, and a second sums each list in a way that does not depend on its order.
// The functors take addresses, in elements.

#include <cmath>
#include <cstdint>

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

    // Fixed point is exact in any order: 84 bits below the largest value, in limbs with room for 2^35 terms.
    constexpr double limb = 1 << 28;
    int exponent = 0;
    std::frexp(static_cast<double>(largest), &exponent);
    std::int64_t limbs[3] = {};
    for (std::int64_t item = first; item >= 0; item = element_at<std::int64_t>(links + item)) {
      double rest = std::ldexp(static_cast<double>(element_at<V>(values + item)), -exponent);
      for (std::int64_t& sum : limbs) {
        const double whole = std::trunc(rest * limb);
        sum += static_cast<std::int64_t>(whole);
        rest = rest * limb - whole;
      }
    }
    const double scaled =
        (static_cast<double>(limbs[0]) * limb + static_cast<double>(limbs[1])) * limb + static_cast<double>(limbs[2]);
    return static_cast<V>(std::ldexp(scaled, exponent - 84));
  }
};

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
