#pragma once

// Random integers and permutations. Like those of random.hpp, each element is a function of its position and a key.

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>

#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/random.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

/// Scales random bits to the range. There are at least 32 more than the range has, so that no value is measurably
/// likelier than another. For a narrow range, two neighbouring elements therefore take half of one counter's bits each.
struct UniformInteger : RandomKey {
  static constexpr int cost = 100;
  static constexpr std::uint64_t max_narrow_range = 0xffffffffU;

  template <class U>
  __attribute__((host, device)) U operator()(U index, U offset, U low, U range) const {
    const math::Mask<U> is_wide = range > U(max_narrow_range);
    const U half = math::only_where(!is_wide, U(index & U(1)));
    const RandomBits<U> bits = philox(U(index - half), offset, key());
    const RandomBits<U> product = whole_product(math::select(half == U(0), bits.first, bits.second), range);
    if (!math::any(is_wide)) return low + product.first;
    const U below = product.second + whole_product(bits.second, range).first;
    return low + product.first + math::only_where(below < product.second, U(1));
  }

  /// The same for four lanes of a GPU's thread at once. Returns false unless they are two pairs that share a counter.
  __attribute__((host, device)) bool on_four_lanes(std::uint64_t* results, const std::uint64_t* indices,
                                                   const std::uint64_t* offsets, const std::uint64_t* lows,
                                                   const std::uint64_t* ranges) const {
    bool share = ranges[0] <= max_narrow_range;
    for (int i = 0; i < 4; i += 2)
      share &= indices[i] % 2 == 0 && indices[i + 1] == (indices[i] | 1) && offsets[i + 1] == offsets[i];
    if (!share) return false;
    for (int i = 0; i < 4; i += 2) {
      const RandomBits<std::uint64_t> bits = philox(indices[i], offsets[i], key());
      results[i] = lows[0] + whole_product(bits.first, ranges[0] & max_narrow_range).first;
      results[i + 1] = lows[0] + whole_product(bits.second, ranges[0] & max_narrow_range).first;
    }
    return true;
  }

 private:
  /// The high 64 bits, and then the low.
  template <class U>
  __attribute__((host, device)) static RandomBits<U> whole_product(const U& a, const U& b) {
    const U shift(32);
    const U half(0xffffffffU);
    const U lowest = product_of_low_halves(a, b);
    const U first = product_of_low_halves(U(a >> shift), b) + (lowest >> shift);
    const U second = product_of_low_halves(a, U(b >> shift)) + (first & half);
    return {product_of_low_halves(U(a >> shift), U(b >> shift)) + (first >> shift) + (second >> shift),
            second << shift | (lowest & half)};
  }
};

/// A Feistel network shuffles a grid that is barely larger than the count, by shifting its columns and its rows in
/// turn. A position that lands beyond the count is shuffled again, which is known as cycle walking.
struct Permutation : RandomKey {
  static constexpr int cost = 250;
  static constexpr int rounds = 6;
  /// A narrower grid would need more rounds.
  static constexpr int min_side_bits = 3;
  /// The counter's top byte is not part of the position.
  static constexpr std::uint64_t positions = (1ULL << 56) - 1;

  template <class U>
  __attribute__((host, device)) U operator()(U index, U offset, U count, U column_bits, U rows) const {
    const RandomBits<U> keys = philox(index & U(~positions), offset, key());
    const U columns = U(1) << column_bits;
    U place = math::minimum(U(index & U(positions)), U(count - U(1)));  // An unused lane must find a way back too.
    for (math::Mask<U> moves(true); math::any(moves); moves = place >= count) {
      U row = place >> column_bits;
      U column = place & (columns - U(1));
      U round_key = keys.first;
      for (int round = 0; round < rounds; ++round, round_key = round_key + keys.second) {
        row = shifted(row, column, round_key, rows);
        round_key = round_key + keys.second;
        column = shifted(column, row, round_key, columns);
      }
      place = math::select(moves, U(row << column_bits | column), place);
    }
    return place;
  }

 private:
  /// `x` plus a hash of `other`, modulo `size`.
  template <class U>
  __attribute__((host, device)) static U shifted(const U& x, const U& other, const U& key, const U& size) {
    const U shift(32);
    const U once = product_of_low_halves(U(other ^ key), U(0xD2511F53U));
    const U twice = product_of_low_halves(U((once ^ key) >> shift ^ once), U(0xCD9E8D57U));
    const U sum = x + (product_of_low_halves(U(twice >> shift ^ twice), size) >> shift);
    return sum - math::only_where(sum >= size, size);
  }
};

/// Throws unless T holds every integer from `least` to `greatest`.
template <class T>
void require_whole_numbers(const char* op, std::int64_t least, std::int64_t greatest) {
  using Limits = std::numeric_limits<T>;
  const std::int64_t most =
      Limits::digits < 63 ? (std::int64_t{1} << min(Limits::digits, 62)) - (Floating<T> ? 0 : 1) : end;
  if (greatest > most || least < (Limits::is_signed ? -most - (Floating<T> ? 0 : 1) : 0))
    fail<ValueError>(op, type_name<T>(), " does not hold all integers from ", least, " to ", greatest);
}

}  // namespace detail

/// Uniform among the integers from `low` up to but not including `high`, lazily.
template <Element T = std::int64_t, Backend B = Cpu>
auto randint(std::integral auto low, std::integral auto high, const Shape& shape, const RandomOptions& options = {},
             const B& backend = {}) {
  using namespace detail;
  constexpr const char* op = "randint";
  const std::int64_t first = Extent(low).value;
  const std::int64_t stop = Extent(high).value;
  if (first >= stop) fail<ValueError>(op, "low must be below high, but they are ", first, " and ", stop);
  require_whole_numbers<T>(op, first, stop - 1);
  const std::uint64_t range = static_cast<std::uint64_t>(stop) - static_cast<std::uint64_t>(first);
  const auto bits = drawn<std::uint64_t, UniformInteger>(op, RandomOp::randint, shape, options, backend, first, range);
  return cast<T>(cast<std::int64_t>(bits));
}

template <Element T = std::int64_t, Backend B = Cpu>
auto randint(std::integral auto high, const Shape& shape, const RandomOptions& options = {}, const B& backend = {}) {
  return randint<T>(0, high, shape, options, backend);
}

/// The integers below `n` in a random order, lazily and without memory.
template <Element T = std::int64_t, Backend B = Cpu>
auto randperm(detail::Extent n, const RandomOptions& options = {}, const B& backend = {}) {
  using namespace detail;
  constexpr const char* op = "randperm";
  const std::int64_t count = max(n.value, 1);
  require_whole_numbers<T>(op, 0, count - 1);
  const std::int64_t column_bits =
      max(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count))) / 2, Permutation::min_side_bits);
  const std::int64_t rows = max(((count - 1) >> column_bits) + 1, 1 << Permutation::min_side_bits);
  return cast<T>(
      drawn<std::uint64_t, Permutation>(op, RandomOp::randperm, {n.value}, options, backend, count, column_bits, rows));
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
