#pragma once

// Random numbers. Element i of a draw is Philox4x32-10 (Salmon et al., SC 2011) of the counter (i, offset) under a key,
// so it is the same on every back end. The key is the caller's seed, or else the next one of a generator.

#include <atomic>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>
#include <optional>
#include <type_traits>
#include <utility>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/tensor/any_tensor.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/build_index.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

/// A number, or a one-element int64 or uint64 tensor, so that a replayed CUDA graph that adds to it draws fresh
/// numbers.
struct RandomOffset {
  RandomOffset() = default;
  RandomOffset(std::integral auto offset) : number(static_cast<std::uint64_t>(offset)) {}
  template <Integer T, class B>
  RandomOffset(const Tensor<T, B>& offset) : tensor(offset) {}
  template <Integer T, class B>
  RandomOffset(const Tensor<const T, B>& offset) : tensor(offset) {}

  std::uint64_t number = 0;
  AnyTensor tensor;
};

/// Any integer, so that `{.seed = s}` takes an `int`; or none.
struct RandomSeed {
  RandomSeed() = default;
  RandomSeed(std::integral auto seed) : number(static_cast<std::uint64_t>(seed)) {}

  std::optional<std::uint64_t> number;
};

struct RandomOptions {
  RandomSeed seed = {};
  RandomOffset offset = {};
};

namespace detail {

/// Each op has its own range of counters, so equal seeds still give independent numbers. A new op goes last.
enum class RandomOp : std::uint8_t { randn, rand, dropout, randint, randperm, bernoulli, multinomial };

/// Where the keys of draws without a seed come from.
struct Generator {
  std::atomic<std::uint64_t> seed{0};
  std::atomic<std::uint64_t> draws{0};

  /// Exported, so that shared libraries which hide their symbols do not repeat each other's numbers.
  [[gnu::visibility("default"), gnu::abi_tag("v1")]] static Generator& instance() {
    static Generator generator;
    return generator;
  }
};

/// What the functors of all distributions hold.
struct RandomKey : PointwiseOp {
  /// Two calls of one function differ only in their streams, which a fingerprint therefore leaves out.
  static constexpr int fingerprinted_params = 1;

  std::uint64_t seed = 0;
  std::uint64_t stream = 0;

  /// The odd factor keeps the streams of nearby seeds apart.
  __attribute__((host, device)) std::uint64_t key() const { return seed + stream * 0xD1B54A32D192ED03U; }
};

template <class U>
struct RandomBits {
  U first;  // output words 0 and 1, the former in the high half
  U second;
};

/// The whole product of the low halves of two uint64, or of two packs of it.
template <class U>
__attribute__((host, device)) U product_of_low_halves(const U& a, const U& b) {
  if constexpr (math::Packed<U>) {
    return U::Instructions::multiply_low_halves(a, b);
  } else {
    return U{static_cast<std::uint32_t>(a)} * static_cast<std::uint32_t>(b);
  }
}

/// U is uint64 or a pack of it. A pack keeps each word in the low half of a 64-bit lane, where one instruction
/// multiplies it, and leaves anything in the high half.
template <class U>
__attribute__((host, device)) RandomBits<U> philox(U index, U offset, std::uint64_t seed) {
  using W = std::conditional_t<math::Packed<U>, U, std::uint32_t>;
  const auto low = [](const U& x) { return static_cast<W>(x); };
  const auto high = [](const U& x) { return static_cast<W>(x >> U(32)); };
  const auto joined = [](const W& upper, const W& lower) { return U(upper) << U(32) | (U(lower) & U(0xffffffffU)); };
  W word[] = {low(index), high(index), low(offset), high(offset)};
  std::uint32_t key[] = {static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32)};
  for (int round = 0; round < 10; ++round, key[0] += 0x9E3779B9U, key[1] += 0xBB67AE85U) {
    const U from_first = product_of_low_halves(U(word[0]), U(0xD2511F53U));
    const U from_third = product_of_low_halves(U(word[2]), U(0xCD9E8D57U));
    word[0] = high(from_third) ^ word[1] ^ W(key[0]);
    word[1] = low(from_third);
    word[2] = high(from_first) ^ word[3] ^ W(key[1]);
    word[3] = low(from_first);
  }
  return {joined(word[0], word[1]), joined(word[2], word[3])};
}

/// In [0, 1), from as many of the top bits as T holds exactly.
template <class T, class U>
__attribute__((host, device)) auto unit_interval(U bits) {
  constexpr int digits = std::numeric_limits<T>::digits;
  using Whole = std::conditional_t<(digits < 32), std::int32_t, std::int64_t>;
  using V = math::Rebind<Compute<T>, U>;
  return math::multiply(math::convert<Compute<T>>(math::convert<Whole>(bits >> U(64 - digits))),
                        V(1.0 / static_cast<double>(1ULL << digits)));
}

template <class T>
struct Uniform : RandomKey {
  static constexpr int cost = 70;

  template <class U>
  __attribute__((host, device)) auto operator()(U index, U offset) const {
    return unit_interval<T>(philox(index, offset, key()).first);
  }
};

/// A uniform `float` from each of Philox's four words, so that four neighbouring elements share one counter.
struct UniformOfWord : RandomKey {
  static constexpr int cost = Uniform<float>::cost;

  /// The same in two steps, for a CPU that draws the words of a row into a buffer: all four for an index that is a
  /// multiple of 4, and then the value of one word.
  template <class U>
  RandomBits<U> four_words(U index, U offset) const {
    return philox(index, offset, key());
  }

  struct OfWord : PointwiseOp {
    template <class W>
    __attribute__((host, device)) auto operator()(W word) const {
      constexpr int digits = std::numeric_limits<float>::digits;
      const auto whole = math::convert<float>(math::convert<std::int32_t>(word >> W(32 - digits)));
      return math::multiply(whole, decltype(whole)(1.0F / (1 << digits)));
    }
  };

  template <class U>
  __attribute__((host, device)) auto operator()(U index, U offset) const {
    const RandomBits<U> bits = philox(index & U(~std::uint64_t{3}), offset, key());
    const U pair = math::select((index & U(2)) == U(0), bits.first, bits.second);
    return unit_interval<float>(math::select((index & U(1)) == U(0), pair, pair << U(32)));
  }

  /// The same for four lanes of a GPU's thread at once. Returns false unless they share a counter, in order.
  __attribute__((host, device)) bool on_four_lanes(float* results, const std::uint64_t* indices,
                                                   const std::uint64_t* offsets) const {
    bool share = indices[0] % 4 == 0;
    for (unsigned i = 1; i < 4; ++i) share &= indices[i] == (indices[0] | i) && offsets[i] == offsets[0];
    if (!share) return false;
    const RandomBits<std::uint64_t> bits = philox(indices[0], offsets[0], key());
    for (int i = 0; i < 4; ++i) results[i] = unit_interval<float>((i < 2 ? bits.first : bits.second) << (i % 2 * 32));
    return true;
  }
};

/// Box and Muller's transform.
template <class T>
struct Normal : RandomKey {
  static constexpr int cost = 130;

  template <class U>
  __attribute__((host, device)) auto operator()(U index, U offset) const {
    using V = math::Rebind<Compute<T>, U>;
    const RandomBits<U> bits = philox(index, offset, key());
    const V radius = math::sqrt(V(-2) * math::log(V(1) - unit_interval<Compute<T>>(bits.first)));
    return math::multiply(radius, math::cos(V(2 * std::numbers::pi) * unit_interval<Compute<T>>(bits.second)));
  }
};

/// The distribution gets the counter, the offset and then the `parameters`, all as uint64.
template <class T, class Distribution, class B, class... Parameters>
auto drawn(const char* op, RandomOp kind, const Shape& shape, const RandomOptions& options, const B& given,
           Parameters... parameters) {
  check_shape(op, shape);
  const B backend = place_of_results(given);
  if (options.offset.tensor.shape().numel() != 1) {
    fail<ShapeError>(op, "the offset must have one element, not shape ", options.offset.tensor.shape());
  }
  const auto offset = slot_or<std::int64_t, std::int64_t, std::uint64_t>(
      op, "the offset", options.offset.tensor, static_cast<std::int64_t>(options.offset.number), backend);
  Distribution distribution;
  // The counter's top byte tells the ops apart, and draws with a seed from those without.
  std::int64_t range = 2 * static_cast<std::int64_t>(kind);
  if (options.seed.number) {
    distribution.seed = *options.seed.number;
  } else {
    distribution.seed = Generator::instance().seed;
    distribution.stream = Generator::instance().draws++;
    range += 1;
    if (!options.offset.tensor.defined()) new_stage_of(*data_of(offset).slots).is_fresh_draw = true;
  }
  const auto counters = positions(shape, row_major_strides(shape), range << 56, backend);
  return apply<T>(op, distribution, computed_as<std::uint64_t>(op, counters, backend),
                  computed_as<std::uint64_t>(op, offset.view({}), backend),
                  constant<std::uint64_t>(parameters, backend)...);
}

}  // namespace detail

/// Restarts the generator that random ops without a seed draw from, on all back ends. It starts as if seeded with 0.
inline void manual_seed(std::integral auto seed) {
  detail::Generator::instance().seed = static_cast<std::uint64_t>(seed);
  detail::Generator::instance().draws = 0;
}

/// Uniform in [0, 1), lazily.
template <Floating T = float, Backend B = Cpu>
auto rand(const Shape& shape, const RandomOptions& options = {}, const B& backend = {}) {
  return detail::drawn<T, detail::Uniform<T>>("rand", detail::RandomOp::rand, shape, options, backend);
}

/// Standard normal, lazily. Back ends draw the same bits, but may round their logarithm and cosine differently.
template <Floating T = float, Backend B = Cpu>
auto randn(const Shape& shape, const RandomOptions& options = {}, const B& backend = {}) {
  return detail::drawn<T, detail::Normal<T>>("randn", detail::RandomOp::randn, shape, options, backend);
}

/// Zeroes each element with probability `p` and scales the rest by 1 / (1 - p).
template <Expression E>
auto dropout(const E& x, double p = 0.5, const RandomOptions& options = {}, bool training = true) {
  if (!(p >= 0 && p <= 1)) detail::fail<ValueError>("dropout", "the probability must be between 0 and 1, not ", p);
  const double rate = training ? p : 0;
  // A mask that is certain takes nothing from the generator, and so may be captured in a graph.
  const bool is_certain = rate == 0 || rate == 1;
  const auto draws =
      detail::drawn<float, detail::UniformOfWord>("dropout", detail::RandomOp::dropout, x.shape(),
                                                  is_certain ? RandomOptions{0, options.offset} : options, x.backend());
  return where(draws >= rate, x * (rate < 1 ? 1 / (1 - rate) : 0), 0);
}

/// 1 with the probability that each element gives, and otherwise 0.
template <Expression E>
auto bernoulli(const E& probabilities, const RandomOptions& options = {}) {
  using namespace detail;
  using T = typename E::value_type;
  using V = Compute<T>;
  constexpr const char* op = "bernoulli";
  static_assert(Floating<T>, "the probabilities of bernoulli must be floating");
  using Distribution = std::conditional_t<std::is_same_v<V, float>, UniformOfWord, Uniform<V>>;
  const auto p = checked_values<V, Requirement::probability>(op, as_stored(op, detached(probabilities)));
  return typed_as<T>(op, drawn<V, Distribution>(op, RandomOp::bernoulli, p.shape(), options, p.backend()) < p);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
