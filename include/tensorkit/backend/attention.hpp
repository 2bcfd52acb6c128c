#pragma once

// Attention as an engine gets it. Every array is [batch, heads, positions, features].

#include <cstdint>

#include <tensorkit/backend/array_layout.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

struct AttentionProblem {
  ArrayLayout<4> query;
  /// These two have a head for each group of the query's heads.
  ArrayLayout<4> key;
  ArrayLayout<4> value;
  /// Added to the scores, with a row for each query and a column for each key.
  ArrayLayout<4> mask;
  /// That of the result's cotangent, for the gradient.
  ArrayLayout<4> cotangent;
  double scale;
  std::int64_t has_mask;
  std::int64_t is_causal;

  /// A dense array. Its heads lie side by side if the query's do, so that joining them again is a view.
  ArrayLayout<4> dense(const Shape& shape) const {
    const bool interleaves = query.stride[1] < query.stride[2];
    const std::int64_t row = shape[3];
    return ArrayLayout<4>::of(
        shape, {shape[1] * shape[2] * row, interleaves ? row : shape[2] * row, interleaves ? shape[1] * row : row, 1});
  }

  ArrayLayout<4> result() const { return dense({query.extent[0], query.extent[1], query.extent[2], value.extent[3]}); }

  /// The logsumexp of each query's scores, from which the gradient finds the probabilities again.
  ArrayLayout<4> statistics() const {
    const Shape shape{query.extent[0], query.extent[1], query.extent[2], 1};
    return ArrayLayout<4>::of(shape, row_major_strides(shape));
  }
};

/// The addresses of those arrays. The last four are null unless gradients are wanted, which have dense layouts.
struct AttentionArrays {
  void* query;
  void* key;
  void* value;
  void* mask;
  void* result;
  void* statistics;
  void* cotangent = nullptr;
  void* query_gradient = nullptr;
  void* key_gradient = nullptr;
  void* value_gradient = nullptr;
};

}  // namespace tensorkit::detail
