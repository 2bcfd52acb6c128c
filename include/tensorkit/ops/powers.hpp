#pragma once

// The total of exp(x - amax(x)) over a row, on which softmax, log_softmax and logsumexp stand.

#include <limits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/tensor/reduce.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

/// What `Total`, a kind of Sum, gives for exp(x - amax(x)), from one look at each x.
template <class V, template <class> class Total>
struct RunningPowers {
  template <class P>
  using On = RunningPowers<P, Total>;
  static constexpr bool takes_several = true;
  using Implied = Extreme<V, true>;
  static constexpr int implied_offset = 2 * sizeof(V);

  struct State {
    V total;  // of exp(x - shift)
    V shift;
    V value;  // the greatest

    void for_each_field(const auto& other, const auto& visit) {
      visit(total, other.total);
      visit(shift, other.shift);
      visit(value, other.value);
    }
  };

  /// The shift is finite, so that -inf less it is not NaN.
  __attribute__((host, device)) State identity() const { return {V(0), V(lowest), Implied{}.identity()}; }

  __attribute__((host, device)) State accumulate(const State& state, V x) const { return combine(state, {V(1), x, x}); }

  /// The shift moves only by more than 1. So each rescaling shrinks the errors of those before, even in a rising row.
  __attribute__((host, device)) State combine(const State& a, const State& b) const {
    const V rise = math::subtract(b.shift, a.shift);
    const auto moves = rise > V(1);
    const V scale = math::exp(math::select(moves, -rise, rise));
    return {math::fma(math::select(moves, a.total, b.total), scale, math::select(moves, b.total, a.total)),
            math::select(moves, b.shift, a.shift), math::maximum(b.value, a.value)};
  }

  template <int N>
  __attribute__((host, device)) State accumulate_several(const State& state, const V (&xs)[N], int /*first*/,
                                                         int /*gap*/) const {
    V greatest = xs[0];
    for (int k = 1; k < N; ++k) greatest = math::maximum(greatest, xs[k]);
    State next = combine(state, {V(0), greatest, greatest});
    for (const V x : xs) next.total += math::exp(math::subtract(x, next.shift));
    return next;
  }

  __attribute__((host, device)) V finish(const State& state) const {
    return Total<V>{}.finish(state.total * math::exp(state.shift - state.value));
  }

 private:
  static constexpr math::Scalar<V> lowest = std::numeric_limits<math::Scalar<V>>::lowest();
};

#if defined(__clang__)
#pragma clang attribute pop
#endif

/// `Total` over `powers`, which are exp(x - amax(x)). It is NaN if that maximum is infinite. Gradients do not pass.
template <template <class> class Total, class Powers, class X>
auto total_of_powers(const char* op, const Powers& powers, const X& x, Over row) {
  using T = typename X::value_type;
  return with_online_form(reduce_stage<T>(op, Total<Compute<T>>{}, powers, row),
                          reduce_stage<T>(op, RunningPowers<Compute<T>, Total>{}, x, row));
}

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
