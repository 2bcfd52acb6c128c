#pragma once

// conv1d and conv2d, as a stage for the output and one for each gradient. Each goes to cuDNN or oneDNN if that takes
// it, and otherwise to convolution_blocks.hpp.

#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>

#include <tensorkit/autodiff/var.hpp>
#include <tensorkit/backend/convolution.hpp>
#include <tensorkit/backend/cpu/convolution.hpp>
#include <tensorkit/ops/convolution_blocks.hpp>
#include <tensorkit/ops/normalization.hpp>
#include <tensorkit/ops/spatial.hpp>
#include <tensorkit/tensor/engine.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/convolution.cuh>
#endif

namespace tensorkit {

struct ConvOptions {
  detail::ByName by_name = detail::ByName();
  PerDim stride = 1;
  /// The number of zeros on each side.
  PerDim padding = 0;
  PerDim dilation = 1;
  detail::Extent groups = 1;
  /// As for `matmul`.
  bool allow_tf32 = false;
};

namespace detail {

/// Computes one part from the other two, which come in their own order.
template <class T, ConvolutionPart Wanted>
struct Convolve {
  ConvolutionProblem problem;

  template <class B>
  void run(const B& backend, void* result, void* first, void* second) const {
    using enum ConvolutionPart;
    const ConvolutionArrays arrays = Wanted == input    ? ConvolutionArrays{result, first, second}
                                     : Wanted == weight ? ConvolutionArrays{first, result, second}
                                                        : ConvolutionArrays{first, second, result};
    if (problem.batch == 0 || problem.inputs == 0 || problem.outputs == 0) {
      array_at<T>(result, problem.shape_of(Wanted), backend).assign(0);
      return;
    }
    if (convolved_by_library<T>(backend, problem, Wanted, arrays)) return;
    const ConvolutionInBlocks<T, B> blocks(problem, arrays, backend);
    if constexpr (Wanted == input) blocks.input_gradient();
    if constexpr (Wanted == weight) blocks.weight_gradient();
    if constexpr (Wanted == output) blocks.output();
  }
};

template <ConvolutionPart Wanted, class T, class B>
FixedVar<T, B> part_of_convolution(const char* op, const ConvolutionProblem& problem, const FixedVar<T, B>& first,
                                   const FixedVar<T, B>& second) {
  const Shape shape = problem.shape_of(Wanted);
  const Binding result = job_stage<T>(op, Convolve<T, Wanted>{problem}, shape.numel(), in_row_major_order<T, B>(first),
                                      in_row_major_order<T, B>(second));
  return bind_slot<FixedVar<T, B>>(result, {shape.numel()}, first.backend()).view(shape);
}

/// Checks the arguments of a convolution with `rank` spatial dimensions.
inline ConvolutionProblem convolution_problem(const char* op, int rank, const Shape& input, const Shape& weight,
                                              const ConvOptions& options) {
  require_images(op, input, rank);
  const int first = input.size() - rank;
  const std::int64_t groups = options.groups.value;
  if (groups < 1) fail<ValueError>(op, "the number of groups must be positive, not ", groups);
  if (weight.size() != rank + 2 || weight[0] % groups != 0 || input[first - 1] % groups != 0 ||
      input[first - 1] / groups != weight[1]) {
    fail<ShapeError>(op, "an input of shape ", input, " in ", groups, " groups does not fit a weight of shape ", weight,
                     ", which must be [outputs, inputs / groups, ...]");
  }
  const auto along = [&](int d) {
    if (weight[2 + d] == 0) fail<ShapeError>(op, "the weight of shape ", weight, " has empty windows");
    Sliding windows{input[first + d], weight[2 + d], options.stride.get(op, "stride", d, rank, 1),
                    options.padding.get(op, "padding", d, rank, 0), options.dilation.get(op, "dilation", d, rank, 1)};
    windows.count_windows(op);
    return windows;
  };
  const ConvolutionProblem problem{
      first == 2 ? input[0] : 1,        groups,          weight[1],         weight[0] / groups,
      rank == 2 ? along(0) : Sliding{}, along(rank - 1), options.allow_tf32};
  check_shape(op, problem.shape_of(ConvolutionPart::output));
  return problem;
}

/// Without `IsTracked` no gradient is compiled.
template <bool IsTracked, class T, class B>
auto convolution_of_vars(const char* op, const ConvolutionProblem& problem, const Var<T, B>& x, const Var<T, B>& w) {
  using enum ConvolutionPart;
  auto value = part_of_convolution<output, T, B>(op, problem, detached(x), detached(w));
  if constexpr (IsTracked) {
    const auto rule = [op, problem, x = detached(x), w = detached(w)](const FixedVar<T, B>& grad) {
      return std::array{part_of_convolution<input, T, B>(op, problem, w, grad).view(x.shape()),
                        part_of_convolution<weight, T, B>(op, problem, x, grad).view(w.shape())};
    };
    return with_gradients<T, B>(value, std::array{x, w}, rule);
  } else {
    return value;
  }
}

template <class X, class W, class Bias>
auto convolved(const char* op, int rank, const X& x, const W& weight, const Bias& bias, const ConvOptions& options) {
  using T = typename Plain<Common<X, W>>::type;
  using B = typename Plain<typename X::backend_type>::type;
  static_assert(Floating<T> && sizeof(T) > 1,
                "the input and the weight of a convolution must be floats of 16 bits or more");
  require_same_backend(op, backend_of(x, weight), place_of_results(weight.backend()));
  const ConvolutionProblem problem = convolution_problem(op, rank, x.shape(), weight.shape(), options);
  const DimSet absent = (x.dim() == rank + 1 ? 1U : 0U) | (rank == 1 ? 4U : 0U);
  const auto y = convolution_of_vars<(Tracked<X> || Tracked<W>), T, B>(op, problem, x, weight);
  const Shape channels = rank == 1 ? Shape{weight.size(0), 1} : Shape{weight.size(0), 1, 1};
  return affine(op, y.view(reduced_shape(y.shape(), absent, false)), std::nullopt, bias, {weight.size(0)}, channels);
}

}  // namespace detail

/// Slides each of the weights [outputs, inputs / groups, width] along [batch, inputs, length], where the batch may be
/// left out. As in PyTorch, the weights are not flipped.
template <Expression X, Expression W, OptionalExpression Bias>
auto conv1d(const X& x, const W& weight, const Bias& bias, const ConvOptions& options) {
  return detail::convolved("conv1d", 1, x, weight, bias, options);
}

/// GCC takes `{.padding = 1}` for a `PerDim` too. The stride's type is deduced so that the overload above then wins.
template <Expression X, Expression W, OptionalExpression Bias = std::nullopt_t,
          std::convertible_to<PerDim> Stride = PerDim>
auto conv1d(const X& x, const W& weight, const Bias& bias = std::nullopt, const Stride& stride = Stride(1),
            const PerDim& padding = 0, const PerDim& dilation = 1, detail::Extent groups = 1) {
  return conv1d(x, weight, bias,
                ConvOptions{.stride = stride, .padding = padding, .dilation = dilation, .groups = groups});
}

/// The same for [batch, inputs, height, width].
template <Expression X, Expression W, OptionalExpression Bias>
auto conv2d(const X& x, const W& weight, const Bias& bias, const ConvOptions& options) {
  return detail::convolved("conv2d", 2, x, weight, bias, options);
}

template <Expression X, Expression W, OptionalExpression Bias = std::nullopt_t,
          std::convertible_to<PerDim> Stride = PerDim>
auto conv2d(const X& x, const W& weight, const Bias& bias = std::nullopt, const Stride& stride = Stride(1),
            const PerDim& padding = 0, const PerDim& dilation = 1, detail::Extent groups = 1) {
  return conv2d(x, weight, bias,
                ConvOptions{.stride = stride, .padding = padding, .dilation = dilation, .groups = groups});
}

}  // namespace tensorkit
