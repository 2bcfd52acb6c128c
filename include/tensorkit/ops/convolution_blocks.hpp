#pragma once

// Convolution from ordinary ops. The windows of a block of the output are copied into the columns of a matrix, which is
// known as im2col, and that is multiplied by the weights. The blocks run in a fixed order, so results are
// deterministic.

#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/convolution.hpp>
#include <tensorkit/ops/matmul.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/tensor/engine.hpp>

namespace tensorkit::detail {

template <class T, class B>
class ConvolutionInBlocks {
  using V = Compute<T>;
  using Part = ConvolutionPart;

 public:
  ConvolutionInBlocks(const ConvolutionProblem& problem, const ConvolutionArrays& arrays, const B& backend)
      : problem_(problem),
        backend_(backend),
        depth_(problem.inputs * problem.rows.size * problem.columns.size),
        input_(array_at<T>(arrays.input, problem.shape_of(Part::input), backend)),
        weight_(array_at<T>(arrays.weight, {problem.groups, problem.outputs, depth_}, backend)),
        output_(array_at<T>(arrays.output, problem.shape_of(Part::output), backend)) {}

  void output() const {
    for_each_images([&](const Tensor<T, B>& input, const Tensor<T, B>& output) {
      const Tensor<T, B> windows = windows_of(padded(input));
      for_each_rows([&](const auto& rows_of) {
        matrices(rows_of(output)).assign(matmul(weight_, columns_of(rows_of(windows))));
      });
    });
  }

  void weight_gradient() const {
    const Tensor<V, B> total = zeros<V>(weight_.shape(), backend_);
    for_each_images([&](const Tensor<T, B>& input, const Tensor<T, B>& grad) {
      const Tensor<T, B> windows = windows_of(padded(input));
      for_each_rows([&](const auto& rows_of) {
        total += sum(matmul(matrices(rows_of(grad)), columns_of(rows_of(windows)).transpose(2, 3)), 0);
      });
    });
    weight_.assign(total);
  }

  /// The windows overlap, but the elements at one place in all of them do not.
  void input_gradient() const {
    for_each_images([&](const Tensor<T, B>& input, const Tensor<T, B>& grad) {
      const Tensor<V, B> total = zeros<V>(padded_shape(input), backend_);
      for_each_rows([&](const auto& rows_of) {
        const Tensor<V, B> windows = rows_of(windows_of(total));
        const Tensor<V, B> columns = matmul(weight_.transpose(1, 2), matrices(rows_of(grad)));
        for (std::int64_t i = 0; i < problem_.rows.size; ++i) {
          for (std::int64_t j = 0; j < problem_.columns.size; ++j)
            windows.select(2, i).select(2, j) += columns.view(windows.shape()).select(2, i).select(2, j);
        }
      });
      input.assign(without_padding(total));
    });
  }

 private:
  /// A block's matrix has at most this many elements, unless that would leave it less than a row of the output.
  static constexpr std::int64_t max_block = std::is_same_v<B, Cuda> ? 1 << 26 : 1 << 21;

  std::int64_t rows_in_block() const { return max(max_block / (problem_.groups * depth_ * problem_.columns.count), 1); }

  template <class Visit>
  void for_each_images(const Visit& visit) const {
    const std::int64_t step = max(rows_in_block() / problem_.rows.count, 1);
    for (std::int64_t n = 0; n < problem_.batch; n += step)
      visit(input_.slice(0, n, n + step), output_.slice(0, n, n + step));
  }

  /// `visit` gets a function that takes a block's rows from the output, or from its windows.
  template <class Visit>
  void for_each_rows(const Visit& visit) const {
    const std::int64_t step = divide_up(problem_.rows.count, divide_up(problem_.rows.count, rows_in_block()));
    for (std::int64_t r = 0; r < problem_.rows.count; r += step)
      visit([&](const auto& x) { return x.slice(-2, r, r + step); });
  }

  Shape padded_shape(const Tensor<T, B>& x) const {
    return {x.size(0), x.size(1), x.size(2) + 2 * problem_.rows.padding, x.size(3) + 2 * problem_.columns.padding};
  }

  template <class U>
  Tensor<U, B> without_padding(const Tensor<U, B>& x) const {
    return x.narrow(2, problem_.rows.padding, problem_.rows.extent)
        .narrow(3, problem_.columns.padding, problem_.columns.extent);
  }

  Tensor<T, B> padded(const Tensor<T, B>& x) const {
    if (padded_shape(x) == x.shape()) return x;
    Tensor<T, B> result = zeros<T>(padded_shape(x), backend_);
    without_padding(result).assign(x);
    return result;
  }

  /// [images, channels, rows of a window, its columns, rows of the output, its columns].
  template <class U>
  Tensor<U, B> windows_of(const Tensor<U, B>& x) const {
    return problem_.columns.windows_of(problem_.rows.windows_of(x, 2), 3).movedim({4, 5}, {2, 3});
  }

  /// This copies nothing if each window is a single element.
  Tensor<T, B> columns_of(const Tensor<T, B>& windows) const {
    return windows.reshape({windows.size(0), problem_.groups, depth_, -1});
  }

  Tensor<T, B> matrices(const Tensor<T, B>& output) const {
    return output.view({output.size(0), problem_.groups, problem_.outputs, -1});
  }

  const ConvolutionProblem& problem_;
  B backend_;
  /// The number of products in each element of the output.
  std::int64_t depth_;
  Tensor<T, B> input_;
  Tensor<T, B> weight_;
  Tensor<T, B> output_;
};

}  // namespace tensorkit::detail
