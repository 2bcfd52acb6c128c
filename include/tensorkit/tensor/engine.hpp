#pragma once

// Stages that a function computes from arrays in memory, with another library or with evaluations of its own. The plan
// orders such a stage and gives it memory like any other, but fuses nothing with it.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include <tensorkit/backend/array_layout.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/tensor/factories.hpp>
#include <tensorkit/tensor/lazy.hpp>

namespace tensorkit::detail {

/// A result that is this many elements into an engine's array is as aligned as that is.
inline constexpr std::int64_t engine_alignment = 128;

/// The address of an array's first element, of which a stage over `domain` may read any.
[[gnu::noinline]] inline Binding by_address(Binding slot, const Shape& shape, const Shape& domain) {
  for (int d = 0; d < shape.size(); ++d) slot.reach.add(slot.strides[d], shape[d]);
  if (shape.numel() == 0) slot.version = any_version;  // It reads nothing.
  slot.strides = domain;
  for (int d = 0; d < domain.size(); ++d) slot.strides[d] = 0;
  slot.addressed = true;
  return slot;
}

template <int Rank, class X>
ArrayLayout<Rank> layout_of(const X& x) {
  return ArrayLayout<Rank>::of(x.shape(), data_of(x).slots->strides);
}

/// For a job to work on its arrays with ordinary ops.
template <class T, int Rank, class B>
Tensor<T, B> tensor_at(void* address, const ArrayLayout<Rank>& layout, const B& backend) {
  return from_blob(static_cast<T*>(address), layout.shape(), layout.strides(), backend);
}

/// The same for a row-major array.
template <class T, class B>
Tensor<T, B> array_at(void* address, const Shape& shape, const B& backend) {
  return from_blob(static_cast<T*>(address), shape, backend);
}

inline void* address_in(const PassOperand& operand) { return reinterpret_cast<void*>(operand.origin * operand.size); }

template <class Job, class B, std::size_t... S>
void run_job(const void* backend, const Pass& pass) {
  const Step& step = pass.steps[0];
  Job job;
  std::memcpy(static_cast<void*>(&job), step.params, sizeof(job));
  job.run(*static_cast<const B*>(backend), address_in(pass.operands[step.target]),
          address_in(pass.operand(step, S))...);
}

template <class T, class Job, class B, std::size_t... S>
constexpr StageInfo describe_job() {
  StageInfo info{};
  info.outline.slots = sizeof...(S);
  info.outline.params = info.params = params_of<Job>;
  info.outline.has_effects = true;
  info.value_size = info.result_size = info.declared_size = sizeof(T);
  info.result_type = &type_tag<T>;
  info.engine = &run_job<Job, B, S...>;
  return info;
}

template <class T, class Job, class B, std::size_t... S>
inline constexpr StageInfo job_info = describe_job<T, Job, B, S...>();

/// A vector of `count` elements of T, which `job.run(backend, result, addresses...)` writes. Each of `xs` is one slot.
/// Jobs are compared as bytes, so they must have no padding.
template <class T, class Job, class X, class... Xs>
Binding job_stage(const char* op, const Job& job, std::int64_t count, const X& x, const Xs&... xs) {
  const Shape domain{count};
  const Binding slots[] = {by_address(*data_of(x).slots, x.shape(), domain),
                           by_address(*data_of(xs).slots, xs.shape(), domain)...};
  Param params[params_of<Job>];
  std::memcpy(params, static_cast<const void*>(&job), sizeof(job));
  const auto info = []<std::size_t... S>(std::index_sequence<S...> /*slots*/) {
    return &job_info<typename Plain<T>::type, Job, typename X::backend_type, S...>;
  };
  auto node = make_stage_node(op, *info(std::index_sequence_for<X, Xs...>{}), {domain, slots, params});
  node->stored = true;
  return bind_result(std::move(node), domain);
}

/// An array of `shape` with values of T, which `job.run(backend, result, arrays...)` writes. Each array is row-major,
/// in the type that its values compute in. Gradients do not pass.
template <class T, class Job, class... Xs>
auto result_of_job(const char* op, const Job& job, const Shape& shape, const Xs&... xs) {
  const auto run_on = [&]<class... Arrays>(const Arrays&... arrays) {
    auto backend = backend_of(arrays...);
    Binding result = job_stage<Compute<T>>(op, job, shape.numel(), arrays...);
    result.set_strides(shape, row_major_strides(shape));
    return bind_slot<ResultOf<T, decltype(backend), Union<StagesOf<Arrays>...>, false>>(result, shape, backend);
  };
  return run_on(map_stage<false>(op, detached(xs), xs.shape())...);
}

/// The result of an op that evaluates at once, except while it is being differentiated.
template <class E>
auto now_unless_tracked(const E& e) {
  if constexpr (Tracked<E>) {
    return e;
  } else {
    return eval(e);
  }
}

}  // namespace tensorkit::detail
