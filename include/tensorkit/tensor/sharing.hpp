#pragma once

// Divides an expression into stages at its cut points (ir/cut_points.hpp), so that equal values are computed once.
//
// An expression stays one tree while it is built, which keeps views and indexing free. It is divided when it becomes
// the formula of a stage, since any of its values may be mentioned again later. The roots of an evaluation have no
// later, so they are cut only where another root or some stage has a part of the same type.
//
// A part that depends on a variable gets a pullback of its own. The reverse sweep so adds up the cotangents of all
// mentions, and differentiates the part once.

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/cut_points.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/interning.hpp>
#include <tensorkit/ir/known_result.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/tensor/as_lazy.hpp>
#include <tensorkit/tensor/lazy.hpp>
#include <tensorkit/tensor/sliced_values.hpp>

namespace tensorkit::detail {

/// Lets gradients pass from `value`, one whole stage, to the variables of `x`. `rule(cotangent of value)` gives the
/// cotangent of `x`. Defined in autodiff/pullback.hpp.
template <class Value, class X, class Rule>
auto attach_pullback(const Value& value, const X& x, const Rule& rule);

struct PassCotangent {
  template <class G>
  G operator()(const G& cotangent) const {
    return cotangent;
  }
};

/// Copies slots and parameters from one formula to another, and moves on in both.
struct Transfer {
  const Binding* from_slots;
  const Param* from_params;

  [[gnu::noinline]] void copy(int slot_count, int param_count, Binding*& slots, Param*& params) {
    for (int s = 0; s < slot_count; ++s) *slots++ = *from_slots++;
    for (int w = 0; w < param_count; ++w) *params++ = *from_params++;
  }
};

/// Makes the stage of one part, whose formula F has been divided already.
template <class F, std::uint32_t Tracked, class B, bool FromReductions, bool IsTracked = Tracked != 0>
struct SharedStage {
  using Stages = TypeSet<MapStage<F>>;

  /// The result broadcasts to the shape of `data`.
  static Binding make(const char* op, const FormulaData& data, const void* /*backend*/) {
    const Shape shape = varying_shape(data.shape, data.slots, F::outline.slots);
    return interned_stage(op, stage_info<MapStage<F>>, {shape, data.slots, data.params});
  }
};

template <class F, std::uint32_t Tracked, class B, bool FromReductions>
struct SharedStage<F, Tracked, B, FromReductions, true> {
  using Value = ResultOf<typename F::value_type, B, TypeSet<>, FromReductions>;
  using X = LazyOf<typename WithKnownResult<F>::type, B, TypeSet<>, Tracked, FromReductions>;
  using Attached = decltype(attach_pullback(std::declval<Value>(), std::declval<X>(), PassCotangent{}));
  using Stages = Union<TypeSet<MapStage<F>>, typename Parts<Attached>::Stages>;

  static Binding make(const char* op, const FormulaData& data, const void* erased) {
    const B& backend = *static_cast<const B*>(erased);
    const Binding result = SharedStage<F, 0, B, false>::make(op, data, erased);
    const Shape& shape = result.stage()->domain;
    const auto value = bind_slot<Value>(result, shape, backend);
    if (auto known = Interner::find(&type_tag<X>, Parts<Value>::Formula::outline, data_of(value))) {
      return bind_result(std::move(known), shape);
    }
    auto x = blank<X>(shape, backend);
    auto& bound = Internals::bound(x);
    Binding* slots = bound.slots;
    Param* params = bound.params;
    Transfer{data.slots, data.params}.copy(F::outline.slots, F::outline.params, slots, params);
    if constexpr (Parts<X>::Formula::outline.slots > F::outline.slots) *slots = result;
    Binding tracked = *data_of(attach_pullback(value, x, PassCotangent{})).slots;
    Interner::remember(&type_tag<X>, tracked);
    return tracked;
  }
};

/// The result of a part that was `Node` before it was divided into F. One that checks values must not see those that
/// were sliced away.
template <class Stage, class Node, class F>
Binding part_result(const char* op, const FormulaData& data, const void* backend) {
  if constexpr (F::outline.slots == 0 || Node::outline.can_fault || Node::outline.has_effects) {
    return Stage::make(op, data, backend);
  } else {
    return stage_of_whole({&Stage::make, op, backend, F::outline.slots, Node::outline.cost}, data);
  }
}

/// Chooses every cut point. Any other choice is the TypeSet of the subtrees to cut.
struct AllCuts {};

template <class Node, class Chosen>
inline constexpr bool is_chosen = Residue<Node>::is_cut;

template <class Node, class... Chosen>
inline constexpr bool is_chosen<Node, TypeSet<Chosen...>> = (std::is_same_v<Node, Chosen> || ...);

/// What the division of one expression passes down its tree.
template <class B>
struct Division : Transfer {
  const char* op;
  const Shape& shape;
  const B& backend;
};

/// `Node` with a slot in place of each chosen subtree below its root. `append` makes their stages, and writes the slots
/// and parameters of the new formula. This primary template is for a node with nothing to replace.
template <class Node, std::uint32_t Tracked, class B, class Chosen, bool HasCuts = Residue<Node>::has_cuts_below>
struct DividedBelow {
  using Formula = Node;
  using Stages = TypeSet<>;
  static constexpr std::uint32_t tracked = Tracked;

  static void append(Division<B>& division, Binding*& slots, Param*& params) {
    division.copy(Node::outline.slots, Node::outline.params, slots, params);
  }
};

/// The same, where the root may be replaced too.
template <class Node, std::uint32_t Tracked, class B, class Chosen, bool IsCut = is_chosen<Node, Chosen>>
struct Divided : DividedBelow<Node, Tracked, B, Chosen> {};

template <class Node, std::uint32_t Tracked, class B, class Chosen>
struct Divided<Node, Tracked, B, Chosen, true> {
  using Part = DividedBelow<Node, Tracked, B, AllCuts>;
  using F = typename Part::Formula::Self;
  using Stage = SharedStage<F, Part::tracked, B, false>;
  using Formula = Slot<Compute<typename Node::value_type>, typename Node::value_type>;
  using Stages = Union<typename Part::Stages, typename Stage::Stages>;
  static constexpr std::uint32_t tracked = Tracked != 0 ? 1 : 0;

  static void append(Division<B>& division, Binding*& slots, Param*& /*params*/) {
    Binding own_slots[F::outline.slots];
    Param own_params[F::outline.params + 1] = {};
    Binding* next_slot = own_slots;
    Param* next_param = own_params;
    Part::append(division, next_slot, next_param);
    *slots++ = part_result<Stage, Node, F>(division.op, {division.shape, own_slots, own_params}, &division.backend);
  }
};

/// A functor of nodes that have been divided.
template <class T, class Op, class... Children>
struct Rejoined {
  using Formula = Apply<T, Op, typename Children::Formula::Self...>;
  using Stages = Union<typename Children::Stages...>;

  static constexpr std::uint32_t joined_tracking() {
    std::uint32_t joined = 0;
    int slot = 0;
    ((joined |= Children::tracked << slot, slot += Children::Formula::outline.slots), ...);
    return joined;
  }

  template <class B>
  static void append(Division<B>& division, Binding*& slots, Param*& params) {
    division.copy(0, params_of<Op>, slots, params);
    (Children::append(division, slots, params), ...);
  }
};

template <class T, class Op, std::uint32_t Tracked, class B, class Chosen, class Children>
struct DividedChildren;

template <class T, class Op, std::uint32_t Tracked, class B, class Chosen, class... Child>
struct DividedChildren<T, Op, Tracked, B, Chosen, Placement<Child...>>
    : Rejoined<T, Op,
               Divided<typename Child::type::Self, (Tracked >> Child::slot) & first_members(Child::type::outline.slots),
                       B, Chosen>...>{};

template <class T, class Op, class... Nodes, std::uint32_t Tracked, class B, class Chosen>
struct DividedBelow<Apply<T, Op, Nodes...>, Tracked, B, Chosen, true>
    : DividedChildren<T, Op, Tracked, B, Chosen, typename Apply<T, Op, Nodes...>::Children> {
  static constexpr std::uint32_t tracked = DividedBelow::DividedChildren::joined_tracking();
};

/// Whether an operand has cut points that are worth a stage. The values that come from reductions alone are too few.
template <class X>
inline constexpr bool is_divisible = false;

template <class F, class B, class S, std::uint32_t Tracked>
inline constexpr bool is_divisible<Lazy<F, B, S, Tracked, false>> = has_cuts<F>;

/// `e` as `Rule`, which is a `Divided` or a `DividedBelow`, rewrites it.
template <class Rule, class E>
auto rewritten(const char* op, const E& e) {
  using B = typename E::backend_type;
  auto result = blank<LazyOf<typename Rule::Formula, B, Union<StagesOf<E>, typename Rule::Stages>, Rule::tracked>>(
      e.shape(), e.backend());
  auto& bound = Internals::bound(result);
  Division<B> division{{data_of(e).slots, data_of(e).params}, op, e.shape(), e.backend()};
  Binding* slots = bound.slots;
  Param* params = bound.params;
  Rule::append(division, slots, params);
  return result;
}

/// An operand with a slot in place of each chosen subtree.
template <class Chosen = AllCuts, class X>
decltype(auto) divided([[maybe_unused]] const char* op, const X& x) {
  if constexpr (is_divisible<X> && !std::is_same_v<Chosen, TypeSet<>>) {
    using B = typename Plain<typename X::backend_type>::type;
    return rewritten<Divided<typename Parts<X>::Formula::Self, Parts<X>::tracked, B, Chosen>>(op, x);
  } else {
    return x;
  }
}

/// The same for an expression whose root is about to become a stage in any case. The result is a Lazy.
template <class E>
decltype(auto) divided_below_root(const char* op, const E& e) {
  if constexpr (is_divisible<E> && Residue<FormulaOf<E>>::has_cuts_below) {
    using B = typename Plain<typename E::backend_type>::type;
    return rewritten<DividedBelow<typename Parts<E>::Formula::Self, Parts<E>::tracked, B, AllCuts>>(op, e);
  } else {
    return lazy(op, e);
  }
}

/// `e` as one slot, whose stage other mentions of `e` share.
template <class E>
auto shared(const char* op, const E& e) {
  const auto& part = divided_below_root(op, e);
  using P = Parts<std::remove_cvref_t<decltype(part)>>;
  using B = typename Plain<typename E::backend_type>::type;
  using T = typename Plain<typename E::value_type>::type;
  using Stage = SharedStage<typename P::Formula::Self, P::tracked, B, P::from_reductions>;
  using Result = LazyOf<Slot<Compute<T>, T, P::from_reductions>, B, Union<typename P::Stages, typename Stage::Stages>,
                        (P::tracked != 0 ? 1 : 0), P::from_reductions>;
  return bind_slot<Result>(part_result<Stage, FormulaOf<E>, typename P::Formula>(op, data_of(part), &part.backend()),
                           part.shape(), part.backend());
}

/// The cut points and the stages of one root, which may be any operand.
template <class X>
struct RootParts {
  using Points = Placement<>;
  using Stages = TypeSet<>;
};

template <class F, class B, class S, std::uint32_t Tracked, bool FromReductions>
struct RootParts<Lazy<F, B, S, Tracked, FromReductions>> {
  using Points = typename CutPoints<F, 0, 0, has_cuts<F> && !FromReductions>::type;
  using Stages = S;
};

template <class Stage, class Stages>
inline constexpr bool is_among = false;

template <class Stage, class... Stages>
inline constexpr bool is_among<Stage, TypeSet<Stages...>> = (std::is_same_v<Stage, Stages> || ...);

template <class B, class Points, class... Xs>
struct SharedCutsAmong;

template <class B, class... Points, class... Xs>
struct SharedCutsAmong<B, Placement<Points...>, Xs...> {
  template <class Node>
  struct Choice {
    using Stage = MapStage<typename DividedBelow<Node, 0, B, AllCuts>::Formula::Self>;
    static constexpr bool is_shared =
        mentions_of<Node, Points...> > 1 || (is_among<Stage, typename RootParts<Xs>::Stages> || ...);
    using type = std::conditional_t<is_shared, TypeSet<Node>, TypeSet<>>;
  };

  using type = Union<typename Choice<typename Points::type::Self>::type...>;
};

/// The subtrees to cut in roots that are evaluated together: those whose type occurs twice, or also as a stage.
template <class B, class... Xs>
using SharedCuts =
    typename SharedCutsAmong<typename Plain<B>::type,
                             decltype((Placement<>{} + ... + typename RootParts<Xs>::Points{})), Xs...>::type::Self;

}  // namespace tensorkit::detail
