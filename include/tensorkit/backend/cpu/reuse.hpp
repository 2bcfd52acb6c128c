#pragma once

// A formula often repeats what a reduction has just folded, as softmax does its exponentials. Such a formula gets a
// second loop, which reads those values from the cache.

#include <cstddef>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cpu/map_loop.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/expr/formula.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::detail::cpu {

/// Stands for `Part`, whose values are in its first slot. It has as many slots and words, so that others keep their
/// numbers.
template <class Part>
struct Reused {
  using value_type = typename Part::value_type;
  using Values = Slot<Compute<value_type>>;
  static constexpr Outline outline =
      Values::outline + Outline{.slots = Part::outline.slots - 1, .words = Part::outline.words};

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

/// Finds the first part below a formula's root that one of `Stages` folds. `type` is the formula with that reused.
template <class F, class... Stages>
struct ReuseIn {
  static constexpr bool found = false;
};

template <class Node>
struct ReuseOf {
  static constexpr bool found = true;
  static constexpr int slot = 0;
  static constexpr int word = 0;
  using Part = Node;
  using type = Reused<Node>;
};

template <class Node, class... Stages>
using ReuseAt = std::conditional_t<is_worth_reusing<Node> &&
                                       ((Stages::reduces && std::is_same_v<typename Stages::Formula, Node>) || ...),
                                   ReuseOf<Node>, ReuseIn<Node, Stages...>>;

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
  static constexpr int word = ((Below::word + words_of<Op>)+... + Before::outline.words);
  using Part = typename Below::Part;
  using type = Apply<T, Op, Before..., typename Below::type, After...>;
};

template <class T, class Op, class... Nodes, class... Stages>
struct ReuseIn<Apply<T, Op, Nodes...>, Stages...> : ReuseAmong<Apply<T, Op>, Placement<Nodes...>, Stages...> {};

/// A step's second loop, if it has one, and the part that it leaves out: that part's own loop, and where it begins.
struct Reuse {
  Loop map = nullptr;
  const Outline* outline = nullptr;
  Loop part = nullptr;
  int slot = 0;
  int word = 0;
};

template <class F, class Part, int S, int W>
Reuse reuse_code() {
  return {compiled_loop<MapBody<F>>(), &F::outline, compiled_loop<MapBody<Part>>(), S, W};
}

template <class Found>
constexpr auto reuse_maker() -> Reuse (*)() {
  if constexpr (Found::found) {
    return &reuse_code<typename Found::type, typename Found::Part, Found::slot, Found::word>;
  } else {
    return nullptr;
  }
}

}  // namespace tensorkit::detail::cpu

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
