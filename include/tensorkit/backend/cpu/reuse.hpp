#pragma once

// Common subexpression elimination between a reduction and a later step. Softmax sums exp(x - max), and then scales the
// same exp(x - max) by the sum. Computing it twice would nearly double the time.
//
// The templates here search a formula's type for a subtree that is also the formula of a reduction in the same
// evaluation. On a match the step gets a second microkernel, which loads that subtree's values from a buffer. Equal
// types may still read different tensors, so MapPlanner compares the inputs at run time before it uses the second
// microkernel.

#include <cstddef>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cpu/map_microkernel.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::detail::cpu {

/// A formula node that replaces the subtree `Part`, and loads its values from the first slot. It has as many slots and
/// parameters as `Part`, so that the rest of the formula keeps its numbering.
template <class Part>
struct Reused {
  using value_type = typename Part::value_type;
  using Values = Slot<Compute<value_type>>;
  static constexpr Outline outline =
      Values::outline + Outline{.slots = Part::outline.slots - 1, .params = Part::outline.params};

  template <int S, int W, class Context>
  __attribute__((host, device)) static auto evaluate(const Context& context) {
    return Values::template evaluate<S, W>(context);
  }
};

/// Whether a formula has more than one op, and so takes longer to compute than to store and load.
template <class F>
inline constexpr bool is_worth_reusing = false;

template <class T, class Op, class... Nodes>
inline constexpr bool is_worth_reusing<Apply<T, Op, Nodes...>> =
    (requires { typename Nodes::Children; } || ...) && (0 + ... + Nodes::outline.slots) > 0;

/// Finds the first subtree below the root of F that one of `Stages` reduces. If one is `found`, it is `Part`, its first
/// slot and parameter are `slot` and `param`, and `type` is F with that subtree replaced.
template <class F, class... Stages>
struct ReuseIn {
  static constexpr bool found = false;
};

/// The result of the search where `Node` itself matches.
template <class Node>
struct ReuseOf {
  static constexpr bool found = true;
  static constexpr int slot = 0;
  static constexpr int param = 0;
  using Part = Node;
  using type = Reused<Node>;
};

/// Tests `Node` itself, and then searches below it.
template <class Node, class... Stages>
using ReuseAt = std::conditional_t<is_worth_reusing<Node> &&
                                       ((Stages::reduces && std::is_same_v<typename Stages::Formula, Node>) || ...),
                                   ReuseOf<Node>, ReuseIn<Node, Stages...>>;

/// Searches the children of one node from left to right. `Before` is the node with the children that did not match, and
/// `After` lists the rest.
template <class Before, class After, class... Stages>
struct ReuseAmong {
  static constexpr bool found = false;
};

template <class T, class Op, class... Before, class Node, class... After, class... Stages>
  requires(!ReuseAt<Node, Stages...>::found)
struct ReuseAmong<Apply<T, Op, Before...>, Placement<Node, After...>, Stages...>
    : ReuseAmong<Apply<T, Op, Before..., Node>, Placement<After...>, Stages...> {};

template <class T, class Op, class... Before, class Node, class... After, class... Stages>
  requires(ReuseAt<Node, Stages...>::found)
struct ReuseAmong<Apply<T, Op, Before...>, Placement<Node, After...>, Stages...> {
  using Below = ReuseAt<Node, Stages...>;
  static constexpr bool found = true;
  static constexpr int slot = (Below::slot + ... + Before::outline.slots);
  static constexpr int param = ((Below::param + params_of<Op>)+... + Before::outline.params);
  using Part = typename Below::Part;
  using type = Apply<T, Op, Before..., typename Below::type, After...>;
};

template <class T, class Op, class... Nodes, class... Stages>
struct ReuseIn<Apply<T, Op, Nodes...>, Stages...> : ReuseAmong<Apply<T, Op>, Placement<Nodes...>, Stages...> {};

/// A step's second microkernel `map`, or null, and the outline of its formula. `part` is the microkernel of the
/// replaced subtree, which identifies it, and `slot` and `param` say where the subtree's inputs and parameters begin.
struct Reuse {
  Microkernel map = nullptr;
  const Outline* outline = nullptr;
  Microkernel part = nullptr;
  int slot = 0;
  int param = 0;
};

template <class F, class Part, int S, int W>
Reuse reuse_code() {
  return {compiled_microkernel<MapMicrokernel<F>>(), &F::outline, compiled_microkernel<MapMicrokernel<Part>>(), S, W};
}

template <class Found>
constexpr auto reuse_maker() -> Reuse (*)() {
  if constexpr (Found::found) {
    return &reuse_code<typename Found::type, typename Found::Part, Found::slot, Found::param>;
  } else {
    return nullptr;
  }
}

}  // namespace tensorkit::detail::cpu

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
