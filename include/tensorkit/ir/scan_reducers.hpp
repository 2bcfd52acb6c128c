#pragma once

// The reducers that only scans use. They take scalars.

#include <cstdint>

#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

/// log(sum(exp(x))), as the greatest x and the sum of the others' powers relative to that.
template <class V>
struct LogSumExp {
  struct State {
    V greatest;
    V rest;
  };

  __attribute__((host, device)) State identity() const { return {worst<V, true>, -1}; }
  __attribute__((host, device)) State accumulate(const State& state, V x) const { return combine(state, {x, 0}); }

  __attribute__((host, device)) State combine(const State& a, const State& b) const {
    const bool is_a_less = a.greatest < b.greatest;
    const State high = is_a_less ? b : a;
    const State low = is_a_less ? a : b;
    const V gap = a.greatest == b.greatest ? 0 : low.greatest - high.greatest;  // Equal infinities have none.
    return {high.greatest, high.rest + (low.rest + 1) * math::exp(gap)};
  }

  __attribute__((host, device)) V finish(const State& state) const { return state.greatest + math::log1p(state.rest); }

  /// As in Product.
  template <int N, class Scan>
  __attribute__((host, device)) void scan_several(V (&xs)[N], const Scan& exclusive_scan) const {
    State state = identity();
    for (const V x : xs) state = accumulate(state, x);
    state = exclusive_scan(state);
    for (V& x : xs) x = finish(state = accumulate(state, x));
  }
};

template <class V>
struct WithIndex {
  std::int64_t index;
  V value;
};

/// The greatest or least value and the last index that has it. NaN beats every number.
template <class V, bool Greatest>
struct LastExtreme {
  using State = WithIndex<V>;

  __attribute__((host, device)) State identity() const { return {-1, worst<V, Greatest>}; }

  /// `x` comes after all that `state` has seen.
  __attribute__((host, device)) State accumulate(const State& state, const State& x) const {
    return IndexOfExtreme<V, Greatest>::beats(state.value, x.value) ? state : x;
  }

  __attribute__((host, device)) State combine(const State& a, const State& b) const {
    return a.index < b.index ? accumulate(a, b) : accumulate(b, a);
  }

  __attribute__((host, device)) State finish(const State& state) const { return state; }
};

template <class V>
using LastGreatest = LastExtreme<V, true>;

template <class V>
using LastLeast = LastExtreme<V, false>;

template <class Reducer>
inline constexpr bool gives_indices = false;

template <class V, bool Greatest>
inline constexpr bool gives_indices<LastExtreme<V, Greatest>> = true;

/// What a scan gives its reducer for an element at `position`.
template <class Reducer, class V>
__attribute__((host, device)) auto scanned_element(V x, [[maybe_unused]] std::int64_t position) {
  if constexpr (gives_indices<Reducer>) {
    return WithIndex<V>{position, x};
  } else {
    return x;
  }
}

template <class V, class Out>
__attribute__((host, device)) void store_scanned(V x, Out* out, std::int64_t* /*indices*/, std::int64_t at) {
  out[at] = static_cast<Out>(x);
}

template <class V, class Out>
__attribute__((host, device)) void store_scanned(WithIndex<V> x, Out* out, std::int64_t* indices, std::int64_t at) {
  out[at] = static_cast<Out>(x.value);
  indices[at] = x.index;
}

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
