#pragma once

// What the ops of sort.hpp ask of a back end. They work on contiguous memory, and the outputs are new.

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

/// A row-major array of three dimensions, which is scanned along the middle one.
struct ScanShape {
  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;
};

template <class T>
using BitsOf = std::make_unsigned_t<SignedOf<sizeof(T)>>;

/// Maps the bits of elements to unsigned keys in the order wanted. All NaNs are equal and greatest, and -0 equals 0.
/// It is data, so that all types of one size share their kernels.
template <class Bits>
struct Ordering {
  Bits sign;
  Bits infinity;  // the greatest that is not NaN, or 0 for integers
  Bits reversal;

  template <class T>
  static Ordering of(bool descending) {
    Ordering order{0, 0, descending ? all_ones : Bits{0}};
    if (std::numeric_limits<T>::is_signed) order.sign = static_cast<Bits>(all_ones ^ (all_ones >> 1U));
    if constexpr (Floating<T>) {
      using Limits = std::numeric_limits<T>;
      order.infinity = __builtin_bit_cast(Bits, Limits::has_infinity ? Limits::infinity() : Limits::max());
    }
    return order;
  }

  __attribute__((host, device)) Bits key_of(Bits bits) const {
    auto key = static_cast<Bits>(bits ^ sign);
    if (infinity != 0) {
      const auto size = static_cast<Bits>(bits & ~sign);
      const auto offset = static_cast<Bits>(bits == size ? size : -size);
      key = size > infinity ? all_ones : static_cast<Bits>(sign + offset);
    }
    return static_cast<Bits>(key ^ reversal);
  }

  /// The inverse. It reads `element` only if several values have that key.
  __attribute__((host, device)) Bits bits_of(Bits key, const Bits* element) const {
    key = static_cast<Bits>(key ^ reversal);
    if (infinity == 0 || (key > sign && key != all_ones)) return static_cast<Bits>(key ^ sign);
    if (key < sign) return static_cast<Bits>(sign | (sign - key));
    Bits bits = 0;
    memcpy(&bits, element, sizeof(Bits));
    return bits;
  }

 private:
  static constexpr Bits all_ones = std::numeric_limits<Bits>::max();
};

/// For each row, the elements that a stable sort would put at `first` and the `count - 1` places after it. Either
/// `first` is 0 or `count` is 1.
template <class Bits>
struct Ranking {
  const Bits* elements;
  std::int64_t rows;
  std::int64_t length;
  std::int64_t first;
  std::int64_t count;
  Ordering<Bits> order;
  Bits* values;
  std::int64_t* indices;
};

/// Row i of `values` goes to row `keys[i]` of `target`, unless some key is negative: then none goes anywhere. Each row
/// has `width` elements.
template <class T>
struct Scattering {
  T* target;
  std::int64_t rows;
  const std::int64_t* keys;
  const T* values;
  std::int64_t count;
  std::int64_t width = 1;
  /// Whether equal keys may have different values, of which the last must win.
  bool may_conflict = true;
};

/// Combines two values as a product, a maximum or a minimum. But for a product of floats, the result has the same bits
/// in any order.
struct Combination {
  enum class Kind : std::uint8_t { product, maximum, minimum };

  Kind kind;

  template <class V>
  V identity() const {
    return kind == Kind::product ? 1 : kind == Kind::maximum ? worst<V, true> : worst<V, false>;
  }

  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    if (kind == Kind::product) return math::multiply(a, b);
    if constexpr (Floating<V>) {
      // Of two zeros, the negative one is less. The test is not `a == b`, which compilers would join with the
      // comparisons below into branches that are often mispredicted.
      if (math::rarely(!(math::abs(a - b) > 0))) {
        if (math::isnan(a) || math::isnan(b)) return math::bit_cast<V>(static_cast<BitsOf<V>>(~BitsOf<V>{0} >> 1U));
        return math::signbit(a) == (kind == Kind::maximum) ? b : a;
      }
    }
    if (kind == Kind::maximum) return b > a ? b : a;
    return b < a ? b : a;
  }
};

/// Counts the elements that `bin_of` puts in each bin. Those that it puts in none are left out.
template <class T, class BinOf>
struct Counting {
  const T* elements;
  std::int64_t count;
  BinOf bin_of;
  std::int64_t* counts;
  std::int64_t bins;
};

template <class B>
constexpr void require_built_in_backend() {
  static_assert(OneOf<B, Cpu, Cuda>, "the ops of sort.hpp run only on the Cpu and Cuda back ends: use x.to(backend)");
}

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
