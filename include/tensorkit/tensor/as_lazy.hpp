#pragma once

// Tensors and expressions under one form, and the types that make up that form.

#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/tensor/lazy.hpp>
#include <tensorkit/tensor/tensor.hpp>

namespace tensorkit::detail {

/// Any expression as a Lazy.
template <class T, class B>
[[gnu::noinline]] auto lazy(const char* op, const Tensor<T, B>& tensor) {
  require_defined(op, tensor);
  auto result = blank<LazyOf<Slot<std::remove_const_t<T>>, B>>(tensor.shape(), place_of_results(tensor.backend()));
  auto& bound = Internals::bound(result);
  describe_memory(bound.slots[0], Internals::data(tensor), sizeof(T), tensor.shape(), tensor.strides());
  bound.slots[0].read_as_now(Internals::storage(tensor));
  return result;
}

template <class F, class B, class S, std::uint32_t Tracked, bool FromReductions>
const auto& lazy(const char* /*op*/, const Lazy<F, B, S, Tracked, FromReductions>& e) {
  return e;
}

/// `compose` and `apply` take a defined tensor in place of its Lazy.
template <class T, class B>
struct Parts<Tensor<T, B>> : Parts<LazyOf<Slot<std::remove_const_t<T>>, B>> {};

template <class E>
using PartsOf = Parts<std::remove_cvref_t<decltype(lazy("", std::declval<E>()))>>;

template <class E>
using FormulaOf = typename PartsOf<E>::Formula;

template <class E>
using StagesOf = typename PartsOf<E>::Stages;

template <class E>
concept Tracked = Expression<E> && PartsOf<E>::tracked != 0;

template <class E>
inline constexpr bool reads_vars = !std::is_same_v<WithoutMark<OfVar, StagesOf<E>>, typename StagesOf<E>::Self>;

/// A slot that its type calls tracked need not be, if it is a Var or `either` chose it.
inline bool is_tracked(const Binding& slot) {
  return slot.source != Access::Source::memory && slot.owner && slot.stage()->pullback;
}

/// Whether any of the slots in the set `tracked` really depends on a variable.
inline bool reads_a_variable(const FormulaData& data, std::uint32_t tracked) {
  for (; tracked != 0; tracked &= tracked - 1) {
    if (is_tracked(data.slots[std::countr_zero(tracked)])) return true;
  }
  return false;
}

/// Only at run time is it known whether a Var depends on a variable.
inline void require_no_variable(const char* op, const FormulaData& data, std::uint32_t tracked) {
  if (!reads_a_variable(data, tracked)) return;
  fail<ValueError>(op,
                   "this depends on a variable that is being differentiated, whose gradient would be cut: keep it a "
                   "tk::Var, or say detach(e) if that is intended");
}

/// `e` as a Lazy that no gradient passes through.
template <class E>
auto detached(const E& e) {
  using To = LazyOf<FormulaOf<E>, typename E::backend_type, StagesOf<E>, 0, PartsOf<E>::from_reductions>;
  return retyped<To>(lazy("detach", e));
}

/// The expression that reads the result of a stage with values of T.
template <class T, class B, class Stages, bool FromReductions>
using ResultOf = LazyOf<Slot<Compute<typename Plain<T>::type>, typename Plain<T>::type, FromReductions>, B, Stages, 0,
                        FromReductions>;

}  // namespace tensorkit::detail
