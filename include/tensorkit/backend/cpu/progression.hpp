#pragma once

// Evaluates the index arithmetic of a formula for many elements of a row at once, by abstract interpretation. A value
// is an arithmetic progression, together with the number of elements for which it holds. An op shortens that to where
// its result stays a progression: `i < 100` is the constant `true` for the first 100 values of i. An op that is not
// known to keep progressions gives one of a single element, which is always right.

#include <cstdint>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reindex.hpp>

namespace tensorkit::detail::cpu {

/// The values `first + k * step` for each k below `length`, which is at least 1. Only 64-bit integers have a step.
template <class T>
struct Progression {
  T first;
  std::int64_t step = 0;
  std::int64_t length = end;
  /// A row of indices in memory, and an address that they move, have a length of 1 as a progression. But value k is
  /// known too, up to `listed`: it is `first + k * step + (list[k] - list[0]) * scale`.
  const std::int64_t* list = nullptr;
  std::int64_t scale = 0;
  std::int64_t listed = 0;
};

using Indices = Progression<std::int64_t>;

/// The number of leading values that lie on the same side of `bound` as the first, where one side is "below".
inline std::int64_t length_on_one_side(const Indices& values, std::int64_t bound) {
  const std::int64_t distance = values.first < bound ? bound - 1 - values.first : values.first - bound;
  if (values.step == 0 || (values.first < bound) != (values.step > 0)) return values.length;
  return min(values.length, (abs(values.step) == 1 ? distance : distance / abs(values.step)) + 1);
}

/// Whether sums and differences of such values cannot overflow along a row of a tile.
inline bool is_moderate(const Indices& values) {
  constexpr std::int64_t most = std::int64_t{1} << 60;
  return values.first > -most && values.first < most && values.step > -(1 << 30) && values.step < 1 << 30;
}

/// The operations with which a formula is evaluated on progressions.
struct ProgressionLanes {
  using Lanes = ProgressionLanes;

  template <class T>
  using Value = Progression<T>;

  template <class T>
  static Value<T> splat(T value) {
    return {value};
  }

  static Value<bool> active() { return {true}; }

  template <class Op, class... Ts>
  static auto apply(const Op& op, const Value<Ts>&... values) {
    using Result = Compute<decltype(op(values.first...))>;
    Value<Result> result{static_cast<Result>(op(values.first...))};
    ((result.length = min(result.length, values.length)), ...);
    if (((values.step == 0) && ...)) return result;
    constexpr bool are_wide = ((Integer<Ts> && sizeof(Ts) == 8) && ...);
    if constexpr (are_wide && Integer<Result> && sizeof(Result) == 8 && requires { Op::is_linear; }) {
      result.step = static_cast<std::int64_t>(op(static_cast<Ts>(values.step)...));
    } else if constexpr ((std::is_same_v<Ts, std::int64_t> && ...) && requires { Op::compares; }) {
      result.length = min(result.length, length_of_comparison(op, values...));
    } else {
      result.length = 1;
    }
    return result;
  }

  static Indices apply(const Advance& op, const Indices& position, const Indices& index, const Indices& stride) {
    Indices result{op(position.first, index.first, stride.first), op(position.step, index.step, stride.first),
                   min(position.length, index.length)};
    if (index.list && !position.list) {
      result.list = index.list;
      result.scale = index.scale * stride.first;
      result.listed = min(index.listed, position.length);
    } else if (position.list && !index.list) {
      result.list = position.list;
      result.scale = position.scale;
      result.listed = min(position.listed, index.length);
    }
    return result;
  }

  static Value<bool> apply(const Within& op, const Indices& index, const Indices& extent, const Value<bool>& active) {
    const bool is_inside = op(index.first, extent.first, active.first);
    if (is_inside && index.list && index.step == 0 && index.scale == 1 && index.first == index.list[0])
      return {true, 0, leading_below(index.list, min(index.listed, active.length), extent.first)};
    return {is_inside, 0, active.first ? min(active.length, length_in_one_part(index, extent.first)) : active.length};
  }

  static Indices apply(const PadIndex& op, const Indices& index) {
    if (op.variant()) return index;
    // An index far outside is never used, so it does not matter that reflection has a further turn there.
    const std::int64_t length = length_in_one_part(index, op.extent);
    return {op(index.first), length > 1 ? op(index.first + index.step) - op(index.first) : 0, length};
  }

  template <class Stored>
  static auto apply(const Fetch<Stored>& fetch, const Indices& address, const Value<bool>& active) {
    const std::int64_t length = !active.first ? end : address.step == 0 ? address.length : 1;
    return Value<Compute<Stored>>{fetch(address.first, active.first), 0, min(length, active.length)};
  }

 private:
  [[gnu::noinline]] static std::int64_t leading_below(const std::int64_t* list, std::int64_t count,
                                                      std::int64_t extent) {
    std::int64_t k = 0;
    while (k < count && static_cast<std::uint64_t>(list[k]) < static_cast<std::uint64_t>(extent)) ++k;
    return k;
  }

  /// The number of leading indices that are all before a dimension, all within it, or all after it.
  static std::int64_t length_in_one_part(const Indices& index, std::int64_t extent) {
    if (index.step == 0) return index.length;
    return is_moderate(index) ? min(length_on_one_side(index, 0), length_on_one_side(index, extent)) : 1;
  }

  /// A comparison can change its answer only where the difference reaches zero or leaves it.
  template <class Op>
  static std::int64_t length_of_comparison(const Op& op, const Indices& a, const Indices& b) {
    if (!is_moderate(a) || !is_moderate(b)) return 1;
    const Indices difference{a.first - b.first, a.step - b.step};
    std::int64_t length = end;
    for (const std::int64_t bound : {0, 1}) {
      if (op(bound - 1, std::int64_t{0}) != op(bound, std::int64_t{0})) {
        length = min(length, length_on_one_side(difference, bound));
      }
    }
    return length;
  }
};

}  // namespace tensorkit::detail::cpu
