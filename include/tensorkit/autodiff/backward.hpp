#pragma once

// Formulas that differentiate a formula, by one sweep forward and one back over its values, inside the kernel.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <tensorkit/autodiff/pruning.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/fault.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/op.hpp>
#include <tensorkit/ir/reindex.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#pragma clang attribute push(__attribute__((flatten)), apply_to = function)
#endif

namespace tensorkit::detail {

template <std::size_t K, class V, std::size_t N>
__attribute__((host, device)) V gradient_of(const Gradients<V, N>& gradients) {
  return gradients.of[K];
}

template <std::size_t K, class V>
__attribute__((host, device)) V gradient_of(const V& gradient) {
  static_assert(K == 0, "backward of a functor with several operands must return tk::Gradients<V, N>");
  return gradient;
}

template <class Op>
inline constexpr bool is_scalar_only = true;

template <class Op>
  requires std::is_base_of_v<PointwiseOp, Op>
inline constexpr bool is_scalar_only<Op> = Op::scalar_only;

template <class Op>
concept Chooses = std::is_base_of_v<PointwiseOp, Op> && Op::chooses;

/// A product, in which a constant factor of 0 masks the gradient of the other.
template <class Op>
concept Scales = requires { Op::scales; };

// nvcc only warns if a user's function that is called here is for the host alone, and leaves the kernel empty.
#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_error 20011, 20014
#endif

/// The gradient of a functor's operand K, whose elements are of type X.
template <class Op, std::size_t K, class X>
struct Partial : PointwiseOp {
  static constexpr bool scalar_only = is_scalar_only<Op>;
  const Op& op;

  template <class V, class... Xs>
    requires requires(const Op& functor, V v, Xs... xs) { functor.backward(v, v, xs...); }
  __attribute__((host, device)) auto operator()(V grad, V y, Xs... xs) const {
    return math::convert<X>(gradient_of<K>(op.backward(grad, y, xs...)));
  }

#if defined(__CUDACC__)
  template <std::same_as<X>... Vs>
    requires requires(bool& holds, Vs... values) { Op::template backward_without_branches<K>(holds, values...); }
  __device__ static X without_branches(bool& holds, Vs... values) {
    return Op::template backward_without_branches<K>(holds, values...);
  }
#endif
};

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif

/// A gradient travels with a mask of the lanes that are `live`. A lane dies where the cotangent is zero or an op did
/// not choose its branch, and then adds nothing, even if a derivative further on is not finite.
struct StillLive : PointwiseOp {
  template <class M, class V>
  __attribute__((host, device)) M operator()(M live, V grad) const {
    return live && grad != V(0);
  }
};

struct IfLive : PointwiseOp {
  template <class M, class V>
  __attribute__((host, device)) V operator()(M live, V grad) const {
    return math::only_where(live, grad);
  }
};

struct AddGradients : PointwiseOp {
  static constexpr bool adds = true;

  template <class V>
  __attribute__((host, device)) V operator()(V a, V b) const {
    return math::add(a, b);
  }
};

/// A node's value, and its descendants' as far as the way back needs them. `pull` hands each wanted slot's gradient to
/// a sink. This primary template is for slots, and for whatever leads to no wanted slot.
template <class Node, int S, int W, std::uint32_t Wanted, class Context, bool IsWanted = leads_to<Node, S, Wanted>>
struct Trace {
  static constexpr bool is_wanted = IsWanted;
  typename Context::template Value<Compute<typename Node::value_type>> value;

  __attribute__((host, device)) explicit Trace(const Context& context)
      : value(Node::template evaluate<S, W>(context)) {}

  template <class G, class Live, class Sink>
  __attribute__((host, device)) void pull(const Context& /*context*/, const G& grad, const Live& live,
                                          Sink& sink) const {
    sink.template receive<S>(Context::apply(IfLive{}, live, grad));
  }
};

template <std::size_t K, class T>
struct Numbered {
  T trace;
};

template <class T, class Op, int S, int W, std::uint32_t Wanted, class Context, class Children, class Numbers>
struct AppliedTrace;

template <class T, class Op, int S, int W, std::uint32_t Wanted, class Context, class... Child, std::size_t... K>
struct AppliedTrace<T, Op, S, W, Wanted, Context, Placement<Child...>, std::index_sequence<K...>> {
  template <class C>
  using TraceOf = Trace<typename C::type, S + C::slot, W + C::param, Wanted, Context>;
  template <class C>
  using ScalarOf = Compute<typename C::type::value_type>;
  static_assert(
      requires(const Op& op, Compute<T> y, ScalarOf<Child>... xs) { op.backward(y, y, xs...); },
      "this functor cannot be differentiated: give it backward(grad, y, operands...), or detach its operands");

  struct Children : Numbered<K, TraceOf<Child>>... {};

  static constexpr bool is_wanted = true;
  static constexpr int wanted_children = (int{TraceOf<Child>::is_wanted} + ...);
  Children children;
  typename Context::template Value<Compute<T>> value;

  __attribute__((host, device)) explicit AppliedTrace(const Context& context)
      : children{{TraceOf<Child>(context)}...},
        value(Context::apply(object_at<Op>(context.params + W), child<K>(children).value...)) {}

  template <std::size_t I, class C>
  __attribute__((host, device)) static const C& child(const Numbered<I, C>& numbered) {
    return numbered.trace;
  }

  template <class G, class Live, class Sink>
  __attribute__((host, device)) void pull(const Context& context, const G& grad, const Live& live, Sink& sink) const {
    (pull_child<K, Child>(context, grad, live, sink), ...);
  }

  template <std::size_t I, class C, class G, class Live, class Sink>
  __attribute__((host, device)) void pull_child([[maybe_unused]] const Context& context, [[maybe_unused]] const G& grad,
                                                [[maybe_unused]] const Live& live, [[maybe_unused]] Sink& sink) const {
    if constexpr (TraceOf<C>::is_wanted) {
      const Partial<Op, I, ScalarOf<C>> partial{{}, object_at<Op>(context.params + W)};
      const auto own = Context::apply(partial, grad, value, child<K>(children).value...);
      constexpr bool is_masked =
          Scales<Op> && wanted_children == 1 && !is_slot<typename C::type> && !is_unread<typename C::type>;
      if constexpr (Chooses<Op> || is_masked) {
        child<I>(children).pull(context, own, Context::apply(StillLive{}, live, own), sink);
      } else {
        child<I>(children).pull(context, own, live, sink);
      }
    }
  }
};

template <class T, class Op, class... Nodes, int S, int W, std::uint32_t Wanted, class Context>
struct Trace<Apply<T, Op, Nodes...>, S, W, Wanted, Context, true>
    : AppliedTrace<T, Op, S, W, Wanted, Context, typename Apply<T, Op, Nodes...>::Children,
                   std::index_sequence_for<Nodes...>> {
  __attribute__((host, device)) explicit Trace(const Context& context) : Trace::AppliedTrace(context) {}
};

/// A check passes its operand and the gradient on, and reports for the gradient as it would for the value.
template <class T, Requirement R, class Node, int S, int W, std::uint32_t Wanted, class Context>
struct Trace<Apply<T, CheckValue<R>, Node>, S, W, Wanted, Context, true> : Trace<Node, S, W, Wanted, Context, true> {
  __attribute__((host, device)) explicit Trace(const Context& context)
      : Trace<Node, S, W, Wanted, Context, true>(context) {
    Context::apply(CheckValue<R>::reporter(context.fault), this->value, context.active());
  }
};

template <class Source, class Index, int S, int W, std::uint32_t Wanted, class Context>
struct Trace<Reindex<Source, Index>, S, W, Wanted, Context, true> {
  using Node = Reindex<Source, Index>;
  static constexpr bool is_wanted = true;
  Shifted<Context, S> shifted;
  Trace<Source, S, W + Node::source_param, Wanted, Shifted<Context, S>> source;
  typename Context::template Value<Compute<typename Node::value_type>> value;

  __attribute__((host, device)) explicit Trace(const Context& context)
      : shifted(Node::template shift<S, W>(context)), source(shifted), value(source.value) {}

  template <class G, class Live, class Sink>
  __attribute__((host, device)) void pull(const Context& /*context*/, const G& grad, const Live& live,
                                          Sink& sink) const {
    source.pull(shifted, grad, live, sink);
  }
};

/// Adds up the gradients of the slots in `chosen`.
template <class Lanes, class V, bool IsOnlyOne>
struct GradientSum {
  std::uint32_t chosen;
  typename Lanes::template Value<V> total;

  template <int S>
  __attribute__((host, device)) void receive(const typename Lanes::template Value<V>& grad) {
    if constexpr (IsOnlyOne) {
      total = grad;
    } else if ((chosen >> S & 1) != 0) {
      total = Lanes::apply(AddGradients{}, total, grad);
    }
  }
};

/// The gradient of some of F's slots, given the cotangent G of its value. Which slots hold the same tensor is known
/// only at run time, so the first parameter chooses among those in `Wanted`. F's slots and parameters come before G's.
template <class T, class F, std::uint32_t Wanted, class G>
struct Backward {
  using Self = Backward;
  using value_type = T;
  static constexpr Outline outline = Outline{.params = 1} + F::outline + G::outline;
  static constexpr std::uint32_t gradient_slots = Wanted;
  static constexpr int cotangent_slot = F::outline.slots;
  static constexpr int cotangent_param = 1 + F::outline.params;
  using Children = Placement<Placed<F, 0, 1>, Placed<G, cotangent_slot, cotangent_param>>;

  template <int S, int W, class Context>
  __attribute__((host, device)) static auto evaluate(const Context& context) {
    static_assert(S == 0 && W == 0);
    GradientSum<typename Context::Lanes, Compute<T>, (Wanted & (Wanted - 1)) == 0> sum{
        object_at<std::uint32_t>(context.params), Context::splat(Compute<T>{})};
    pull(context, sum);
    return sum.total;
  }

  /// Reads all slots, and then hands the gradient of each wanted one to `sink.receive<Slot>`, in order of slot.
  template <class Context, class Sink>
  __attribute__((host, device)) static void pull(const Context& context, Sink& sink) {
    const Trace<F, 0, 1, Wanted, Context> trace(context);
    const auto cotangent = G::template evaluate<cotangent_slot, cotangent_param>(context);
    trace.pull(context, cotangent, Context::apply(StillLive{}, Context::splat(true), cotangent), sink);
  }
};

struct PositionIfActive : PointwiseOp {
  template <class V, class M>
  __attribute__((host, device)) V operator()(V position, M active) const {
    return math::select(active, position, V(-1));
  }
};

/// Where one of F's reindexed slots is read, or -1 where it is not. The first parameter says which, among `Wanted`.
template <class F, std::uint32_t Wanted>
struct Locate {
  using Self = Locate;
  using value_type = std::int64_t;
  static constexpr Outline outline = Outline{.params = 1} + F::outline;

  template <int, int, class Context>
  __attribute__((host, device)) static auto evaluate(const Context& context) {
    auto found = Context::splat(std::int64_t{-1});
    search<0, 1>(static_cast<F*>(nullptr), context, found);
    return found;
  }

 private:
  template <int S, int W, class Node, class Context, class Found>
  __attribute__((host, device)) static void search(Node* /*node*/, [[maybe_unused]] const Context& context,
                                                   [[maybe_unused]] Found& found) {
    if constexpr (!leads_to<Node, S, Wanted>) {
    } else if constexpr (is_slot<Node>) {
      if ((object_at<std::uint32_t>(context.params) >> S & 1) != 0) {
        found = Context::apply(PositionIfActive{}, context.template position<S>(), context.active());
      }
    } else if constexpr (requires { Node::source_param; }) {
      search<S, W + Node::source_param>(static_cast<typename Node::SourceNode*>(nullptr),
                                        Node::template shift<S, W>(context), found);
    } else {
      search_children<S, W>(typename Node::Children{}, context, found);
    }
  }

  template <int S, int W, class... Child, class Context, class Found>
  __attribute__((host, device)) static void search_children(Placement<Child...> /*children*/, const Context& context,
                                                            Found& found) {
    (search<S + Child::slot, W + Child::param>(static_cast<typename Child::type*>(nullptr), context, found), ...);
  }
};

}  // namespace tensorkit::detail

#if defined(__clang__)
#pragma clang attribute pop
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
