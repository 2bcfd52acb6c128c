#pragma once

// The reducers for means, Euclidean norms and variances. Each is a state of sums, which `Rescaled` keeps in range, and
// a way to finish it. V is a scalar, or through `On` a SIMD pack.

#include <cmath>
#include <cstdint>
#include <limits>

#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/ir/rescaled.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function(is_member))
#endif

namespace tensorkit::detail {

/// The sum of values. It also notes whether they are all equal, since rounding would move their mean off that value.
template <class V>
struct SumOfValues {
  static constexpr bool ignores_zeros = true;
  static constexpr bool can_underflow = false;
  static constexpr math::Scalar<V> no_value = SafeRange<V>::infinity;
  static constexpr math::Scalar<V> differing = SafeRange<V>::nan;

  V total;
  V common;  // what all values equal, or one of the two marks above

  void for_each_field(const auto& other, const auto& visit) {
    visit(total, other.total);
    visit(common, other.common);
  }

  __attribute__((host, device)) static SumOfValues empty() { return {V(0), V(no_value)}; }
  __attribute__((host, device)) SumOfValues plus(V x) const { return merged({x, x}); }
  __attribute__((host, device)) SumOfValues times(V factor) const { return {total * factor, common * factor}; }

  template <int N>
  __attribute__((host, device)) SumOfValues plus_several(const V (&xs)[N]) const {
    SumOfValues next{total, differing};
    for (const V x : xs) next.total = math::add(next.total, x);
    if (__builtin_expect(xs[0] == xs[N / 2] && xs[0] == xs[N - 1], false)) {
      asm volatile("");  // Without this, nvcc does the work below in any case and selects afterwards.
      bool are_equal = true;
      for (const V x : xs) are_equal &= x == xs[0];
      if (are_equal) next.common = plus(xs[0]).common;
    }
    return next;
  }

  __attribute__((host, device)) SumOfValues merged(const SumOfValues& other) const {
    const V kept = math::select(other.common == common || other.common == V(no_value), common, V(differing));
    return {math::add(total, other.total), math::select(common == V(no_value), other.common, kept)};
  }

  __attribute__((host, device)) math::Mask<V> is_in_range() const {
    return math::abs(total) <= V(SafeRange<V>::greatest_sum);
  }

  struct Folding : Sum<V> {
    V factor;

    V accumulate(const V& state, const V& x) const { return math::fma(x, factor, state); }
  };

  /// The values are compared with the first only if their mean is within rounding of it.
  template <class Fold>
  static SumOfValues of_cached(const V& first, std::int64_t count, const V& factor, const Fold& fold) {
    constexpr auto rounding = 256 * std::numeric_limits<math::Scalar<V>>::epsilon();
    const V sum = fold(Folding{{}, factor});
    if (math::rarely(math::abs(sum - first * V(count)) <= math::abs(sum) * rounding)) {
      return {sum, math::select(fold(GreatestDistance<V>{factor, -first}) == V(0), first, V(differing))};
    }
    return {sum, V(differing)};
  }
};

template <class V>
struct SumOfSquares {
  static constexpr bool ignores_zeros = true;
  static constexpr bool can_underflow = true;

  V squares;

  void for_each_field(const auto& other, const auto& visit) { visit(squares, other.squares); }

  __attribute__((host, device)) static SumOfSquares empty() { return {V(0)}; }
  __attribute__((host, device)) SumOfSquares plus(V x) const { return {math::fma(x, x, squares)}; }
  __attribute__((host, device)) SumOfSquares times(V factor) const { return {squares * factor * factor}; }
  __attribute__((host, device)) SumOfSquares merged(const SumOfSquares& other) const {
    return {math::add(squares, other.squares)};
  }

  template <int N>
  __attribute__((host, device)) SumOfSquares plus_several(const V (&xs)[N]) const {
    SumOfSquares next = *this;
    for (const V x : xs) next = next.plus(x);
    return next;
  }

  __attribute__((host, device)) math::Mask<V> is_zero() const { return squares == V(0); }
  __attribute__((host, device)) math::Mask<V> is_in_range() const {
    return squares >= V(SafeRange<V>::least_squares) && squares <= V(SafeRange<V>::greatest_sum);
  }

  struct Folding : Sum<V> {
    V factor;

    V accumulate(const V& state, const V& x) const { return SumOfSquares{state}.plus(x * factor).squares; }
  };

  template <class Fold>
  static SumOfSquares of_cached(const V& /*first*/, std::int64_t /*count*/, const V& factor, const Fold& fold) {
    return {fold(Folding{{}, factor})};
  }
};

/// Welford's running variance, taken about one of the values so that a large mean costs no digits.
template <class V>
struct CentralMoments {
  static constexpr bool ignores_zeros = false;
  static constexpr bool can_underflow = true;

  V count;
  V origin;
  V mean;     // from the origin
  V squares;  // of the distances from the mean

  void for_each_field(const auto& other, const auto& visit) {
    visit(count, other.count);
    visit(origin, other.origin);
    visit(mean, other.mean);
    visit(squares, other.squares);
  }

  __attribute__((host, device)) static CentralMoments empty() { return {V(0), V(0), V(0), V(0)}; }

  __attribute__((host, device)) CentralMoments times(V factor) const {
    return {count, origin * factor, mean * factor, squares * factor * factor};
  }

  __attribute__((host, device)) CentralMoments plus(V x) const {
    CentralMoments next{count + V(1), math::select(count == V(0), x, origin), mean, squares};
    const V shifted = math::subtract(x, next.origin);
    const V distance = shifted - mean;
    next.mean = math::fma(distance, math::rough_reciprocal(next.count), mean);
    next.squares = math::fma(distance, shifted - next.mean, squares);
    return next;
  }

  /// Sums the distances of `xs`, and their squares, from the mean so far, which becomes the origin. So little cancels.
  template <int N>
  __attribute__((host, device)) CentralMoments plus_several(const V (&xs)[N]) const {
    const V centre = count == 0 ? xs[0] : math::add(origin, mean);
    const V residue = math::subtract(origin, centre) + mean;
    V sum = count * residue;
    V added = sum * residue;
    for (const V x : xs) {
      const V distance = math::subtract(x, centre);
      sum += distance;
      added = math::fma(distance, distance, added);
    }
    const V offset = sum * math::rough_reciprocal(count + N);
    return {count + N, centre, offset, squares + math::fma(-sum, offset, added)};
  }

  __attribute__((host, device)) CentralMoments merged(const CentralMoments& other) const {
    const V both = count + other.count;
    const V centre = math::select(count == V(0), other.origin, origin);
    const V distance = math::only_where(other.count != V(0), (other.origin - centre) + (other.mean - mean));
    const V shift = distance * math::rough_quotient(other.count, math::maximum(both, V(1)));
    return {both, centre, mean + shift, math::fma(shift * count, distance, squares + other.squares)};
  }

  __attribute__((host, device)) math::Mask<V> is_zero() const { return origin == V(0) && squares == V(0); }
  __attribute__((host, device)) math::Mask<V> is_in_range() const {
    return SumOfSquares<V>{squares}.plus(origin).is_in_range();
  }

  struct Distances : Sum<V> {
    V factor;
    V minus_centre;

    V accumulate(const V& state, const V& x) const { return state + math::fma(x, factor, minus_centre); }
  };

  struct DistancesAndSquares {
    V factor;
    V minus_centre;

    struct State {
      V sum;
      V squares;

      void for_each_field(const auto& other, const auto& visit) {
        visit(sum, other.sum);
        visit(squares, other.squares);
      }
    };

    State identity() const { return {V(0), V(0)}; }
    State combine(const State& a, const State& b) const { return {a.sum + b.sum, a.squares + b.squares}; }

    State accumulate(const State& state, const V& x) const {
      const V distance = math::fma(x, factor, minus_centre);
      return {state.sum + distance, math::fma(distance, distance, state.squares)};
    }
  };

  /// Distances are taken from the first value and then from the mean, which needs no division for each.
  template <class Fold>
  static CentralMoments of_cached(const V& first, std::int64_t length, const V& factor, const Fold& fold) {
    const auto inverse = 1 / static_cast<math::Scalar<V>>(length);
    const V centre = first + fold(Distances{{}, factor, -first}) * inverse;
    const auto sums = fold(DistancesAndSquares{factor, -centre});
    const V offset = sums.sum * inverse;
    return {V(length), centre, offset, sums.squares - sums.sum * offset};
  }
};

/// A mean, or whatever else divides a sum by a number that the host knows.
template <class V>
struct SumOver : Rescaled<SumOfValues, V> {
  template <class P>
  using On = SumOver<P>;
  using S = math::Scalar<V>;

  S divisor;
  S count_over_divisor;

  static SumOver of(std::int64_t count, double by) {
    return {{}, static_cast<S>(by), static_cast<S>(static_cast<double>(count) / by)};
  }

  __attribute__((host, device)) V finish(const typename Rescaled<SumOfValues, V>::State& state) const {
    const V total = state.sums.total;
    const V common = state.sums.common;
    // Adding 0 gives a sum of zeros its usual sign.
    const V if_equal = math::add(common * count_over_divisor, V(0));
    return math::select(math::isfinite(total + common), if_equal, total / divisor) * state.unit;
  }
};

/// A mean that need not be exact for equal values, as that of losses. Beside the plain sum it keeps one of the values
/// scaled down, which stands in if the first overflows. That takes no branch, so it costs far less than a unit.
template <class V>
struct PlainMean {
  template <class P>
  using On = PlainMean<P>;
  static constexpr math::Scalar<V> headroom = 0x1p48;

  math::Scalar<V> divisor;

  struct State {
    V total;
    V shrunk;

    void for_each_field(const auto& other, const auto& visit) {
      visit(total, other.total);
      visit(shrunk, other.shrunk);
    }
  };

  __attribute__((host, device)) State identity() const { return {V(0), V(0)}; }
  __attribute__((host, device)) V neutral_value() const { return V(0); }
  __attribute__((host, device)) State accumulate(const State& state, V x) const {
    return {math::add(state.total, x), math::fma(x, V(1 / headroom), state.shrunk)};
  }
  __attribute__((host, device)) State combine(const State& a, const State& b) const {
    return {math::add(a.total, b.total), math::add(a.shrunk, b.shrunk)};
  }
  __attribute__((host, device)) V finish(const State& state) const {
    const math::Mask<V> stands = math::isfinite(state.total);
    return math::select(stands, state.total, state.shrunk) / divisor * math::select(stands, V(1), V(headroom));
  }
};

/// The Euclidean norm, times a factor.
template <class V>
struct RootOfSquares : Rescaled<SumOfSquares, V> {
  template <class P>
  using On = RootOfSquares<P>;

  math::Scalar<V> factor;

  __attribute__((host, device)) V finish(const typename Rescaled<SumOfSquares, V>::State& state) const {
    return math::sqrt(state.sums.squares) * (state.unit * factor);
  }
};

template <class V>
struct Variance : Rescaled<CentralMoments, V> {
  template <class P>
  using On = Variance<P>;
  static constexpr int readings = 2;

  math::Scalar<V> degrees_of_freedom;
  math::Scalar<V> takes_root;  // 0 or 1; not a bool, so that equal reducers have equal bytes

  __attribute__((host, device)) V finish(const typename Rescaled<CentralMoments, V>::State& state) const {
    const V freedom = math::only_where(state.sums.count != V(0), V(degrees_of_freedom));
    const V variance = math::maximum(state.sums.squares, V(0)) / freedom;
    return (takes_root != 0 ? math::sqrt(variance) : variance * state.unit) * state.unit;
  }
};

/// The mean from the state of a variance, so that `var_mean` goes over its values once. An infinity makes that state
/// NaN, so the values that are not finite are also summed.
template <class V>
struct MeanOfMoments {
  template <class P>
  using On = MeanOfMoments<P>;
  using Moments = Rescaled<CentralMoments, V>;
  static constexpr bool takes_several = true;
  static constexpr bool folds_cached = true;
  static constexpr int readings = 2;

  struct State {
    typename Moments::State moments;
    V not_finite;

    void for_each_field(const auto& other, const auto& visit) {
      moments.for_each_field(other.moments, visit);
      visit(not_finite, other.not_finite);
    }
  };

  struct SumOfNotFinite : Sum<V> {
    __attribute__((host, device)) V accumulate(const V& state, const V& x) const {
      return state + math::only_where(!math::isfinite(x), x);
    }
  };

  __attribute__((host, device)) State identity() const { return {Moments{}.identity(), V(0)}; }

  __attribute__((host, device)) State accumulate(const State& state, V x) const {
    return {Moments{}.accumulate(state.moments, x), SumOfNotFinite{}.accumulate(state.not_finite, x)};
  }

  template <int N>
  __attribute__((host, device)) State accumulate_several(const State& state, const V (&xs)[N], int first,
                                                         int gap) const {
    const CentralMoments<V> sums = state.moments.sums.plus_several(xs);
    if (__builtin_expect(state.moments.unit == 1 && sums.is_in_range(), true)) {
      return {{sums, state.moments.unit}, state.not_finite};
    }
    V not_finite = state.not_finite;
    for (const V x : xs) not_finite = SumOfNotFinite{}.accumulate(not_finite, x);
    return {Moments{}.accumulate_several(state.moments, xs, first, gap), not_finite};
  }

  template <class Fold>
  static State fold_cached(const V& first, std::int64_t count, const Fold& fold) {
    const typename Moments::State moments = Moments::fold_cached(first, count, fold);
    return {moments, math::rarely(math::isnan(moments.sums.squares)) ? fold(SumOfNotFinite{}) : V(0)};
  }

  __attribute__((host, device)) static State combine(const State& a, const State& b) {
    return {Moments::combine(a.moments, b.moments), a.not_finite + b.not_finite};
  }

  __attribute__((host, device)) V finish(const State& state) const {
    const auto& sums = state.moments.sums;
    const V mean =
        math::select(sums.count == V(0), V(SafeRange<V>::nan), (sums.origin + sums.mean) * state.moments.unit);
    return math::select(state.not_finite == V(0), mean, state.not_finite);
  }
};

template <class V>
struct VarianceBesideMean : MeanOfMoments<V> {
  template <class P>
  using On = VarianceBesideMean<P>;
  using Implied = MeanOfMoments<V>;
  static constexpr int implied_offset = 0;

  math::Scalar<V> degrees_of_freedom;

  __attribute__((host, device)) V finish(const typename Implied::State& state) const {
    return Variance<V>{{}, degrees_of_freedom, 0}.finish(state.moments);
  }
};

/// 1 / sqrt(mean of the squares + eps), by which a normalisation multiplies.
template <class V>
struct InverseRms : Rescaled<SumOfSquares, V> {
  template <class P>
  using On = InverseRms<P>;
  using S = math::Scalar<V>;

  S inverse_count;
  S eps;
  S unit_of_eps;

  static InverseRms of(std::int64_t count, double added) {
    return {{}, 1 / static_cast<S>(count), static_cast<S>(added), unit_below(static_cast<S>(std::sqrt(added)))};
  }

  __attribute__((host, device)) V finish(const typename Rescaled<SumOfSquares, V>::State& state) const {
    const V mean = state.sums.squares * inverse_count;
    if (__builtin_expect(math::all(state.unit == V(1)), true)) return math::rsqrt(mean + eps);
    // Both terms are measured in the larger of their units.
    const V inverse = inverse_of_unit(math::maximum(state.unit, V(unit_of_eps)));
    const V ratio = state.unit * inverse;
    return math::rsqrt(mean * ratio * ratio + inverse * eps * inverse) * inverse;
  }
};

}  // namespace tensorkit::detail

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
