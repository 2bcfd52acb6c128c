#pragma once

// Torch7's layers, for elements of T on back end B: `HardTanh<float, tk::Cuda> layer{-2, 2}`. Each call writes into the
// layer's own `output` or `gradInput` and returns it. That memory is reused for as long as the shape and the device
// stay the same, so clone a result to keep it.

#include <cstdint>
#include <type_traits>

#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ops/activation.hpp>
#include <tensorkit/ops/criterion.hpp>
#include <tensorkit/ops/extrema.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/tensor.hpp>
#include <tensorkit/torch7/conventions.hpp>

namespace tensorkit {
namespace detail {

/// `buffer`, given new memory unless it already suits `e`.
template <class T, class B, class E>
const Tensor<T, B>& resized_for(Tensor<T, B>& buffer, const E& e) {
  static_assert(std::is_same_v<typename E::value_type, T> && fits_backend<B, E>,
                "the input does not have the layer's element type and back end: name them, as in Min<double, Cuda>");
  const B place = place_of_results(e.backend());
  if (!buffer.defined() || buffer.shape() != e.shape() || buffer.backend() != place)
    buffer = empty<T>(e.shape(), place);
  return buffer;
}

template <class T, class B, class E>
const Tensor<T, B>& store_in(Tensor<T, B>& buffer, const E& e) {
  return resized_for(buffer, e).assign(e);
}

/// Writes `e` over `argument`, and makes `buffer` another handle to it.
template <class T, class B, class X, class E>
const Tensor<T, B>& store_over(const char* op, Tensor<T, B>& buffer, const X& argument, const E& e) {
  if constexpr (std::is_same_v<X, Tensor<T, B>>) {
    return buffer = argument.assign(e);
  } else {
    fail<ValueError>(op, "a layer that works in place needs a writable tensor, not an expression or a read-only one");
  }
}

}  // namespace detail

namespace torch7 {

/// With `inplace`, updateOutput overwrites `input` and updateGradInput overwrites `gradOutput`.
template <Element T = float, Backend B = Cpu>
struct HardTanh {
  double min_val = -1;
  double max_val = 1;
  bool inplace = false;
  Tensor<T, B> output{};
  Tensor<T, B> gradInput{};

  template <Expression X>
  const Tensor<T, B>& updateOutput(const X& input) {
    const auto clamped = tensorkit::hardtanh(input, min_val, max_val);
    return inplace ? detail::store_over("HardTanh", output, input, clamped) : detail::store_in(output, clamped);
  }

  /// Has the shape of `input`, or in place that of `gradOutput`.
  template <Expression X, Expression G>
  const Tensor<T, B>& updateGradInput(const X& input, const G& gradOutput) {
    const auto passed = [&](const Shape& shape) {
      return tensorkit::hardtanh_backward(detail::paired_with("HardTanh", input, gradOutput).reshape(shape),
                                          detail::lazy("HardTanh", input).reshape(shape), min_val, max_val);
    };
    return inplace ? detail::store_over("HardTanh", gradInput, gradOutput, passed(gradOutput.shape()))
                   : detail::store_in(gradInput, passed(input.shape()));
  }
};

/// The least elements along `dimension`. As in nn.Min, `output` drops that dimension unless it is the only one.
template <Element T = float, Backend B = Cpu>
struct Min {
  std::int64_t dimension = 0;
  Tensor<T, B> output{};
  Tensor<T, B> gradInput{};
  /// Where the last updateOutput found its values.
  Tensor<std::int64_t, B> indices{};

  template <Expression X>
  const Tensor<T, B>& updateOutput(const X& input) {
    const auto least = tensorkit::min(input, dimension, input.dim() > 1 ? detail::dropdim : keepdim);
    tensorkit::assign(
        tensorkit::tie(detail::resized_for(output, least.values), detail::resized_for(indices, least.indices)), least);
    return output;
  }

  template <Expression X, Expression G>
  const Tensor<T, B>& updateGradInput(const X& input, const G& gradOutput) {
    if (!indices.defined()) detail::fail<ValueError>("Min", "updateGradInput needs updateOutput to be called first");
    const auto grad = detail::paired_with("Min", output, gradOutput);
    return detail::store_in(gradInput, tensorkit::min_backward(grad, indices, input.shape(), dimension));
  }
};

/// The hinge loss, for targets of -1 and 1: its mean with `sizeAverage`, and otherwise its sum.
template <Floating T = float, Backend B = Cpu>
struct MarginCriterion {
  double margin = 1;
  bool sizeAverage = true;
  /// One value, which `item()` reads.
  Tensor<T, B> output{};
  Tensor<T, B> gradInput{};

  template <Expression X, Expression Y>
  const Tensor<T, B>& updateOutput(const X& input, const Y& target) {
    const auto signs = detail::paired_with("MarginCriterion", input, target);
    return detail::store_in(output, tensorkit::margin_loss(input, signs, options()).view({1}));
  }

  template <Expression X, Expression Y>
  const Tensor<T, B>& updateGradInput(const X& input, const Y& target) {
    const auto signs = detail::paired_with("MarginCriterion", input, target);
    return detail::store_in(gradInput, tensorkit::margin_loss_backward(1, input, signs, options()));
  }

 private:
  MarginOptions options() const {
    return {.margin = margin, .reduction = sizeAverage ? Reduction::mean : Reduction::sum};
  }
};

}  // namespace torch7
}  // namespace tensorkit
