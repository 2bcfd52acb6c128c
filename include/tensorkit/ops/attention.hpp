#pragma once

// scaled_dot_product_attention, as a stage for its value and one for its three gradients. Each goes to cuDNN if that
// takes it, and otherwise to attention_blocks.hpp.

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>

#include <tensorkit/autodiff/var.hpp>
#include <tensorkit/backend/attention.hpp>
#include <tensorkit/ops/attention_blocks.hpp>
#include <tensorkit/tensor/any_tensor.hpp>
#include <tensorkit/tensor/engine.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/attention.cuh>
#endif

namespace tensorkit {

struct AttentionOptions {
  /// Broadcasts against [..., queries, keys]. It is bool, with true for the keys that take part, or has the query's
  /// type and is added to the scores.
  AnyTensor attn_mask = {};
  /// Query i sees the keys up to i.
  bool is_causal = false;
  /// The default is one over the root of the query's last extent.
  std::optional<double> scale = {};
  /// Each head of the key and the value serves a group of consecutive heads of the query.
  bool enable_gqa = false;
};

namespace detail {

/// Writes the result, and after it the statistics.
template <class T>
struct Attend {
  AttentionProblem problem;

  std::int64_t statistics_at() const { return round_up(problem.result().shape().numel() + 1, engine_alignment); }
  std::int64_t size() const {
    return statistics_at() + problem.statistics().shape().numel() * (NarrowFloat<T> ? 2 : 1);
  }

  template <class B>
  void run(const B& backend, void* out, void* query, void* key, void* value, void* mask) const {
    const AttentionArrays arrays{query, key, value, mask, out, static_cast<T*>(out) + statistics_at()};
    if (!ran_elsewhere(backend, arrays)) AttentionInBlocks<T, B>(problem, arrays, backend).forward();
  }

  template <class B>
  bool ran_elsewhere([[maybe_unused]] const B& backend, [[maybe_unused]] const AttentionArrays& arrays) const {
#if defined(__CUDACC__)
    if constexpr (std::is_same_v<B, Cuda> && NarrowFloat<T>)
      return cuda::attended_by_cudnn<T>(backend, problem, arrays);
#endif
    return false;
  }
};

/// Writes the gradients of the query, the key and the value, one after another.
template <class T>
struct AttendBackward {
  Attend<T> forward;

  std::int64_t key_at() const { return round_up(forward.problem.query.shape().numel() + 1, engine_alignment); }
  std::int64_t value_at() const { return key_at() + round_up(forward.problem.key.shape().numel(), engine_alignment); }
  std::int64_t size() const { return value_at() + forward.problem.value.shape().numel(); }

  template <class B>
  void run(const B& backend, void* out, void* query, void* key, void* value, void* mask, void* result,
           void* cotangent) const {
    T* const gradients = static_cast<T*>(out);
    const AttentionArrays arrays{query,
                                 key,
                                 value,
                                 mask,
                                 result,
                                 static_cast<T*>(result) + forward.statistics_at(),
                                 cotangent,
                                 gradients,
                                 gradients + key_at(),
                                 gradients + value_at()};
    if (!forward.ran_elsewhere(backend, arrays)) AttentionInBlocks<T, B>(forward.problem, arrays, backend).backward();
  }
};

/// The operands are [batch, heads, positions, features]. Without `IsTracked` no gradient is compiled.
template <bool IsTracked, class T, class B>
auto attention_of_heads(const std::array<Var<T, B>, 3>& operands, const std::optional<FixedVar<T, B>>& given_mask,
                        const AttentionOptions& options) {
  const auto query = detached(operands[0]);
  const auto key = detached(operands[1]);
  const auto value = detached(operands[2]);
  const B backend = query.backend();
  const Shape scores{query.size(0), query.size(1), query.size(2), key.size(2)};
  // Without a mask, any element can stand in for one, since it is not used.
  const auto stand_in = [&] { return query.numel() > 0 ? query[0][0][0][0] : fixed_var<T>(constant<T>(0, backend)); };
  const FixedVar<T, B> mask = (given_mask ? *given_mask : stand_in()).expand(scores);
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(max(query.size(3), 1))));
  const Attend<T> job{{layout_of<4>(query),
                       layout_of<4>(key),
                       layout_of<4>(value),
                       layout_of<4>(mask),
                       {},
                       scale,
                       given_mask.has_value(),
                       options.is_causal}};
  const auto part = [backend](Binding all, std::int64_t at, const ArrayLayout<4>& layout) {
    all.origin = at;
    all.set_strides(layout.shape(), layout.strides());
    return bind_slot<FixedVar<T, B>>(all, layout.shape(), backend);
  };
  const Binding all = job_stage<T>(attention_op, job, job.size(), query, key, value, mask);
  if constexpr (IsTracked) {
    // The tracked stage is row-major, so it lists the dimensions in the order of memory.
    const ArrayLayout<4> layout = job.problem.result();
    const int heads = layout.stride[1] < layout.stride[2] ? 2 : 1;
    const auto rule = [=](const FixedVar<T, B>& given) {
      const FixedVar<T, B> grad = given.transpose(1, heads);
      AttendBackward<T> backward{job};
      const AttentionProblem& problem = job.problem;
      backward.forward.problem.cotangent = layout_of<4>(grad);
      const Binding gradients = job_stage<T>(attention_op, backward, backward.size(), query, key, value, mask,
                                             bind_slot<FixedVar<T, B>>(all, {job.size()}, backend), grad);
      return std::array{part(gradients, 0, problem.dense(query.shape())),
                        part(gradients, backward.key_at(), problem.dense(key.shape())),
                        part(gradients, backward.value_at(), problem.dense(value.shape()))};
    };
    return with_gradients<T, B>(part(all, 0, layout).transpose(1, heads), operands, rule).transpose(1, heads);
  } else {
    return part(all, 0, job.problem.result());
  }
}

/// The dimensions before the last two, with at least one for the heads.
inline Shape heads_of(const Shape& shape) {
  return shape.size() == 2 ? Shape{1} : reduced_shape(shape, 3U << (shape.size() - 2), false);
}

inline Shape with_last(Shape shape, std::int64_t extent) {
  shape[shape.size() - 1] = extent;
  return shape;
}

/// Checks the shapes, and returns the dimensions of the batch and the heads: for the query, and for the other two.
inline std::array<Shape, 2> attention_heads(const Shape& query, const Shape& key, const Shape& value, bool has_groups) {
  const auto last = [](const Shape& shape, int back = 1) { return shape[shape.size() - back]; };
  if (min(query.size(), min(key.size(), value.size())) < 2 || last(query) != last(key) ||
      last(key, 2) != last(value, 2)) {
    fail<ShapeError>(attention_op, "a query of shape ", query, ", a key of shape ", key, " and a value of shape ",
                     value, " do not fit [..., L, E], [..., S, E] and [..., S, Ev]");
  }
  const Shape shared = broadcast_shapes(attention_op, heads_of(key), heads_of(value));
  const std::int64_t heads = last(heads_of(query));
  const std::int64_t groups = last(shared);
  if (has_groups && groups != heads && (groups == 0 || heads % groups != 0))
    fail<ShapeError>(attention_op, "the query's ", heads, " heads do not make ", groups, " groups");
  if (!has_groups && groups != heads && groups != 1 && heads != 1)
    fail<ShapeError>(attention_op, "the query has ", heads, " heads and the key ", groups,
                     ": say enable_gqa to group them");
  const Shape all = broadcast_shapes(attention_op, heads_of(query), has_groups ? with_last(shared, 1) : shared);
  return {all, with_last(all, groups)};
}

/// `x`, broadcast to the given batch and heads, with one dimension for the batch.
template <IsVar V>
V by_heads(const V& x, const Shape& heads, std::int64_t rows, std::int64_t columns) {
  Shape shape = heads;
  shape.push_back(rows);
  shape.push_back(columns);
  const V whole = x.expand(expand_map(attention_op, x.shape(), shape).shape);
  return reshaped_var(whole, {with_last(heads, 1).numel(), heads[heads.size() - 1], rows, columns});
}

/// What the mask adds to the scores.
template <class T, class B>
Var<T, B> added_by_mask(const AnyTensor& mask, const B& backend) {
  if (Internals::bound(mask).type != type_name<bool>())
    return slot_or<T, T>(attention_op, "attn_mask", mask, T(0), backend);
  return where(slot_or<bool, bool>(attention_op, "attn_mask", mask, true, backend), 0,
               -std::numeric_limits<float>::infinity());
}

}  // namespace detail

/// softmax(query key' * scale + mask) value, for [..., L, E], [..., S, E] and [..., S, Ev]. It never holds all the
/// scores of a long sequence, and its result is rounded to its type.
template <Expression Q, Expression K, Expression V>
auto scaled_dot_product_attention(const Q& query, const K& key, const V& value, const AttentionOptions& options = {}) {
  using namespace detail;
  using T = typename Plain<Common<Q, K, V>>::type;
  using B = typename Plain<typename Q::backend_type>::type;
  static_assert(Floating<T> && sizeof(T) > 1, "the query, the key and the value must be floats of 16 bits or more");
  const B backend = backend_of(query, key, value);
  require_same_backend(attention_op, backend, place_of_results(key.backend()));
  require_same_backend(attention_op, backend, place_of_results(value.backend()));
  if (options.is_causal && options.attn_mask.defined())
    fail<ValueError>(attention_op, "attn_mask and is_causal cannot be given together");
  const auto [heads, groups] = attention_heads(query.shape(), key.shape(), value.shape(), options.enable_gqa);
  const auto arranged = [](const Var<T, B>& x, const Shape& own) { return by_heads(x, own, x.size(-2), x.size(-1)); };
  std::optional<FixedVar<T, B>> mask;
  if (options.attn_mask.defined())
    mask = detached(by_heads(added_by_mask<T>(options.attn_mask, backend), heads, query.size(-2), key.size(-2)));
  constexpr bool is_tracked = Tracked<Q> || Tracked<K> || Tracked<V>;
  const auto result = attention_of_heads<is_tracked, T, B>(
      {arranged(query, heads), arranged(key, groups), arranged(value, groups)}, mask, options);
  Shape shape = max(query.dim(), max(key.dim(), value.dim())) == 2 ? Shape{} : heads;
  shape.push_back(query.size(-2));
  shape.push_back(value.size(-1));
  return result.view(shape);
}

}  // namespace tensorkit
