#pragma once

// Gradients of plain functions of expressions. `f` is called once, with a lazy stand-in for each variable.

#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

#include <tensorkit/autodiff/pullback.hpp>
#include <tensorkit/autodiff/sweep.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/interning.hpp>
#include <tensorkit/plan/survey.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/evaluate.hpp>

namespace tensorkit {
namespace detail {

template <class E>
auto variable(const char* op, const E& x) {
  using T = typename E::value_type;
  static_assert(Floating<T>,
                "only a floating tensor can be a variable: capture integer tensors in the function instead");
  static_assert(!Tracked<E> || reads_vars<E>, "gradients do not nest: this is already a variable of an enclosing call");
  if constexpr (Tracked<E>) require_no_variable(op, data_of(x), Parts<E>::tracked);
  const auto fixed = detached(x);
  const auto slot = cut_if<true>(op, fixed);
  return tracked_copy<TypeSet<>>(slot, std::make_shared<Pullback>(PlumbingOf<Compute<T>>::infos));
}

/// The rule of the function's result, whose cotangent the caller gives.
template <class G>
struct GivenCotangent {
  G given;

  template <class Ignored>
  auto operator()(const Ignored& /*cotangent*/) const {
    return divided("grad", given);
  }
};

/// `start` with a pullback that sends `given` to the variables of `y`. No stage computes `y` itself, so only the parts
/// that it shares need stages. The exception is where each gradient is a step of its own, which would otherwise repeat
/// the whole formula. A GPU computes all gradients of a formula together.
template <class Start, class Y, class G>
auto root_of_sweep([[maybe_unused]] const char* op, const Start& start, [[maybe_unused]] const Y& y,
                   [[maybe_unused]] const G& given) {
  using B = typename Y::backend_type;
  constexpr std::uint32_t tracked = Parts<Y>::tracked;
  if constexpr (tracked == 0) {
    return start;
  } else if constexpr (std::is_same_v<B, Cuda> || (tracked & (tracked - 1)) == 0) {
    return attach_pullback(start, divided<SharedCuts<B, Y>>(op, y), GivenCotangent<G>{given});
  } else {
    return attach_pullback(start, divided(op, y), GivenCotangent<G>{given});
  }
}

/// A tuple of the gradient of each variable, given the cotangent of `y`.
template <class Y, class G, class... Variables>
auto pull_back(const char* op, const Y& y, const G& cotangent, const Variables&... variables) {
  using T = typename Y::value_type;
  static_assert(Floating<T>, "the function must give floating values to have a gradient");
  const auto backend = backend_of(y, cotangent, variables...);
  const auto given = detached(typed_as<Compute<T>>(op, computed_as<T>(op, cotangent, backend)));
  // The formula of `y` reads the cotangent itself, so the stage at which the sweep starts only stands for both.
  const auto start = map_stage<false>(op, constant<Compute<T>>(0, backend), {});
  const auto root = root_of_sweep(op, start, y, given);
  ReverseSweep sweep(op);
  if constexpr (Tracked<Y>) {
    sweep.run(data_of(root).slots[0], data_of(start).slots[0], {});
    const StageNode* const own[] = {data_of(variables).slots[0].stage()...};
    sweep.require_variables_among(own);
  }
  using Stages =
      Union<StagesOf<std::remove_const_t<decltype(root)>>, StagesOf<Y>, typename PlumbingOf<Compute<T>>::Stages>;
  Survey survey;
  survey.add(op, y.shape(), data_of(y).slots, FormulaOf<Y>::outline.slots, true);
  const auto gradient_of = [&]<class X>(const X& x) {
    using U = typename X::value_type;
    const auto zero = map_stage<false>(op, constant<Compute<U>>(0, backend), {}).expand(x.shape());
    using Own = Union<StagesOf<std::remove_const_t<decltype(zero)>>, TypeSet<typename PlumbingOf<Compute<U>>::Copy>>;
    using Result = ResultOf<U, typename X::backend_type, Union<Stages, Own>, false>;
    const Binding* total = sweep.cotangent_of(data_of(x).slots[0].stage());
    Binding gradient = total ? *total : data_of(zero).slots[0];
    // A gradient stands for a call of the function, even if it needs only a part of that.
    if (!survey.updates.empty() || reads_vars<Y>) {
      gradient = sweep.stage(PlumbingOf<Compute<U>>::infos.copy, x.shape(), {gradient});
      for (const auto* update : survey.updates) new_stage_of(gradient).updates.push_back(*update);
      if constexpr (reads_vars<Y>) new_stage_of(gradient).kernels = sweep.kernel_sets();
    }
    return bind_slot<Result>(gradient, x.shape(), backend);
  };
  return std::make_tuple(gradient_of(variables)...);
}

template <class Y>
void require_one_value(const char* op, const Y& y) {
  if (y.numel() != 1)
    fail<ShapeError>(op, "the function gives shape ", y.shape(), ", not one value; reduce it, or use vjp");
}

template <class... Es>
auto one_or_tuple(const std::tuple<Es...>& es) {
  if constexpr (sizeof...(Es) == 1) {
    return std::get<0>(es);
  } else {
    return es;
  }
}

template <class Function, class Then, class... Xs>
auto with_variables(const char* op, Function& f, const Then& then, const Xs&... xs) {
  static_assert(sizeof...(Xs) > 0, "a gradient needs at least one variable");
  Interner interner;
  const auto call = [&](auto... variables) {
    const auto y = f(std::as_const(variables)...);
    static_assert(Expression<decltype(y)>, "the function must return an expression: item() would cut the gradient");
    return then(lazy(op, y), variables...);
  };
  return call(variable(op, xs)...);
}

template <class Function, class... Xs>
auto value_and_gradients(const char* op, Function& f, const Xs&... xs) {
  const auto then = [op](const auto& y, const auto&... variables) {
    require_one_value(op, y);
    return std::tuple_cat(std::make_tuple(detached(y)), pull_back(op, y, 1, variables...));
  };
  return with_variables(op, f, then, xs...);
}

}  // namespace detail

/// The gradient of `f(xs...)`, which must be one value: a lazy expression, or a tuple of them for several variables.
template <class Function, Expression... Xs>
auto grad(Function&& f, const Xs&... xs) {
  const auto then = [](const auto& y, const auto&... variables) {
    detail::require_one_value("grad", y);
    return detail::one_or_tuple(detail::pull_back("grad", y, 1, variables...));
  };
  return detail::with_variables("grad", f, then, xs...);
}

/// The gradient of `sum(cotangent * f(xs...))`, lazily. The cotangent is a scalar, or has the shape of `f`'s result.
template <class Function, Operand G, Expression... Xs>
auto vjp(Function&& f, const G& cotangent, const Xs&... xs) {
  if constexpr (detail::Tracked<G>) {
    static_assert(detail::reads_vars<G>,
                  "gradients do not nest: the cotangent depends on a variable of an enclosing call");
    detail::require_no_variable("vjp", detail::data_of(cotangent), detail::Parts<G>::tracked);
  }
  const auto then = [&](const auto& y, const auto&... variables) {
    if constexpr (Expression<G>) detail::require_same_shape("vjp", cotangent, y);
    return detail::one_or_tuple(detail::pull_back("vjp", y, cotangent, variables...));
  };
  return detail::with_variables("vjp", f, then, xs...);
}

/// A tuple of expressions from one call of `f`: its one value, and its gradient for each variable.
template <class Function, Expression... Xs>
auto lazy_value_and_grad(Function&& f, const Xs&... xs) {
  return detail::value_and_gradients("lazy_value_and_grad", f, xs...);
}

/// The same as tensors, all from one plan.
template <class Function, Expression... Xs>
auto value_and_grad(Function&& f, const Xs&... xs) {
  return eval(detail::value_and_gradients("value_and_grad", f, xs...));
}

}  // namespace tensorkit
