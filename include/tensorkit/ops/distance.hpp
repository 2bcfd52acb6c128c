#pragma once

// cdist. It is the norm of a broadcast difference, but many Euclidean distances go to an engine, which reuses each
// point from registers.

#include <cstdint>

#include <tensorkit/backend/cpu/distances.hpp>
#include <tensorkit/ops/norm.hpp>
#include <tensorkit/tensor/engine.hpp>
#if defined(__CUDACC__)
#include <tensorkit/backend/cuda/algorithms/distances.cuh>
#endif

namespace tensorkit {
namespace detail {

template <class V>
struct FindDistances {
  /// Fewer differences than this take less time than transposing the points.
  static constexpr std::int64_t min_differences = 1 << 18;

  DistanceShape shape;

  template <class B>
  void run(const B& backend, void* result, void* a, void* b) const {
    find_distances(backend,
                   Distances<V>{shape, static_cast<const V*>(a), static_cast<const V*>(b), static_cast<V*>(result)});
  }
};

}  // namespace detail

/// The norm of the difference of each row of `a` and each row of `b`, for [..., P, M] and [..., R, M].
template <Expression A, Expression B>
auto cdist(const A& a, const B& b, double p = 2) {
  using namespace detail;
  using T = AtLeastFloating<Common<A, B>>;
  using Job = FindDistances<Compute<T>>;
  constexpr const char* op = "cdist";
  if (a.dim() < 2 || b.dim() < 2 || a.size(-1) != b.size(-1))
    fail<ShapeError>(op, "shapes ", a.shape(), " and ", b.shape(), " do not fit [..., P, M] and [..., R, M]");
  if (!(p >= 0)) fail<ValueError>(op, "the order p must be at least 0, not ", p);
  const auto gaps = keeping_digits<T>(op, Subtract{}, a.unsqueeze(-2), b.unsqueeze(-3));
  const int rank = gaps.dim() - 1;
  const auto as_norms = [&] { return as_any_slot(norm_over(op, gaps, a.size(-1) == 0 ? 1 : p, {1U << rank, false})); };
  if constexpr (OneOf<typename A::backend_type, Cpu, Cuda> && !WideWhole<A> && !WideWhole<B>) {
    const auto by_engine = [&] {
      const auto columns = [&](const auto& points, int other) {
        return typed_as<T>(op, points).expand(reduced_shape(gaps.shape(), 1U << other, false)).transpose(-2, -1);
      };
      const Shape shape = reduced_shape(gaps.shape(), 1U << rank, true);
      const Job job{{shape.numel() / a.size(-2) / b.size(-2), a.size(-2), b.size(-2), a.size(-1)}};
      const auto y = result_of_job<T>(op, job, shape, columns(a, rank - 1), columns(b, rank - 2));
      const auto rule = [y, x = detached(gaps)](const auto& grad) { return chained(grad, where(y == 0, 0, x / y)); };
      return with_pullback(y, gaps, rule).squeeze(-1);
    };
    const bool are_many =
        min(a.size(-2), b.size(-2)) >= DistanceShape::min_points && gaps.numel() >= Job::min_differences;
    return either(p == 2 && are_many, by_engine, as_norms);
  } else {
    return as_norms();
  }
}

}  // namespace tensorkit
