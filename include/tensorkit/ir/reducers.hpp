#pragma once

// The reducers for sums and extremes. V is a scalar, or through `On` a SIMD pack whose lanes reduce side by side.

#include <cstdint>
#include <limits>
#include <type_traits>

#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

namespace tensorkit::detail {

template <class V>
struct Sum {
  template <class P>
  using On = Sum<P>;

  __attribute__((host, device)) V identity() const { return V(0); }
  /// A value that leaves any state as it is. A kernel may fill the end of a row with it.
  __attribute__((host, device)) V neutral_value() const { return V(0); }
  __attribute__((host, device)) V accumulate(V state, V x) const { return math::add(state, x); }
  __attribute__((host, device)) V combine(V a, V b) const { return math::add(a, b); }
  __attribute__((host, device)) V finish(V state) const { return state; }
};

/// So that a row is scaled by multiplying, which takes far less than dividing.
template <class V>
struct ReciprocalOfSum : Sum<V> {
  template <class P>
  using On = ReciprocalOfSum<P>;

  __attribute__((host, device)) V finish(V state) const { return V(1) / state; }
};

/// The value that loses to every other.
template <class T, bool Greatest>
inline constexpr T worst = [] {
  using Limits = std::numeric_limits<T>;
  if constexpr (Limits::has_infinity) return Greatest ? -Limits::infinity() : Limits::infinity();
  return Greatest ? Limits::lowest() : Limits::max();
}();

/// The greatest or least value; NaN if there is one.
template <class V, bool Greatest>
struct Extreme {
  template <class P>
  using On = Extreme<P, Greatest>;

  __attribute__((host, device)) V identity() const { return V(worst<math::Scalar<V>, Greatest>); }
  __attribute__((host, device)) V neutral_value() const { return identity(); }
  __attribute__((host, device)) V accumulate(V state, V x) const { return combine(state, x); }
  __attribute__((host, device)) V combine(V a, V b) const {
    return Greatest ? math::maximum(a, b) : math::minimum(a, b);
  }
  __attribute__((host, device)) V finish(V state) const { return state; }
};

/// The first index of the greatest or least value, or of the first NaN.
template <class V, bool Greatest>
struct IndexOfExtreme {
  template <class P>
  using On = IndexOfExtreme<P, Greatest>;
  using Index = math::Rebind<std::int64_t, V>;
  static constexpr bool takes_several = true;
  using Implied = Extreme<V, Greatest>;
  static constexpr int implied_offset = sizeof(Index);

  struct State {
    Index index;
    V value;

    void for_each_field(const auto& other, const auto& visit) {
      visit(index, other.index);
      visit(value, other.value);
    }
  };

  __attribute__((host, device)) static math::Mask<V> beats(V x, V best) {
    const math::Mask<V> is_better = !(Greatest ? x <= best : x >= best);
    const math::Mask<V> can_lose = !math::isnan(best);
    return is_better && can_lose;
  }

  /// If no element beats this value then all equal it, and 0 is the right index.
  __attribute__((host, device)) State identity() const { return {Index(0), V(worst<math::Scalar<V>, Greatest>)}; }
  __attribute__((host, device)) V neutral_value() const { return identity().value; }

  /// Indices arrive in rising order.
  __attribute__((host, device)) State accumulate(const State& state, V x, Index index) const {
    const auto take = beats(x, state.value);
    return {math::select(take, index, state.index), math::select(take, x, state.value)};
  }

  __attribute__((host, device)) State combine(const State& a, const State& b) const {
    const math::Mask<V> wins = beats(b.value, a.value);
    const math::Mask<V> ties = !beats(a.value, b.value);
    const auto is_earlier = b.index < a.index;
    const auto take = wins || (ties && is_earlier);
    return {math::select(take, b.index, a.index), math::select(take, b.value, a.value)};
  }

  /// The same as accumulating each of `xs`, whose indices are `first`, `first + gap` and so on.
  template <int N>
  __attribute__((host, device)) State accumulate_several(const State& state, const V (&xs)[N], int first,
                                                         int gap) const {
    V best = xs[0];
    for (int k = 1; k < N; ++k) best = Extreme<V, Greatest>{}.combine(best, xs[k]);
    int at = N - 1;
    for (int k = N - 2; k >= 0; --k) at = xs[k] == best ? k : at;
    if (__builtin_expect(math::isnan(best), false)) {
      for (int k = N - 2; k >= 0; --k) at = math::isnan(xs[k]) ? k : at;
    }
    return accumulate(state, best, static_cast<std::uint32_t>(first + at * gap));
  }

  /// Lets a kernel count from the start of a run, in 32 bits.
  __attribute__((host, device)) State moved_by(const State& state, Index first, Index stride) const {
    return {first + state.index * stride, state.value};
  }

  __attribute__((host, device)) Index finish(const State& state) const { return state.index; }
};

}  // namespace tensorkit::detail

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
