#pragma once

// What `backend_traits<B>::run` receives.

#include <cstdint>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/reindex.hpp>
#include <tensorkit/ir/scalar_lanes.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/ir/stage_table.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit {

/// One stage of an evaluation, element by element: all that a back end needs whose memory the host can address.
/// Its results may be computed in any order, and at the same time.
template <class Stage>
class StageView {
 public:
  /// If false, `length()` is 1 and each result is its one value.
  static constexpr bool reduces = Stage::reduces;

  std::int64_t results() const { return pass_.numel(step_.result_axes()); }

  /// How many values make up each result.
  std::int64_t length() const { return reduces ? pass_.axes[step_.reduced_axis].extent : 1; }

  /// The formula's value number `index` for a result. Throws IndexError if it meets a bad index.
  auto value(std::int64_t result, std::int64_t index = 0) const {
    detail::Fault fault;
    const auto computed =
        Stage::Formula::template evaluate<0, 0>(Context{{}, step_.params, &fault, *this, result, index});
    fault.throw_if_set();
    return computed;
  }

  auto identity() const { return reducer().identity(); }
  auto combine(const auto& a, const auto& b) const { return reducer().combine(a, b); }
  auto finish(const auto& state) const { return detail::finish(reducer(), state, length()); }

  auto accumulate(const auto& state, const auto& x, std::int64_t index) const {
    return detail::accumulate(reducer(), state, x, index);
  }

  void store(std::int64_t result, detail::Compute<typename Stage::value_type> x) const {
    using T = typename Stage::value_type;
    const std::int64_t at = locate(pass_.operands[step_.target], result, 0);
    if (step_.result_size == sizeof(T)) {
      *reinterpret_cast<T*>(at * step_.result_size) = static_cast<T>(x);
    } else {
      *reinterpret_cast<decltype(x)*>(at * step_.result_size) = x;
    }
  }

 private:
  template <class...>
  friend class Kernel;

  struct Context : detail::ScalarLanes {
    const detail::Param* params;
    detail::Fault* fault;
    const StageView& view;
    std::int64_t result;
    std::int64_t index;

    template <int S>
    std::int64_t position() const {
      return view.locate(view.pass_.operand(view.step_, S), result, index);
    }

    template <class Stored, int S>
    auto read() const {
      return detail::Fetch<Stored>{}(position<S>(), true);
    }
  };

  explicit StageView(const detail::Pass& pass) : pass_(pass), step_(pass.steps[0]) {}

  const auto& reducer() const {
    return detail::object_at<typename Stage::Reducer>(step_.params + Stage::reducer_param);
  }

  std::int64_t locate(const detail::PassOperand& operand, std::int64_t result, std::int64_t index) const {
    std::int64_t at = operand.origin;
    for (int a = detail::axis_count - 1; a >= 0; --a) {
      const bool reduced = a == step_.reduced_axis;
      at += pass_.offset(operand, a, reduced ? index : result % pass_.axes[a].extent);
      if (!reduced) result /= pass_.axes[a].extent;
    }
    return at;
  }

  const detail::Pass& pass_;
  const detail::Step& step_;
};

/// One pass of a plan, with the types of all stages that the evaluation may contain.
template <class... Stages>
class Kernel {
 public:
  explicit Kernel(const detail::Pass& pass) : pass_(pass) {}

  /// Calls `visit(StageView)` for the pass's stage. Only the built-in back ends are given passes of several.
  template <class Visit>
  void visit([[maybe_unused]] const Visit& visit) const {
#if !defined(__CUDA_ARCH__)  // where a formula's calls to the view, which is host code, would be refused
    const int type = detail::stage_table<Stages...>.index_of(pass_.steps[0]);
    int candidate = 0;
    ((type == candidate++ ? visit(StageView<Stages>(pass_)) : void()), ...);
#endif
  }

 private:
  friend const detail::Pass& pass_of(const Kernel& kernel) { return kernel.pass_; }

  const detail::Pass& pass_;
};

}  // namespace tensorkit
