#pragma once

// Building reductions.

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/tensor/dims.hpp>

namespace tensorkit::detail {

template <class E>
Over over(const char* op, const E& e, const Dims& dims, KeepDim keep) {
  return resolve_dims(dims, op, e.dim(), keep);
}

/// `e`, whose reduced dimensions have extent 1, with those left out unless they are to be kept.
template <class E>
E drop_reduced(const E& e, Over dims) {
  return dims.keep ? e : e.view(reduced_shape(e.shape(), dims.dims, false));
}

/// Binds `result` to a new stage. Returns the place for its reducer, which follows the formula's parameters.
[[gnu::noinline]] inline Param* bind_reduction(const char* op, const StageInfo& info, const FormulaData& data,
                                               DimSet reduced, Bound<1, 0>& result) {
  auto node = make_stage_node(op, info, data);
  node->reduced = reduced;
  Param* const reducer = node->params.data() + info.outline.params;
  result.slots[0] = bind_result(std::move(node), result.shape);
  return reducer;
}

/// `reducer` over `e`, giving values of T. Gradients do not pass.
template <class T, class Reducer, class E>
auto reduce_stage(const char* op, const Reducer& reducer, const E& e, Over dims) {
  const auto& whole = lazy(op, e);
  const auto& source = divided(op, whole);
  using Source = Parts<std::remove_cvref_t<decltype(source)>>;
  using Stage = ReduceStage<typename Plain<T>::type, Reducer, typename Source::Formula::Self>;
  using Result = ResultOf<T, typename E::backend_type, Union<typename Source::Stages, TypeSet<Stage>>, true>;
  auto result = blank<Result>(reduced_shape(source.shape(), dims.dims, dims.keep), source.backend());
  write_params(bind_reduction(op, stage_info<Stage>, data_of(source), dims.dims, Internals::bound(result)), reducer);
  return result;
}

/// Gives `reduction`, which reads the result of another reduction, an online form: a costlier reduction with the same
/// value that needs no such result, as in online softmax. The planner uses it if the two would take separate passes.
template <class A, class B>
auto with_online_form(const A& reduction, const B& online_form) {
  new_stage_of(*data_of(reduction).slots).online_form =
      std::static_pointer_cast<const StageNode>(data_of(online_form).slots->owner);
  return either(true, [&] { return reduction; }, [&] { return online_form; });
}

/// A differentiable reduction. `rule(cotangent, x, result)` gives the cotangent of `x`; all three broadcast together.
template <class T, class Reducer, class E, class Rule>
auto reduce_with(const char* op, const Reducer& reducer, const E& e, Over dims, const Rule& rule) {
  const auto value = reduce_stage<T>(op, reducer, e, dims.kept());
  const auto pull = [rule, value, x = detached(e)](const auto& cotangent) { return rule(cotangent, x, value); };
  return drop_reduced(with_pullback(value, e, pull), dims);
}

/// Refuses a reduction that has no value for no elements.
inline void require_elements(const char* op, const Shape& shape, Over dims) {
  for (int d = 0; d < shape.size(); ++d) {
    if (contains(dims.dims, d) && shape[d] == 0) {
      fail<ShapeError>(op, "dimension ", d, " of shape ", shape, " is empty, so there is nothing to choose from");
    }
  }
}

}  // namespace tensorkit::detail
