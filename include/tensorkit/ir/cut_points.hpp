#pragma once

// Where a formula is divided into stages so that a value that is used twice is computed once.
//
// A formula is a tree, in which a named value appears once for each mention. Going up from the leaves, a subtree is a
// cut point if the instructions since the last cut reach `min_shared_cost`. That depends on nothing but the subtree, so
// all mentions of a value are cut alike, and merging equal stages turns the tree into the graph that was written. In
// `tanh(a * x) * b + tanh(a * x)` both `tanh` nodes are cut points, and `p * b + p` is left.

#include <cstddef>
#include <cstring>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// Passing a value from step to step takes a few instructions, so a much cheaper one is better computed again.
inline constexpr int min_shared_cost = 14;

/// What is left of a subtree once the cut points below its root are taken out. This primary template is for the nodes
/// that are never entered. Indexing is among them, since it evaluates its source at other elements.
template <class Node>
struct Residue {
  static constexpr int cost = Node::outline.cost;
  static constexpr bool is_cut = false;
  static constexpr bool has_cuts_below = false;
};

template <class T, class Op, class... Nodes>
  requires(Apply<T, Op, Nodes...>::outline.cost >= min_shared_cost)
struct Residue<Apply<T, Op, Nodes...>> {
  static constexpr Outline outline = Apply<T, Op, Nodes...>::outline;
  static constexpr int cost = (cost_of_op<Op>() + ... + (Residue<Nodes>::is_cut ? 0 : Residue<Nodes>::cost));
  static constexpr bool is_cut = cost >= min_shared_cost && Floating<T> && outline.slots > 0 && !outline.has_effects;
  static constexpr bool has_cuts_below = ((Residue<Nodes>::is_cut || Residue<Nodes>::has_cuts_below) || ...);
};

template <class Node>
inline constexpr bool has_cuts = Residue<Node>::is_cut || Residue<Node>::has_cuts_below;

// Only ever named in decltype.
template <class... First, class... Second>
Placement<First..., Second...> operator+(Placement<First...>, Placement<Second...>);

/// The cut points in a list of placed nodes, which is itself placed at slot S and parameter W.
template <class Nodes, int S = 0, int W = 0>
struct CutPointsAmong;

template <class Node, int S, int W, bool HasCuts = has_cuts<Node>>
struct CutPoints : std::type_identity<Placement<>> {};

template <class Node, int S, int W>
struct CutPoints<Node, S, W, true> {
  using Own = std::conditional_t<Residue<Node>::is_cut, Placement<Placed<Node, S, W>>, Placement<>>;
  using type = decltype(typename CutPointsAmong<typename Node::Children, S, W>::type{} + Own{});
};

template <class... Child, int S, int W>
struct CutPointsAmong<Placement<Child...>, S, W> {
  using type = decltype((Placement<>{} + ... +
                         typename CutPoints<typename Child::type, S + Child::slot, W + Child::param>::type{}));
};

/// The number of cut points that have the type `Node`.
template <class Node, class... Points>
inline constexpr int mentions_of = (0 + ... + int{std::is_same_v<Node, typename Points::type>});

/// One cut point of a formula, at run time.
struct Mention {
  /// Its address identifies the subtree's type.
  const Outline* outline;
  int slot;
  int param;
};

/// Whether two of the mentions have the same type, read the same elements, and have the same parameters.
[[gnu::noinline]] inline bool has_equal_mentions(const FormulaData& data, const Mention* first, const Mention* last) {
  for (const Mention* a = first; a != last; ++a) {
    for (const Mention* b = first; b != a; ++b) {
      bool same =
          a->outline == b->outline && std::memcmp(data.params + a->param, data.params + b->param,
                                                  sizeof(Param) * static_cast<std::size_t>(a->outline->params)) == 0;
      for (int s = 0; same && s < a->outline->slots; ++s) {
        same = data.slots[a->slot + s].Access::operator==(data.slots[b->slot + s]);
      }
      if (same) return true;
    }
  }
  return false;
}

/// Whether a formula that reads no stages would compute a costly value twice. `Points` are its cut points.
template <class... Points>
bool repeats_a_value([[maybe_unused]] const FormulaData& data, Placement<Points...> /*points*/) {
  if constexpr (((mentions_of<typename Points::type, Points...> > 1) || ...)) {
    static constexpr Mention mentions[] = {{&Points::type::outline, Points::slot, Points::param}...};
    return has_equal_mentions(data, mentions, mentions + sizeof...(Points));
  } else {
    return false;
  }
}

}  // namespace tensorkit::detail
