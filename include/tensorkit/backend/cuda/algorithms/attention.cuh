#pragma once

// Attention through cuDNN, if its header can be found. cuDNN recognises attention and its gradient as graphs of plain
// ops in a particular form, and runs each as a few fused kernels.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include <tensorkit/backend/attention.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#if __has_include(<cudnn_graph.h>)
#include <tensorkit/backend/cuda/algorithms/cudnn_graph.cuh>
#endif

namespace tensorkit::detail::cuda {

#if __has_include(<cudnn_graph.h>)

class AttentionGraph : CudnnGraph {
 public:
  /// The numbers of the arguments.
  enum Argument : std::uint8_t {
    query,
    key,
    value,
    result,
    statistics,
    cotangent,
    query_gradient,
    key_gradient,
    value_gradient,
    means,
    scale,
    hidden,
    one,
    count
  };

  static const std::optional<CudnnPlan>& plan_of(int device, cudnnHandle_t handle, const AttentionProblem& problem,
                                                 cudnnDataType_t type, bool is_backward) {
    return cached_plan(problem, {device, type, is_backward}, [&] {
      AttentionGraph graph(problem, type);
      is_backward ? graph.add_backward() : graph.add_forward();
      return graph.plan(handle);
    });
  }

 private:
  AttentionGraph(const AttentionProblem& problem, cudnnDataType_t type)
      : problem_(problem),
        type_(type),
        pairs_(row_major_layout(problem.query.extent[2], problem.key.extent[2])),
        rows_(problem.statistics()),
        query_(array(query, type, problem.query)),
        key_(array(key, type, transposed(problem.key))),
        result_(array(result, type, problem.result())),
        statistics_(array(statistics, CUDNN_DATA_FLOAT, rows_)),
        scale_(scalar(scale)) {}

  static Layout transposed(const Layout& a) {
    return {{a.extent[0], a.extent[1], a.extent[3], a.extent[2]}, {a.stride[0], a.stride[1], a.stride[3], a.stride[2]}};
  }

  /// A matrix for each head of the query.
  Layout row_major_layout(std::int64_t rows, std::int64_t columns) const {
    const Shape shape{problem_.query.extent[0], problem_.query.extent[1], rows, columns};
    return Layout::of(shape, row_major_strides(shape));
  }

  Value scores() { return pointwise(CUDNN_POINTWISE_MUL, {product(query_, key_, intermediate(pairs_)), scale_}); }

  Value masked(const Value& x) {
    if (problem_.is_causal == 0) return x;
    const Value row = pointwise(CUDNN_POINTWISE_GEN_INDEX, {x}, intermediate(pairs_, CUDNN_DATA_INT32), 2);
    const Value column = pointwise(CUDNN_POINTWISE_GEN_INDEX, {x}, intermediate(pairs_, CUDNN_DATA_INT32), 3);
    const Value is_seen = pointwise(CUDNN_POINTWISE_CMP_GE, {row, column}, intermediate(pairs_, CUDNN_DATA_BOOLEAN));
    return pointwise(CUDNN_POINTWISE_BINARY_SELECT, {x, scalar(hidden), is_seen});
  }

  void add_forward() {
    const Value x = masked(scores());
    const Value greatest = reduction(CUDNN_REDUCE_TENSOR_MAX, x, intermediate(rows_));
    const Value powers = pointwise(CUDNN_POINTWISE_EXP, {pointwise(CUDNN_POINTWISE_SUB, {x, greatest})});
    const Value total = reduction(CUDNN_REDUCE_TENSOR_ADD, powers, intermediate(rows_));
    pointwise(CUDNN_POINTWISE_ADD, {greatest, pointwise(CUDNN_POINTWISE_LOG, {total})}, statistics_);
    product(pointwise(CUDNN_POINTWISE_DIV, {powers, total}, intermediate(pairs_, type_)),
            array(value, type_, problem_.value), result_);
  }

  /// The gradient of keys or values, which is the transpose of `weights` times `x`, summed over each group of heads.
  void add_key_gradient(const Value& weights, const Value& x, Argument argument, const Shape& shape) {
    const Value by_key = view(weights, intermediate(transposed(pairs_), type_));
    const Value gradient = array(argument, type_, problem_.dense(shape));
    if (shape[1] == problem_.query.extent[1]) {
      product(by_key, x, gradient);
    } else {
      reduction(CUDNN_REDUCE_TENSOR_ADD, product(by_key, x, intermediate(row_major_layout(shape[2], shape[3]), type_)),
                gradient);
    }
  }

  void add_backward() {
    const Value grad = array(cotangent, type_, problem_.cotangent);
    const Value terms = pointwise(CUDNN_POINTWISE_MUL, {grad, result_});
    const Value mean =
        pointwise(CUDNN_POINTWISE_MUL, {reduction(CUDNN_REDUCE_TENSOR_ADD, terms, intermediate(rows_)), scalar(one)},
                  array(means, CUDNN_DATA_FLOAT, rows_));
    const Value p = pointwise(CUDNN_POINTWISE_EXP, {masked(pointwise(CUDNN_POINTWISE_SUB, {scores(), statistics_}))});
    add_key_gradient(p, grad, value_gradient, problem_.value.shape());
    const Value pulled = product(grad, array(value, type_, transposed(problem_.value)), intermediate(pairs_));
    const Value unscaled = pointwise(CUDNN_POINTWISE_MUL, {pointwise(CUDNN_POINTWISE_SUB, {pulled, mean}), p});
    const Value slopes = pointwise(CUDNN_POINTWISE_MUL, {unscaled, scale_});
    add_key_gradient(slopes, query_, key_gradient, problem_.key.shape());
    // With an array of floats in between, cuDNN would add to this gradient atomically, and so not deterministically.
    product(slopes, view(key_, intermediate(transposed(key_.layout))),
            array(query_gradient, type_, problem_.dense(problem_.query.shape())));
  }

  const AttentionProblem& problem_;
  cudnnDataType_t type_;
  /// A value for each query and key, and one for each query.
  Layout pairs_;
  Layout rows_;
  Value query_;
  Value key_;
  Value result_;
  Value statistics_;
  Value scale_;
};

/// Whether cuDNN can read the rows of an array as vectors.
inline bool suits_cudnn(const void* address, const ArrayLayout<4>& layout) {
  bool suits =
      reinterpret_cast<std::uintptr_t>(address) % 16 == 0 && layout.stride[3] == 1 && layout.extent[3] % 8 == 0;
  for (int d = 0; d < 3; ++d) suits &= layout.extent[d] == 1 || (layout.stride[d] > 0 && layout.stride[d] % 8 == 0);
  return suits;
}

/// Returns false, having done nothing, if cuDNN does not take the problem.
template <class T>
bool attended_by_cudnn(const Cuda& gpu, AttentionProblem problem, const AttentionArrays& arrays) {
  // Each new shape takes cuDNN a good part of a second to compile, which a decoder's growing cache must not pay.
  constexpr std::int64_t min_scores = 1 << 20;
  constexpr std::int64_t min_queries = 16;
  // The deterministic gradient keeps the scores of the sequences that it is given.
  constexpr std::int64_t max_kept_scores = 1 << 30;

  const bool is_backward = arrays.cotangent != nullptr;
  const std::int64_t batch = problem.query.extent[0];
  const std::int64_t scores = problem.query.extent[1] * problem.query.extent[2] * problem.key.extent[2];
  // Before 9.10 a mask may not be infinite, and before 9.16 the gradient needs whole tiles of keys.
  const std::size_t min_version = is_backward && problem.key.extent[2] % 128 != 0 ? 91600 : 91000;
  if (problem.has_mask != 0 || batch * scores < min_scores || problem.query.extent[2] < min_queries ||
      (is_backward && (scores > max_kept_scores || !suits_cudnn(arrays.cotangent, problem.cotangent))) ||
      !suits_cudnn(arrays.query, problem.query) || !suits_cudnn(arrays.key, problem.key) ||
      !suits_cudnn(arrays.value, problem.value) || !suits_cudnn(arrays.result, problem.result()) ||
      cudnnGetVersion() < min_version) {
    return false;
  }
  std::int64_t sequences = is_backward ? min(max_kept_scores / scores, batch) : batch;
  while (batch % sequences != 0) --sequences;
  const std::int64_t rows = problem.statistics().stride[0];
  if (sequences < batch && rows % 4 != 0) return false;  // The statistics of a later part would be misaligned.
  for (ArrayLayout<4>* layout : {&problem.query, &problem.key, &problem.value, &problem.cotangent})
    layout->extent[0] = sequences;
  float scalars[] = {static_cast<float>(problem.scale), -std::numeric_limits<float>::infinity(), 1};
  problem.scale = 0;
  problem.mask = {};

  const DeviceScope scope(gpu.device);
  const CudnnHandle handle(gpu.device);
  const std::optional<CudnnPlan>& plan =
      AttentionGraph::plan_of(gpu.device, handle, problem, cudnn_type<T>, is_backward);
  if (!plan) return false;
  const LibraryWorkspace means(gpu.device, is_backward ? sequences * rows * std::int64_t{sizeof(float)} : 0);
  for (std::int64_t first = 0; first < batch; first += sequences) {
    const auto at = [&](void* address, const ArrayLayout<4>& layout) -> void* {
      return address ? static_cast<T*>(address) + first * layout.stride[0] : nullptr;
    };
    void* const addresses[AttentionGraph::count] = {at(arrays.query, problem.query),
                                                    at(arrays.key, problem.key),
                                                    at(arrays.value, problem.value),
                                                    at(arrays.result, problem.result()),
                                                    static_cast<float*>(arrays.statistics) + first * rows,
                                                    at(arrays.cotangent, problem.cotangent),
                                                    at(arrays.query_gradient, problem.dense(problem.query.shape())),
                                                    at(arrays.key_gradient, problem.dense(problem.key.shape())),
                                                    at(arrays.value_gradient, problem.dense(problem.value.shape())),
                                                    means.data(),
                                                    &scalars[0],
                                                    &scalars[1],
                                                    &scalars[2]};
    plan->run(gpu.device, handle, addresses);
  }
  return true;
}

#else

template <class T>
bool attended_by_cudnn(const Cuda& /*gpu*/, const AttentionProblem& /*problem*/, const AttentionArrays& /*arrays*/) {
  return false;
}

#endif

}  // namespace tensorkit::detail::cuda
