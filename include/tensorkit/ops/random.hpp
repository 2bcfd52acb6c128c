#pragma once

// Random numbers without state. Element i is Philox4x32-10 (Salmon et al., SC 2011) of the counter (i, offset) under
// the key `seed`, so it is the same on every back end, and every offset gives an independent stream.

#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/expr/any_tensor.hpp>
#include <tensorkit/expr/build.hpp>
#include <tensorkit/expr/op.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/comparison.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

/// A number, or a one-element int64 or uint64 tensor. That is read on evaluation, so a replayed CUDA graph that adds
/// to it draws fresh numbers.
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

/// Any integer, so that `{.seed = s}` takes an `int`.
struct RandomSeed {
  RandomSeed() = default;
  RandomSeed(std::integral auto seed) : number(static_cast<std::uint64_t>(seed)) {}

  std::uint64_t number = 0;
};

struct RandomOptions {
  RandomSeed seed = {};
  RandomOffset offset = {};
};

namespace detail {

template <class U>
struct RandomBits {
  U first;  // output words 0 and 1, the former in the high half
  U second;
};

/// U is uint64 or a pack of it.
template <class U>
__attribute__((host, device)) RandomBits<U> philox(U index, U offset, std::uint64_t seed) {
  using W = math::Rebind<std::uint32_t, U>;
  const auto low = [](const U& x) { return math::convert<std::uint32_t>(x); };
  const auto high = [](const U& x) { return math::convert<std::uint32_t>(x >> U(32)); };
  const auto wide = [](const W& x) { return math::convert<std::uint64_t>(x); };
  W word[] = {low(index), high(index), low(offset), high(offset)};
  std::uint32_t key[] = {static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32)};
  for (int round = 0; round < 10; ++round, key[0] += 0x9E3779B9U, key[1] += 0xBB67AE85U) {
    const U from_first = wide(word[0]) * U(0xD2511F53U);
    const U from_third = wide(word[2]) * U(0xCD9E8D57U);
    word[0] = high(from_third) ^ word[1] ^ W(key[0]);
    word[1] = low(from_third);
    word[2] = high(from_first) ^ word[3] ^ W(key[1]);
    word[3] = low(from_first);
  }
  return {wide(word[0]) << U(32) | wide(word[1]), wide(word[2]) << U(32) | wide(word[3])};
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
struct Uniform : PointwiseOp {
  std::uint64_t seed;

  template <class U>
  __attribute__((host, device)) auto operator()(U index, U offset) const {
    return unit_interval<T>(philox(index, offset, seed).first);
  }
};

/// Box and Muller's transform.
template <class T>
struct Normal : PointwiseOp {
  std::uint64_t seed;

  template <class U>
  __attribute__((host, device)) auto operator()(U index, U offset) const {
    using V = math::Rebind<Compute<T>, U>;
    const RandomBits<U> bits = philox(index, offset, seed);
    const V radius = math::sqrt(V(-2) * math::log(V(1) - unit_interval<Compute<T>>(bits.first)));
    return math::multiply(radius, math::cos(V(2 * std::numbers::pi) * unit_interval<Compute<T>>(bits.second)));
  }
};

template <class T, class Distribution, class B>
auto drawn(const char* op, const Shape& shape, const RandomOptions& options, const B& given) {
  check_shape(op, shape);
  const B backend = place_of_results(given);
  if (options.offset.tensor.shape().numel() != 1) {
    fail<ShapeError>(op, "the offset must have one element, not shape ", options.offset.tensor.shape());
  }
  const auto offset = slot_or<std::int64_t, std::int64_t, std::uint64_t>(
      op, "the offset", options.offset.tensor, static_cast<std::int64_t>(options.offset.number), backend);
  return apply<T>(op, Distribution{{}, options.seed.number},
                  computed_as<std::uint64_t>(op, positions(shape, row_major_strides(shape), 0, backend), backend),
                  computed_as<std::uint64_t>(op, offset.view({}), backend));
}

}  // namespace detail

/// Uniform in [0, 1), lazily.
template <Floating T = float, Backend B = Cpu>
auto rand(const Shape& shape, const RandomOptions& options = {}, const B& backend = {}) {
  return detail::drawn<T, detail::Uniform<T>>("rand", shape, options, backend);
}

/// Standard normal, lazily. Back ends draw the same bits, but may round their logarithm and cosine differently.
template <Floating T = float, Backend B = Cpu>
auto randn(const Shape& shape, const RandomOptions& options = {}, const B& backend = {}) {
  return detail::drawn<T, detail::Normal<T>>("randn", shape, options, backend);
}

/// Zeroes each element with probability `p` and scales the rest by 1 / (1 - p). Equal options give equal masks.
template <Expression E>
auto dropout(const E& x, double p = 0.5, const RandomOptions& options = {}, bool training = true) {
  if (!(p >= 0 && p <= 1)) detail::fail<ValueError>("dropout", "the probability must be between 0 and 1, not ", p);
  const double rate = training ? p : 0;
  const auto kept = detail::drawn<float, detail::Uniform<float>>("dropout", x.shape(), options, x.backend()) >= rate;
  return where(kept, x * (rate < 1 ? 1 / (1 - rate) : 0), 0);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
