#pragma once

// Attention from ordinary ops, for a block of queries at a time, so that memory is linear in the sequence. As in
// FlashAttention, the gradient finds each block's probabilities again from the logsumexp of its rows. The blocks run in
// a fixed order, so results are deterministic.

#include <cstdint>
#include <limits>
#include <type_traits>

#include <tensorkit/backend/attention.hpp>
#include <tensorkit/ops/derived_reduction.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/ops/matmul.hpp>
#include <tensorkit/ops/normalization.hpp>
#include <tensorkit/tensor/engine.hpp>

namespace tensorkit::detail {

inline constexpr const char* attention_op = "scaled_dot_product_attention";

template <class T, class B>
class AttentionInBlocks {
  using V = Compute<T>;

 public:
  AttentionInBlocks(const AttentionProblem& problem, const AttentionArrays& arrays, const B& backend)
      : problem_(problem),
        arrays_(arrays),
        backend_(backend),
        query_(of_queries<T>(arrays.query, problem.query)),
        key_(of_keys(arrays.key, problem.key)),
        value_(of_keys(arrays.value, problem.value)),
        mask_(of_queries<T>(arrays.mask, problem.mask)),
        result_(of_queries<T>(arrays.result, problem.result())),
        statistics_(of_queries<V>(arrays.statistics, problem.statistics())) {}

  void forward() const {
    for_each_block([&](const Block& block) {
      const auto scores = scores_of(block);
      const auto total = logsumexp(scores, -1, keepdim);
      // A query that may see no key gives zeros, as in PyTorch.
      const auto shift = where(total == -infinity, 0, total);
      const auto mixed = matmul(typed_as<T>(op, exp(scores - shift)), block.keys(value_));
      assign(tie(block.queries(result_), block.queries(statistics_)), mixed, shift);
    });
  }

  void backward() const {
    const Tensor<T, B> cotangent = of_queries<T>(arrays_.cotangent, problem_.cotangent);
    const Tensor<T, B> query_gradient = of_queries<T>(arrays_.query_gradient, problem_.dense(problem_.query.shape()));
    const Tensor<V, B> key_total = zeros<V>(key_.shape(), backend_);
    const Tensor<V, B> value_total = zeros<V>(value_.shape(), backend_);
    for_each_block([&](const Block& block) {
      const Tensor<T, B> query = block.queries(query_);
      const Tensor<T, B> key = block.keys(key_);
      const Tensor<T, B> grad = block.queries(cotangent);
      const auto p = exp(scores_of(block) - block.queries(statistics_));
      const auto mean = sum(grad * block.queries(result_), -1, keepdim);
      const auto slope = p * (matmul(grad, block.keys(value_).transpose(-2, -1)) - mean) * problem_.scale;
      const auto [probabilities, slopes] = eval(typed_as<T>(op, p), typed_as<T>(op, slope));
      block.queries(query_gradient).assign(matmul(slopes, key));
      block.keys(key_total) += sum(matmul(slopes.transpose(-2, -1), query), 2, keepdim);
      block.keys(value_total) += sum(matmul(probabilities.transpose(-2, -1), grad), 2, keepdim);
    });
    of_keys(arrays_.key_gradient, problem_.dense(problem_.key.shape())).assign(key_total);
    of_keys(arrays_.value_gradient, problem_.dense(problem_.value.shape())).assign(value_total);
  }

 private:
  static constexpr const char* op = attention_op;
  static constexpr V infinity = std::numeric_limits<V>::infinity();
  /// A block has at most this many scores, unless that would leave it fewer than `min_queries` of one sequence.
  static constexpr std::int64_t max_scores = std::is_same_v<B, Cuda> ? 1 << 26 : 1 << 22;
  static constexpr std::int64_t min_queries = 128;

  /// Some queries of some sequences, and the keys that any of them may see.
  struct Block {
    std::int64_t first_sequence;
    std::int64_t sequence_count;
    std::int64_t first_query;
    std::int64_t query_count;
    std::int64_t key_count;

    template <class U>
    Tensor<U, B> queries(const Tensor<U, B>& x) const {
      return x.narrow(0, first_sequence, sequence_count).narrow(3, first_query, query_count);
    }

    template <class U>
    Tensor<U, B> keys(const Tensor<U, B>& x) const {
      return x.narrow(0, first_sequence, sequence_count).narrow(3, 0, key_count);
    }
  };

  /// Arrays are seen as [batch, groups, heads of a group, positions, features], so that keys broadcast over a group.
  template <class U>
  Tensor<U, B> of_queries(void* address, const ArrayLayout<4>& layout) const {
    const std::int64_t groups = problem_.key.extent[1];
    return tensor_at<U>(address, layout, backend_)
        .view({layout.extent[0], groups, layout.extent[1] / max(groups, 1), layout.extent[2], layout.extent[3]});
  }

  Tensor<T, B> of_keys(void* address, const ArrayLayout<4>& layout) const {
    return tensor_at<T>(address, layout, backend_).unsqueeze(2);
  }

  template <class Visit>
  void for_each_block(const Visit& visit) const {
    const auto [batch, heads, length, features] = problem_.query.extent;
    const std::int64_t keys = problem_.key.extent[2];
    const std::int64_t rows = max(max_scores / max(heads * keys, 1), min_queries);
    // Short causal blocks skip more of the keys.
    const std::int64_t height =
        max(min(problem_.is_causal != 0 ? max(min_queries, length / 8) : length, min(rows, length)), 1);
    const std::int64_t sequences = max(max_scores / max(heads * keys * height, 1), 1);
    for (std::int64_t b = 0; b < batch; b += sequences) {
      for (std::int64_t i = 0; i < length; i += height) {
        const std::int64_t count = min(height, length - i);
        visit(Block{b, min(sequences, batch - b), i, count, problem_.is_causal != 0 ? min(i + count, keys) : keys});
      }
    }
  }

  /// The options are scalars, so that one kernel serves for all of them.
  auto scores_of(const Block& block) const {
    const auto products = matmul(block.queries(query_), block.keys(key_).transpose(-2, -1));
    const std::int64_t step = problem_.is_causal;
    const auto ahead =
        positions({block.query_count, block.key_count}, {-step, step}, -step * block.first_query, backend_);
    const auto added =
        where(constant<bool>(problem_.has_mask != 0, backend_), block.queries(mask_).narrow(4, 0, block.key_count), 0);
    return where(ahead > 0, -infinity, typed_as<V>(op, products) * problem_.scale + added);
  }

  const AttentionProblem& problem_;
  const AttentionArrays& arrays_;
  B backend_;
  Tensor<T, B> query_;
  Tensor<T, B> key_;
  Tensor<T, B> value_;
  Tensor<T, B> mask_;
  Tensor<T, B> result_;
  Tensor<V, B> statistics_;
};

}  // namespace tensorkit::detail
