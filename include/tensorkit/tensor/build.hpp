#pragma once

// Building expressions: promotion, broadcasting, and cutting into stages.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>

#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/conversion.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/tensor/as_lazy.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/tensor/lazy.hpp>
#include <tensorkit/tensor/sharing.hpp>
#include <tensorkit/tensor/tensor.hpp>

namespace tensorkit::detail {

/// A rule for cotangents whose result is divided, so that it shares the values that it mentions.
template <class Rule>
struct DividedRule {
  Rule rule;

  template <class G>
  auto operator()(const G& cotangent) const {
    return divided("grad", rule(cotangent));
  }
};

/// `attach_pullback`, but free when there is nothing to differentiate; `rule` is then never instantiated.
template <class Value, class X, class Rule>
auto with_pullback(const Value& value, const X& x, const Rule& rule) {
  if constexpr (Tracked<X> && Floating<typename Value::value_type>) {
    return attach_pullback(value, divided("pointwise", x), DividedRule<Rule>{rule});
  } else {
    return value;
  }
}

/// When a map stage runs: within each pass that reads it, or once, into a temporary.
enum class Keep : bool { on_chip, in_memory };

[[gnu::noinline]] inline Binding map_result(const char* op, const StageInfo& info, const FormulaData& data,
                                            const Shape& shape, Keep keep) {
  auto node = make_stage_node(op, info, data);
  node->stored = keep == Keep::in_memory;
  return bind_result(std::move(node), shape);
}

/// `e` as a stage of its own, under `shape`. Gradients do not pass.
template <bool FromReductions, class E>
auto map_stage(const char* op, const E& e, const Shape& shape, Keep keep = Keep::on_chip) {
  const auto& source = divided_below_root(op, e);
  using Source = Parts<std::remove_cvref_t<decltype(source)>>;
  using Stage = MapStage<typename Source::Formula::Self>;
  using Result = ResultOf<typename E::value_type, typename E::backend_type,
                          Union<typename Source::Stages, TypeSet<Stage>>, FromReductions>;
  return bind_slot<Result>(map_result(op, stage_info<Stage>, data_of(source), shape, keep), shape, source.backend());
}

/// `e` as one slot, from a new stage that the caller may go on to set up.
template <class E>
auto staged(const char* op, const E& e) {
  return with_pullback(map_stage<PartsOf<E>::from_reductions>(op, e, e.shape()), e, PassCotangent{});
}

template <class E>
auto reshaped(const E& e, const Shape& shape) {
  return staged("reshape", e).view(infer_shape("reshape", e.shape(), shape));
}

/// `first()` if `condition` holds, and otherwise `second()`. Both give one slot, of the same type of values, so a
/// choice made at run time need not show in the type.
template <class First, class Second>
auto either(bool condition, const First& first, const Second& second) {
  using A = std::invoke_result_t<const First&>;
  using B = std::invoke_result_t<const Second&>;
  constexpr bool from_reductions = Parts<A>::from_reductions && Parts<B>::from_reductions;
  using T = typename A::value_type;
  using Result = LazyOf<Slot<Compute<T>, T, from_reductions>, typename A::backend_type, Union<StagesOf<A>, StagesOf<B>>,
                        Parts<A>::tracked | Parts<B>::tracked, from_reductions>;
  return condition ? retyped<Result>(first()) : retyped<Result>(second());
}

/// The one slot of `e`, without the hint that its values are few.
template <class E>
auto as_any_slot(const E& e) {
  using T = typename E::value_type;
  return retyped<LazyOf<Slot<Compute<T>, T>, typename E::backend_type, StagesOf<E>, Parts<E>::tracked>>(e);
}

/// `step(e, 0)`, then `step` of that and 1, and so on while the number is below `count`. Each step gives one slot of a
/// stage, so all after the first have the same types of stage.
template <class E, class Step>
auto iterated(const E& e, std::int64_t count, const Step& step) {
  auto first = as_any_slot(step(e, 0));
  using First = decltype(first);
  using Result = decltype(as_any_slot(step(first, 1)));
  for (std::int64_t i = 1; i < count; ++i) first = retyped<First>(step(first, i));
  return retyped<Result>(first);
}

/// A 0-d expression with no slots.
template <class T, class B, Scalar S>
auto constant(S value, const B& backend) {
  auto result = blank<LazyOf<Constant<typename Plain<T>::type>, B, TypeSet<>, 0, true>>({}, backend);
  write_params(Internals::bound(result).params, math::convert<Compute<T>>(value));
  return result;
}

/// The same as one slot, for where `either` may give a tensor or a result instead.
template <class T, class B, Scalar S>
auto constant_stage(const char* op, S value, const B& backend) {
  return map_stage<true>(op, constant<T>(value, backend), {});
}

/// `start + the sum of index * stride`, over `shape`.
template <class B>
auto positions(const Shape& shape, const Shape& strides, std::int64_t start, const B& backend) {
  Binding binding;
  binding.origin = start;
  binding.set_strides(shape, strides);
  return bind_slot<LazyOf<Position<>, B>>(binding, shape, place_of_results(backend));
}

/// Each element's index along `dim`, in a shape that broadcasts against `shape`.
template <class B>
auto index_along(const Shape& shape, int dim, const B& backend) {
  const Shape line = reduced_shape(shape, ~(1U << dim), true);
  return positions(line, row_major_strides(line), 0, backend);
}

/// Copies a part's slots, broadcast to `shape`, and its parameters.
[[gnu::noinline]] inline void append_formula(const FormulaData& part, const Outline& outline, const Shape& shape,
                                             Binding*& slots, Param*& params) {
  for (int w = 0; w < outline.params; ++w) *params++ = part.params[w];
  for (int s = 0; s < outline.slots; ++s) slots[s] = part.slots[s];
  if (outline.slots > 0 && part.shape != shape) {
    const ViewMap map = expand_map("broadcast", part.shape, shape);
    for (int s = 0; s < outline.slots; ++s) slots[s].apply(map);
  }
  slots += outline.slots;
}

/// The same for a tensor, which is bound in place: by way of a Lazy, it would be shared and copied twice.
[[gnu::noinline]] inline void append_tensor(const std::shared_ptr<const Storage>& storage, std::uintptr_t origin,
                                            std::uint8_t size, const Shape& own, const Shape& strides,
                                            const Shape& shape, Binding*& slots) {
  Binding& slot = *slots++;
  slot.source = Access::Source::memory;
  slot.size = size;
  slot.origin = static_cast<std::int64_t>(origin);
  slot.read_as_now(storage);
  slot.strides = strides;
  bool broadcasts = own.size() != shape.size();
  for (int d = 0; d < own.size(); ++d) {
    if (own[d] == 1) slot.strides[d] = 0;
    broadcasts |= own[d] != shape[d];
  }
  if (broadcasts) slot.apply(expand_map("broadcast", own, shape));
}

template <class E>
void append_operand(const E& e, const Shape& shape, Binding*& slots, [[maybe_unused]] Param*& params) {
  if constexpr (is_tensor<E>) {
    constexpr std::size_t size = sizeof(typename E::value_type);
    append_tensor(Internals::storage(e), reinterpret_cast<std::uintptr_t>(Internals::data(e)) / size, size, e.shape(),
                  e.strides(), shape, slots);
  } else {
    append_formula(data_of(e), FormulaOf<E>::outline, shape, slots, params);
  }
}

template <class B>
void require_same_backend(const char* op, const B& a, const B& b) {
  if constexpr (!std::is_same_v<B, Cpu>) {
    if (a != b) {
      fail<ValueError>(op, "the tensors are on different devices, ", backend_traits<B>::name(a), " and ",
                       backend_traits<B>::name(b));
    }
  }
}

[[gnu::noinline]] inline void broadcast_with(const char* op, Shape& shape, const Shape& other) {
  if (!other.empty() && shape != other) shape = broadcast_shapes(op, shape, other);
}

template <class... Es>
constexpr std::uint32_t joined_tracking() {
  std::uint32_t tracked = 0;
  int slot = 0;
  ((tracked |= Parts<Es>::tracked << slot, slot += Parts<Es>::Formula::outline.slots), ...);
  return tracked;
}

/// The expression of formula F, whose last parameters and all of whose slots are those of `parts`, broadcast together.
template <class F, class First, class... Rest>
auto compose([[maybe_unused]] const char* op, const First& first, const Rest&... rest) {
  using B = typename First::backend_type;
  constexpr std::uint32_t tracked = Floating<typename F::value_type> ? joined_tracking<First, Rest...>() : 0;
  constexpr bool from_reductions = (Parts<First>::from_reductions && ... && Parts<Rest>::from_reductions);
  using Result = LazyOf<F, B, Union<StagesOf<First>, StagesOf<Rest>...>, tracked, from_reductions>;
  (require_same_backend(op, first.backend(), rest.backend()), ...);
  auto result = blank<Result>(first.shape(), place_of_results(first.backend()));
  auto& bound = Internals::bound(result);
  (broadcast_with(op, bound.shape, rest.shape()), ...);
  Binding* slots = bound.slots;
  Param* params =
      bound.params + (F::outline.params - (FormulaOf<First>::outline + ... + FormulaOf<Rest>::outline).params);
  append_operand(first, bound.shape, slots, params);
  (append_operand(rest, bound.shape, slots, params), ...);
  return result;
}

/// `e`, or its staged result if `Cut`.
template <bool Cut, class E>
decltype(auto) cut_if(const char* op, const E& e) {
  if constexpr (Cut && !is_slot<FormulaOf<E>>) {
    return shared(op, e);
  } else {
    return lazy(op, e);
  }
}

template <class T, class Op, class... Es>
auto apply_uncut(const char* op, const Op& functor, const Es&... es) {
  auto result = compose<Apply<typename Plain<T>::type, Op, typename FormulaOf<Es>::Self...>>(op, es...);
  write_params(Internals::bound(result).params, functor);
  return result;
}

/// An operand gets a stage of its own in two cases. If it is computed from reductions alone and now meets a tensor,
/// as `rsqrt(variance + eps)` does, it is then computed once a row. And a formula must not outgrow a kernel.
template <class Op, class E, class... All>
constexpr bool deserves_a_stage() {
  constexpr Outline own = Parts<E>::Formula::outline;
  // Not a sum of outlines, whose bit masks would overflow.
  constexpr Outline all{.slots = (0 + ... + Parts<All>::Formula::outline.slots),
                        .params = (params_of<Op> + ... + Parts<All>::Formula::outline.params)};
  constexpr int count = sizeof...(All);
  return (Parts<E>::from_reductions && own.slots > 0 && !(Parts<All>::from_reductions && ...)) ||
         (all.slots > max_formula_slots && own.slots > max_formula_slots / count) ||
         (all.params > max_formula_params && own.params > (max_formula_params - params_of<Op>) / count);
}

/// `functor(es...)` with values of T, on lazy operands that already have the types that it takes.
template <class T, class Op, class... Es>
auto apply(const char* op, const Op& functor, const Es&... es) {
  static_assert(sizeof...(Es) <= max_formula_slots, "a functor may take at most 12 operands");
  if constexpr ((deserves_a_stage<Op, Es, Es...>() || ...)) {
    return apply_uncut<T>(op, functor, cut_if<deserves_a_stage<Op, Es, Es...>()>(op, es)...);
  } else {
    return apply_uncut<T>(op, functor, es...);
  }
}

/// An operand as a Lazy that computes in T's type. A 16-bit value is rounded only on its way to an integer or bool.
template <class T, class B, class X>
decltype(auto) computed_as(const char* op, const X& x, const B& backend) {
  if constexpr (Scalar<X>) {
    return constant<Compute<T>>(x, backend);
  } else if constexpr (std::is_same_v<Compute<typename X::value_type>, Compute<T>>) {
    return lazy(op, x);
  } else {
    return apply<Compute<T>>(op, conversion<T, typename FormulaOf<X>::Self>(), lazy(op, x));
  }
}

/// The same for an operand of `apply`, so a tensor may stay as it is.
template <class T, class B, class X>
decltype(auto) operand_as(const char* op, const X& x, const B& backend) {
  if constexpr (requires { requires is_tensor<X> && std::is_same_v<Compute<typename X::value_type>, Compute<T>>; }) {
    require_defined(op, x);
    return x;
  } else {
    return computed_as<T>(op, x, backend);
  }
}

/// An expression as a Lazy with T as its `value_type`.
template <class T, class E>
auto typed_as(const char* op, const E& e) {
  const auto& converted = computed_as<T>(op, e, e.backend());
  using From = std::remove_cvref_t<decltype(converted)>;
  return retyped<LazyOf<typename FormulaOf<From>::template As<typename Plain<T>::type>, typename E::backend_type,
                        StagesOf<From>, Parts<From>::tracked, Parts<From>::from_reductions>>(converted);
}

template <class T, class... Xs>
struct PromoteTensors : std::type_identity<T> {};

template <class T, class X, class... Xs>
struct PromoteTensors<T, X, Xs...> : PromoteTensors<T, Xs...> {};

template <class T, Expression X, class... Xs>
struct PromoteTensors<T, X, Xs...> : PromoteTensors<Promoted<T, typename X::value_type>, Xs...> {};

template <class T, class... Xs>
struct PromoteScalars : std::type_identity<T> {};

template <class T, class X, class... Xs>
struct PromoteScalars<T, X, Xs...>
    : PromoteScalars<std::conditional_t<Scalar<X> && (kind_of<X> > kind_of<T>), DefaultOfKind<X>, T>, Xs...> {};

/// The promoted type of operands, among which scalars are weak.
template <class... Xs>
using Common = typename PromoteScalars<typename PromoteTensors<bool, Xs...>::type, Xs...>::type;

template <class B, class X>
inline constexpr bool fits_backend = true;

template <class B, Expression X>
inline constexpr bool fits_backend<B, X> = std::is_same_v<B, typename X::backend_type>;

/// The back end of the operands that are not scalars.
template <class X, class... Xs>
auto backend_of(const X& x, const Xs&... xs) {
  if constexpr (Scalar<X>) {
    return backend_of(xs...);
  } else {
    static_assert((fits_backend<typename X::backend_type, Xs> && ...),
                  "the operands are on different back ends: move one with x.to(backend)");
    return place_of_results(x.backend());
  }
}

template <class T, class>
using Each = T;

/// The `value_type` for a functor that returns R from operands of T: 16-bit floats stay so.
template <class R, class T>
using DeclaredResult = std::conditional_t<std::is_same_v<R, Compute<T>>, T, R>;

/// `functor(xs...)` with each operand converted to T.
template <class T, class Op, class... Xs>
auto pointwise_in(const char* op, const Op& functor, const Xs&... xs) {
  using Returned = decltype(functor(std::declval<Each<Compute<T>, Xs>>()...));
  static_assert(Element<Returned>, "a functor must return an element type");
  const auto backend = backend_of(xs...);
  return apply<DeclaredResult<Returned, T>>(op, functor, operand_as<T>(op, xs, backend)...);
}

/// `functor(xs...)` with PyTorch's promotion and broadcasting.
template <class Op, class... Xs>
auto pointwise(const char* op, const Op& functor, const Xs&... xs) {
  return pointwise_in<typename Op::template Argument<Common<Xs...>>>(op, functor, xs...);
}

template <class A, class B>
void require_same_shape(const char* op, const A& a, const B& b) {
  if (a.shape() != b.shape()) fail<ShapeError>(op, "shapes ", a.shape(), " and ", b.shape(), " differ");
}

/// Whether converting a scalar to the integer type T keeps its whole part.
template <class T, Scalar S>
bool in_range(S value) {
  if constexpr (kind_of<S> == Kind::floating) {
    const auto wide = static_cast<long double>(value);
    return wide > static_cast<long double>(std::numeric_limits<T>::min()) - 1 &&
           wide < static_cast<long double>(std::numeric_limits<T>::max()) + 1;
  } else {
    return std::in_range<T>(+value);
  }
}

/// A scalar that is about to be stored as T, which must be able to hold it.
template <class T, Scalar S>
T stored_scalar(const char* op, S value) {
  if constexpr (Integer<T>) {
    if (!in_range<T>(value)) fail<ValueError>(op, +value, " does not fit in ", type_name<T>());
  }
  if constexpr (NarrowFloat<T>) {
    return T(value);
  } else {
    return math::convert<T>(value);
  }
}

}  // namespace tensorkit::detail
