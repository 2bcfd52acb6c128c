#pragma once

// The linear layer. BLAS reads and writes memory in any case, so its operands and its result are Vars at no cost. The
// result is stored in its own type, which for 16-bit values halves what a gradient has to keep.

#include <array>
#include <cstdint>
#include <optional>
#include <type_traits>

#include <tensorkit/autodiff/var.hpp>
#include <tensorkit/ops/matmul.hpp>
#include <tensorkit/ops/normalization.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/tensor/engine.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/linear.cuh>
#endif

namespace tensorkit {
namespace detail {

/// `a` times `b`, which are matrices or batches of them, rounded to T.
template <class T, class B>
FixedVar<T, B> rounded_product(const FixedVar<T, B>& a, const FixedVar<T, B>& b, MatmulOptions options) {
  if constexpr (std::is_same_v<B, Cuda>) {
    const auto wide = blas_stage(a, b, options);
    Binding slot = *data_of(wide).slots;
    new_stage_of(slot).result_size = slot.size = sizeof(T);  // cuBLAS rounds as it stores.
    new_stage_of(slot).kernels = only_kernel_set<B>(TypeSet<CopyOfStored<T>>{});
    return bind_slot<FixedVar<T, B>>(slot, wide.shape(), a.backend());
  } else {
    return fixed_var<T>(matmul(a, b, options));
  }
}

#if defined(__CUDACC__)
template <class T>
struct BiasedProduct {
  MatrixProduct product;

  void run(const Cuda& gpu, void* result, void* a, void* b, void* bias) const {
    cuda::multiply_and_add_bias(gpu, product, static_cast<const T*>(a), static_cast<const T*>(b),
                                static_cast<const T*>(bias), static_cast<T*>(result));
  }
};
#endif

/// The same plus a bias for each column.
template <class T, class B>
FixedVar<T, B> biased_product(const FixedVar<T, B>& a, const FixedVar<T, B>& b, const FixedVar<T, B>& bias,
                              MatmulOptions options) {
#if defined(__CUDACC__)
  if constexpr (std::is_same_v<B, Cuda>) {
    const Shape shape{a.size(0), b.size(1)};
    if (shape.numel() == 0 || a.size(1) == 0) return fixed_var<T>(bias.expand(shape));
    // One row reads each weight once, which a fused sum does sooner than cuBLAS can be called.
    if (shape[0] == 1 && data_of(b).slots->strides[0] == 1)
      return fixed_var<T>(sum(b.transpose(0, 1) * a, 1) + bias).view(shape);
    const auto in_order = [](const FixedVar<T, B>& x, bool is_so) { return is_so ? x : row_major_copy<T, B>(x); };
    const auto matrices = [](const FixedVar<T, B>& x) { return Matrices::of(x.shape(), data_of(x).slots->strides); };
    const auto left = in_order(a, matrices(a).has_value());
    const auto right = in_order(b, matrices(b).has_value());
    const BiasedProduct<T> job{{shape[0], shape[1], a.size(1), options.allow_tf32, matrices(left).value_or(Matrices{}),
                                matrices(right).value_or(Matrices{})}};
    const Binding result = job_stage<T>("linear", job, shape.numel(), left, right, in_row_major_order<T, B>(bias));
    return bind_slot<FixedVar<T, B>>(result, {shape.numel()}, a.backend()).view(shape);
  } else
#endif
  {
    return fixed_var<T>(matmul(a, b, options) + bias);
  }
}

/// Throws unless `weight` is a matrix with a column for each feature of `x`.
inline void require_weight_fits(const char* op, const Shape& x, const Shape& weight) {
  if (x.empty() || weight.size() != 2 || x[x.size() - 1] != weight[1]) {
    fail<ShapeError>(op, "an input of shape ", x, " does not fit a weight of shape ", weight,
                     ", which must be [outputs, inputs]");
  }
}

/// `x` as a matrix with its last dimension as the columns.
template <IsVar V>
V as_rows(const V& x) {
  return reshaped_var(x, {reduced_shape(x.shape(), 1U << (x.dim() - 1), false).numel(), x.size(-1)});
}

/// `bias` is one Var or none. Without `IsTracked` no gradient is compiled.
template <bool IsTracked, class T, class B, class... Bias>
auto linear_of_rows(const Var<T, B>& x, const Var<T, B>& weight, MatmulOptions options, const Bias&... bias) {
  auto value = [&] {
    if constexpr (sizeof...(Bias) == 0) {
      return rounded_product<T, B>(detached(x), detached(weight).transpose(0, 1), options);
    } else {
      return biased_product<T, B>(detached(x), detached(weight).transpose(0, 1), detached(bias)..., options);
    }
  }();
  if constexpr (IsTracked) {
    const auto rule = [options, x = detached(x), weight = detached(weight)](const FixedVar<T, B>& grad) {
      return std::array{rounded_product<T, B>(grad, weight, options),
                        rounded_product<T, B>(grad.transpose(0, 1), x, options),
                        fixed_var<Each<T, Bias>>(sum(grad, 0))...};
    };
    return with_gradients<T, B>(value, std::array{x, weight, bias...}, rule);
  } else {
    return value;
  }
}

}  // namespace detail

/// `x` times the transpose of `weight`, plus `bias`. The weight is [outputs, inputs], and the result is rounded to its
/// type.
template <Expression X, Expression W, OptionalExpression Bias = std::nullopt_t>
auto linear(const X& x, const W& weight, [[maybe_unused]] const Bias& bias = std::nullopt, MatmulOptions options = {}) {
  using namespace detail;
  using T = typename Plain<Common<X, W>>::type;
  using B = typename Plain<typename X::backend_type>::type;
  constexpr const char* op = "linear";
  static_assert(Floating<T>, "the input and the weight of linear must be floating: matmul takes integers");
  static_assert(sizeof(T) > 1, "linear would round its result to 8 bits: cast the input to a wider type");
  require_same_backend(op, backend_of(x, weight), place_of_results(weight.backend()));
  require_weight_fits(op, x.shape(), weight.shape());
  Shape shape = x.shape();
  shape[shape.size() - 1] = weight.size(0);
  const Var<T, B> rows = as_rows(Var<T, B>(x));
  constexpr bool is_tracked = Tracked<X> || Tracked<W> || Tracked<Bias>;
  if constexpr (Expression<Bias>) {
    require_same_backend(op, rows.backend(), place_of_results(bias.backend()));
    const Shape outputs{weight.size(0)};
    const Var<T, B> shift = parameter(op, "the bias", bias, outputs, outputs);
    return linear_of_rows<is_tracked, T, B>(rows, weight, options, shift).view(shape);
  } else {
    return linear_of_rows<is_tracked, T, B>(rows, weight, options).view(shape);
  }
}

}  // namespace tensorkit
