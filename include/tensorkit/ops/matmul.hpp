#pragma once

// The matrix product is lazy like any op, but its stage is run by BLAS, which reads and writes memory.

#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <tensorkit/autodiff/pullback.hpp>
#include <tensorkit/backend/cpu/blas.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/backend/product.hpp>
#include <tensorkit/ops/reduction.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/engine.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/blas.cuh>
#endif

namespace tensorkit {

struct MatmulOptions {
  /// Lets a GPU round `float` operands to 10 bits of fraction, which is several times faster.
  bool allow_tf32 = false;
};

namespace detail {

/// The type in which BLAS is given values of T.
template <class T, class B>
using BlasType = std::conditional_t<std::is_same_v<B, Cpu> || sizeof(T) == 1, Compute<T>, T>;

template <class S, class B>
void run_product(const void* backend, const Pass& pass) {
  const Step& step = pass.steps[0];
  MatrixProduct product;
  std::memcpy(static_cast<void*>(&product), step.params, sizeof(product));
  const PassOperand& result = pass.operands[step.target];
  multiply_matrices(*static_cast<const B*>(backend), product, static_cast<const S*>(address_in(pass.operand(step, 0))),
                    static_cast<const S*>(address_in(pass.operand(step, 1))), address_in(result), result.size);
}

template <class S, class B>
constexpr StageInfo describe_product() {
  return {.outline = {.slots = 2, .params = params_of<MatrixProduct>, .has_effects = true},
          .params = params_of<MatrixProduct>,
          .value_size = sizeof(Compute<S>),
          .result_size = sizeof(Compute<S>),
          .declared_size = sizeof(S),
          .result_type = &type_tag<S>,
          .engine = &run_product<S, B>};
}

template <class S, class B>
inline constexpr StageInfo product_info = describe_product<S, B>();

/// One operand as BLAS reads it: where it lies if it can, and otherwise as a copy.
struct BlasOperand {
  Binding slot;
  Matrices matrices;

  [[gnu::cold]] BlasOperand(const FormulaData& x, const StageInfo& copy, int size, const Shape& result)
      : slot(x.slots[0]) {
    if (slot.size != size || !Matrices::of(x.shape, slot.strides)) {
      auto node = make_stage_node("matmul", copy, x);
      node->result_size = size;
      node->stored = true;
      slot = bind_result(std::move(node), x.shape);
    }
    matrices = Matrices::of(x.shape, slot.strides).value_or(Matrices{});  // none only if it is empty
    Shape batch_strides;
    for (int d = x.shape.size() - result.size(); d < x.shape.size(); ++d) {
      if (d >= 0) slot.reach.add(slot.strides[d], x.shape[d]);
      batch_strides.push_back(d >= 0 ? slot.strides[d] : 0);
    }
    slot.strides = batch_strides;
    slot.addressed = true;
  }
};

/// Of operands of rank 2 or more.
[[gnu::cold]] inline Shape product_shape(const Shape& a, const Shape& b) {
  const auto batch_of = [](const Shape& shape) { return reduced_shape(shape, 3U << (shape.size() - 2), false); };
  Shape shape = broadcast_shapes("matmul", batch_of(a), batch_of(b));
  shape.push_back(a[a.size() - 2]);
  shape.push_back(b[b.size() - 1]);
  check_shape("matmul", shape);
  return shape;
}

template <class A, class B>
auto blas_stage(const A& a, const B& b, MatmulOptions options) {
  using T = typename A::value_type;
  using Place = typename A::backend_type;
  using S = BlasType<T, Place>;
  using CopyA = MapStage<typename FormulaOf<A>::Self>;
  using CopyB = MapStage<typename FormulaOf<B>::Self>;
  const Shape shape = product_shape(a.shape(), b.shape());
  const BlasOperand left(data_of(a), stage_info<CopyA>, sizeof(S), shape);
  const BlasOperand right(data_of(b), stage_info<CopyB>, sizeof(S), shape);
  MatrixProduct product{a.size(-2), b.size(-1), a.size(-1), options.allow_tf32, left.matrices, right.matrices};
  product.set_batch(shape, left.slot.strides, right.slot.strides);
  Param params[params_of<MatrixProduct>];
  std::memcpy(params, &product, sizeof(product));
  Binding slots[] = {left.slot, right.slot};
  for (Binding& slot : slots) {
    for (int d = 0; d < shape.size(); ++d) slot.strides[d] = 0;  // the plan sees only the reach
  }
  auto node = make_stage_node("matmul", product_info<S, Place>, {shape, slots, params});
  node->stored = true;
  using Result = ResultOf<T, Place, Union<StagesOf<A>, StagesOf<B>, TypeSet<CopyA>, TypeSet<CopyB>>, false>;
  return bind_slot<Result>(bind_result(std::move(node), shape), shape, a.backend());
}

/// `a` and `b` are single slots of T, of rank 2 or more. Gradients do not pass.
template <class A, class B>
auto product_stage(const A& a, const B& b, MatmulOptions options) {
  if constexpr (std::is_same_v<typename A::backend_type, Cpu>) {
    // With few rows or columns, GEMM would spend its time packing the other operand, after a conversion if that has
    // another type. A fused sum of products reads it once, where it lies.
    using T = typename A::value_type;
    const int rank = static_cast<int>(max(a.dim(), b.dim()));
    const auto summed = [&] {
      const auto terms = a.unsqueeze(-1) * b.unsqueeze(-3);
      return reduce_stage<T>("matmul", Sum<Compute<T>>{}, terms, {1U << (rank - 1), false});
    };
    const Binding& wide = a.size(-2) < b.size(-1) ? *data_of(b).slots : *data_of(a).slots;
    const bool is_ready = wide.source == Access::Source::memory && wide.size == sizeof(Compute<T>);
    const std::int64_t most = is_ready ? cpu::tuning::max_thin_product : cpu::tuning::max_thin_converted_product;
    const bool is_thin = min(a.size(-2), b.size(-1)) <= most && rank < max_rank;
    return either(is_thin, summed, [&] { return blas_stage(a, b, options); });
  } else {
    return blas_stage(a, b, options);
  }
}

/// `x` with the batch dimensions of `result`.
template <class X>
X with_batch_of(Shape result, const X& x) {
  result[result.size() - 2] = x.size(-2);
  result[result.size() - 1] = x.size(-1);
  return x.expand(result);
}

template <class A, class B>
auto differentiable_product(const A& a, const B& b, MatmulOptions options) {
  const auto value = product_stage(detached(a), detached(b), options);
  const auto to_a = [options, other = detached(b).transpose(-2, -1)](const auto& grad) {
    return product_stage(grad, other, options);
  };
  const auto to_b = [options, other = detached(a).transpose(-2, -1)](const auto& grad) {
    return product_stage(other, grad, options);
  };
  return with_pullbacks(value, with_batch_of(value.shape(), a), to_a, with_batch_of(value.shape(), b), to_b);
}

/// A batch that meets one matrix is one tall matrix, which spares that matrix a gradient for each member.
template <class A, class B>
auto blas_product(const A& a, const B& b, MatmulOptions options) {
  const Shape tall{reduced_shape(a.shape(), 1U << (a.dim() - 1), false).numel(), a.size(-1)};
  const bool folds = b.dim() == 2 && reshaped_strides(a.shape(), data_of(a).slots[0].strides, tall);
  return differentiable_product(folds ? a.view(tall) : a, b, options);
}

}  // namespace detail

/// PyTorch's matmul: the last two dimensions multiply and the others broadcast, and a vector stands as a row or a
/// column.
template <Expression A, Expression B>
auto matmul(const A& a, const B& b, [[maybe_unused]] MatmulOptions options = {}) {
  using namespace detail;
  using T = Common<A, B>;
  constexpr const char* op = "matmul";
  require_same_backend(op, backend_of(a, b), place_of_results(b.backend()));
  const auto left = typed_as<T>(op, a);
  const auto right = typed_as<T>(op, b);
  if (a.dim() == 0 || b.dim() == 0 || a.size(-1) != b.size(b.dim() == 1 ? 0 : -2)) {
    fail<ShapeError>(op, "shapes ", a.shape(), " and ", b.shape(), " cannot be multiplied");
  }
  const auto x = a.dim() == 1 ? left.unsqueeze(0) : left;
  const auto y = b.dim() == 1 ? right.unsqueeze(1) : right;
  const Shape full = product_shape(x.shape(), y.shape());
  const Shape shape =
      reduced_shape(full, ((a.dim() == 1 ? 1U : 0U) | (b.dim() == 1 ? 2U : 0U)) << (full.size() - 2), false);
  if constexpr (Floating<T> && OneOf<typename A::backend_type, Cpu, Cuda>) {
    return blas_product(cut_if<true>(op, x), cut_if<true>(op, y), options).view(shape);
  } else {
    // With one dimension of batches, so that there is room for the one that is summed.
    const std::int64_t batches = reduced_shape(full, 3U << (full.size() - 2), false).numel();
    const auto rows = with_batch_of(full, x).reshape({batches, x.size(-2), x.size(-1), 1});
    const auto columns = with_batch_of(full, y).reshape({batches, 1, y.size(-2), y.size(-1)});
    return typed_as<T>(op, sum(rows * columns, 2).view(shape));
  }
}

}  // namespace tensorkit
