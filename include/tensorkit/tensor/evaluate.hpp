#pragma once

// eval, assign and tie: where expressions become values.

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/plan/flat.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/tensor/profile.hpp>
#include <tensorkit/tensor/run.hpp>
#include <tensorkit/tensor/tensor.hpp>

namespace tensorkit {

/// The outputs of an `assign`, made by `tie`.
template <class... Tensors>
struct Tied {
  std::tuple<Tensors...> tensors;
};

/// Takes handles by value, so views may be given in place.
template <class... Ts, class... Bs>
Tied<Tensor<Ts, Bs>...> tie(const Tensor<Ts, Bs>&... tensors) {
  return {{tensors...}};
}

/// What `min` and `max` along a dimension give. Evaluating it gives one of these that holds tensors.
template <class Values, class Indices>
struct ValuesAndIndices {
  Values values;
  Indices indices;
};

namespace detail {

/// The operands in an argument of `eval` or `assign`, as a tuple of references.
template <Operand X>
std::tuple<const X&> operands_in(const X& x) {
  return {x};
}

template <class Values, class Indices>
std::tuple<const Values&, const Indices&> operands_in(const ValuesAndIndices<Values, Indices>& pair) {
  return {pair.values, pair.indices};
}

template <Operand... Xs>
std::tuple<const Xs&...> operands_in(const std::tuple<Xs...>& xs) {
  return xs;
}

}  // namespace detail

/// An operand, or the several results of one op, as of `min(x, dim)`, `var_mean` or `grad`.
template <class X>
concept Evaluable = requires(const X& x) { detail::operands_in(x); };

namespace detail {

[[gnu::noinline]] inline void expand_in_place(const char* op, Shape& shape, Binding* slots, int count,
                                              const Shape& to) {
  if (shape == to) return;
  const ViewMap map = expand_map(op, shape, to);
  shape = map.shape;
  for (int s = 0; s < count; ++s) slots[s].apply(map);
}

/// Stands among the stage types of whatever depends on an argument of the function of `foreach_assign`.
struct OfListEntry : MapStage<Constant<bool>> {};

/// `x` as the formula that is written to elements of T, broadcast to `shape`.
template <class T, class B, class X>
auto root_for(const char* op, const X& x, const Shape& shape, const B& backend) {
  if constexpr (Tracked<X>) {
    static_assert(reads_vars<X>,
                  "evaluating a variable inside the function being differentiated would cut its gradient: "
                  "keep it lazy, as a tk::Var if it changes in a loop, or say detach(e) if that is intended");
    require_no_variable(op, data_of(x), Parts<X>::tracked);
  }
  if constexpr (Scalar<X>) {
    static_assert(kind_of<X> != Kind::floating || Floating<T>,
                  "a floating value cannot be assigned to an integer or bool tensor: round it, or use cast<T>");
    return constant<T>(stored_scalar<T>(op, x), backend).expand(shape);
  } else {
    static_assert(!is_among<OfListEntry, StagesOf<X>>,
                  "the function of foreach_assign or foreach_reduce stands for many entries, so it cannot evaluate its "
                  "arguments: keep them lazy");
    static_assert(fits_backend<B, X>, "the output and the expression are on different back ends: use x.to(backend)");
    static_assert(kind_of<typename X::value_type> <= kind_of<T>,
                  "a floating result cannot be assigned to an integer tensor, nor a number to a bool one: "
                  "use cast<T>(e)");
    require_same_backend(op, backend, x.backend());
    auto root = typed_as<T>(op, x);
    auto& bound = Internals::bound(root);
    expand_in_place(op, bound.shape, bound.slots, FormulaOf<decltype(root)>::outline.slots, shape);
    return root;
  }
}

template <class Root>
Request request_for(const Root& root, const Access& target, const Copier* copier = nullptr, WriteLog* log = nullptr) {
  const FormulaData data = data_of(root);
  return {
      &stage_info<MapStage<typename FormulaOf<Root>::Self>>, &data.shape, data.slots, data.params, target, copier, log};
}

template <class... Roots>
using StagesOfRoots =
    WithoutMark<OfVar, Union<StagesOf<Roots>..., TypeSet<MapStage<typename FormulaOf<Roots>::Self>>...>>;

/// What `Request::kernels` must be for roots that are evaluated together.
template <class B, class... Roots>
const KernelSet* kernels_of_roots() {
  if constexpr ((reads_vars<Roots> || ...)) {
    return only_kernel_set<B>(StagesOfRoots<Roots...>{})->front();
  } else {
    return nullptr;
  }
}

/// Roots that read Vars do not know all their types of stage.
template <class B, class... Roots>
constexpr CanFuse can_fuse_for() {
  if constexpr ((reads_vars<Roots> || ...)) {
    return &can_fuse_on<B>;
  } else {
    return can_fuse_among<B>(StagesOfRoots<Roots...>{});
  }
}

template <class B, class Root>
concept RunsFlat = std::is_same_v<StagesOf<Root>, TypeSet<>> && may_be_flat(FormulaOf<Root>::outline) &&
                   requires(const B& backend, const FlatMap& map) {
                     backend_traits<B>::template run_flat<typename FormulaOf<Root>::Self>(backend, map);
                   };

/// Writes `x` without a plan, if it needs none. Converting it to T adds no slots or parameters, so its own are used as
/// they lie.
template <class T, class B, class X>
bool wrote_flat(const char* op, const X& x, bool is_temporary, const Tensor<T, B>& out) {
  using Root = decltype(root_for<std::remove_const_t<T>>(op, x, out.shape(), out.backend()));
  if constexpr (RunsFlat<B, Root>) {
    if (!out.defined()) return false;
    if constexpr (is_divisible<X>) {
      if (repeats_a_value(data_of(x), typename RootParts<X>::Points{})) return false;
    }
    const auto run = [&](const auto& e) {
      using F = typename FormulaOf<Root>::Self;
      const B backend = place_of_results(out.backend());
      FlatMap map;  // NOLINT(*-member-init): zeroing the slots would be a good part of a small evaluation
      map.out =
          const_cast<std::remove_const_t<T>*>(Internals::data(out));  // NOLINT(*-const-cast): `write` refuses a const T
      if (e.backend() != backend) return false;
      if (!describe_flat(op, map, data_of(e), F::outline.slots, out.shape(), out.strides(), sizeof(T))) return false;
      Internals::storage(out)->note_use();
      if (!backend_traits<B>::template run_flat<F>(backend, map)) return false;
      int last_reads = 0;
      for (int s = 0; is_temporary && s < F::outline.slots; ++s) {
        last_reads += data_of(e).slots[s].storage() == Internals::storage(out).get() ? 1 : 0;
      }
      note_write(out, map.count, last_reads);
      Internals::storage(out)->note_result();
      return true;
    };
    if constexpr (Scalar<X>) {
      return run(root_for<std::remove_const_t<T>>(op, x, out.shape(), place_of_results(out.backend())));
    } else {
      return run(lazy(op, x));
    }
  } else {
    return false;
  }
}

enum class Outputs : bool { fresh, existing };

template <Outputs Kind, class Root, class T, class B>
Request request_to_write(const char* op, const Root& root, const Tensor<T, B>& out) {
  Internals::storage(out)->note_use();
  if constexpr (Kind == Outputs::fresh) {
    return request_for(root, access_of(op, out));
  } else {
    return request_for(root, access_of(op, out), &copier_of<T, B>, log_for_writing(out));
  }
}

/// For fresh outputs, the kernels that would copy them from a temporary are not compiled.
template <Outputs Kind, class... Ts, class B, class... Xs>
void write(const char* op, const std::tuple<const Xs&...>& xs, [[maybe_unused]] bool are_temporaries,
           const Tensor<Ts, B>&... outs) {
  const ProfiledRange range(op, &mangled_name<TypeSet<Xs...>>);
  static_assert(!(std::is_const_v<Ts> || ...), "a Tensor<const T> is read-only, and cannot be assigned to");
  if constexpr (sizeof...(Ts) == 1) {
    if (wrote_flat(op, std::get<0>(xs), are_temporaries, outs...)) return;
  }
  const B backend = backend_of(outs...);
  (require_same_backend(op, backend, outs.backend()), ...);
  (require_defined(op, outs), ...);
  const auto run_roots = [&]<class... Roots>(const Roots&... roots) {
    Request requests[] = {request_to_write<Kind>(op, roots, outs)...};
    for (Request& request : requests) request.kernels = kernels_of_roots<B, Roots...>();
    run_requests<B>(op, backend, requests, sizeof...(Ts), runner_for<B>(StagesOfRoots<Roots...>{}),
                    can_fuse_for<B, Roots...>());
  };
  using Cuts = SharedCuts<B, Xs...>;
  std::apply(
      [&](const Xs&... x) {
        run_roots(root_for<std::remove_const_t<Ts>>(op, divided<Cuts>(op, x), outs.shape(), backend)...);
      },
      xs);
  (Internals::storage(outs)->note_result(), ...);
}

template <class T, class B, class E>
void assign_one(const Tensor<T, B>& out, const E& e, bool is_temporary) {
  write<Outputs::existing>("assign", operands_in(e), is_temporary, out);
}

template <class T, class B, class E>
Tensor<T, B> evaluate_as(const E& e) {
  static_assert(fits_backend<B, E>, "the tensor and the expression are on different back ends: use x.to(backend)");
  Tensor<T, B> out = empty<T>(e.shape(), place_of_results(e.backend()));
  write<Outputs::fresh>("eval", operands_in(e), false, out);
  return out;
}

template <class... Es>
auto evaluate_all(const std::tuple<const Es&...>& es) {
  static_assert((Expression<Es> && ...), "eval takes tensors and expressions, not scalars");
  std::tuple outs = std::apply(
      [](const Es&... e) {
        return std::make_tuple(empty<typename Es::value_type>(e.shape(), place_of_results(e.backend()))...);
      },
      es);
  std::apply([&](const auto&... out) { write<Outputs::fresh>("eval", es, false, out...); }, outs);
  return outs;
}

}  // namespace detail

/// A new contiguous tensor with the values of `e`.
template <Expression E>
auto eval(const E& e) {
  return detail::evaluate_as<typename E::value_type, typename E::backend_type>(e);
}

template <Expression Values, Expression Indices>
auto eval(const ValuesAndIndices<Values, Indices>& pair) {
  auto [values, indices] = detail::evaluate_all(detail::operands_in(pair));
  return ValuesAndIndices<decltype(values), decltype(indices)>{std::move(values), std::move(indices)};
}

/// A tuple of new tensors, one for each result, from one plan: the results share their reads.
template <Evaluable First, Evaluable... Rest>
  requires(sizeof...(Rest) > 0 || !Expression<First>)
auto eval(const First& first, const Rest&... rest) {
  return detail::evaluate_all(std::tuple_cat(detail::operands_in(first), detail::operands_in(rest)...));
}

/// `e` as a formula that reads its tensors anew at each evaluation, rather than stand for their present values.
template <Expression E>
auto live(const E& e) {
  auto result = detail::lazy("live", e);
  detail::Binding* const slots = detail::Internals::bound(result).slots;
  for (int s = 0; s < detail::FormulaOf<E>::outline.slots; ++s) slots[s].version = detail::any_version;
  return result;
}

template <Expression Values, Expression Indices>
auto live(const ValuesAndIndices<Values, Indices>& pair) {
  return ValuesAndIndices<decltype(live(pair.values)), decltype(live(pair.indices))>{live(pair.values),
                                                                                     live(pair.indices)};
}

template <Expression... Es>
auto live(const std::tuple<Es...>& es) {
  return std::apply([](const Es&... e) { return std::make_tuple(live(e)...); }, es);
}

/// Writes each result into its tensor, as if all inputs had been read first.
template <class... Tensors, Evaluable... Xs>
void assign(const Tied<Tensors...>& outs, const Xs&... xs) {
  const auto results = std::tuple_cat(detail::operands_in(xs)...);
  static_assert(std::tuple_size_v<decltype(results)> == sizeof...(Tensors),
                "assign needs exactly one result for each tied tensor");
  std::apply([&](const auto&... out) { detail::write<detail::Outputs::existing>("assign", results, false, out...); },
             outs.tensors);
}

/// The same as `out.assign(x)`.
template <class T, Backend B, Operand X>
void assign(const Tensor<T, B>& out, const X& x) {
  out.assign(x);
}

}  // namespace tensorkit
