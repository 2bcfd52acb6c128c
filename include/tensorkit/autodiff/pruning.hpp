#pragma once

// Removes from a formula the values that its derivatives do not depend on. The gradient of `a + 2 * b` needs neither a
// nor b, so a plan need not keep them, load them or compute them again.
//
// An op opts in with `gradient_reads`, which has for each operand the set of operands that its gradient reads. Such a
// gradient must not read the op's result, unless its set has all bits. It is a std::array, because nvcc and the host
// compiler disagree on when a template's array of unknown bound gets its size, and would then name different kernels.

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reindex.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::detail {

/// Whether a node whose first slot is S leads to one of the `Wanted` slots.
template <class Node, int S, std::uint32_t Wanted>
inline constexpr bool leads_to =
    Floating<typename Node::value_type> && (Wanted >> S & ((1ULL << Node::outline.slots) - 1)) != 0;

/// Stands for a node whose value nothing depends on. It keeps the node's slots, by default as positions, which
/// take no memory.
template <class T, int Slots, int Params, bool AsPositions = true>
struct Unread {
  using Self = Unread;
  using value_type = T;
  template <class U>
  using As = Unread<U, Slots, Params, AsPositions>;
  static constexpr Outline outline{.slots = Slots,
                                   .params = Params,
                                   .positions = AsPositions ? static_cast<std::uint32_t>((1ULL << Slots) - 1) : 0,
                                   .widest = sizeof(Compute<T>)};

  template <int, int, class Context>
  __attribute__((host, device)) static auto evaluate(const Context& /*context*/) {
    return Context::splat(Compute<T>{});
  }
};

template <class Node>
inline constexpr bool is_unread = false;

template <class T, int Slots, int Params, bool AsPositions>
inline constexpr bool is_unread<Unread<T, Slots, Params, AsPositions>> = true;

template <class Node>
struct Unpruned : std::type_identity<Node> {
  static constexpr std::uint32_t unread = 0;
};

/// `Node` for the gradients of its `Wanted` slots, when nothing reads its own value. `unread` is the set of the slots
/// that it no longer reads. This primary template is for a node that has to stay as it is.
template <class Node, std::uint32_t Wanted,
          bool IsLeaf = (is_slot<Node> || !leads_to<Node, 0, Wanted>) && !Node::outline.can_fault>
struct Pruned : Unpruned<Node> {};

template <class Node, std::uint32_t Wanted>
struct Pruned<Node, Wanted, true> {
  using type = Unread<typename Plain<typename Node::value_type>::type, Node::outline.slots, Node::outline.params>;
  static constexpr std::uint32_t unread = type::outline.positions;
};

template <class T, class Op, std::uint32_t Wanted, class Children, class Numbers>
struct PrunedApply;

template <class T, class Op, std::uint32_t Wanted, class... Child, std::size_t... K>
struct PrunedApply<T, Op, Wanted, Placement<Child...>, std::index_sequence<K...>> {
  static constexpr std::uint32_t read =
      ((leads_to<typename Child::type, Child::slot, Wanted> ? Op::gradient_reads[K] : 0U) | ...);

  template <class C, std::size_t I>
  using Part = std::conditional_t<
      (read >> I & 1) != 0, Unpruned<typename C::type>,
      Pruned<typename C::type, static_cast<std::uint32_t>(Wanted >> C::slot & ((1ULL << C::type::outline.slots) - 1))>>;

  using type = Apply<T, Op, typename Part<Child, K>::type::Self...>;
  static constexpr std::uint32_t unread = ((Part<Child, K>::unread << Child::slot) | ...);
};

template <class T, class Op, class... Nodes, std::uint32_t Wanted>
  requires(Op::gradient_reads.size() == sizeof...(Nodes) && leads_to<Apply<T, Op, Nodes...>, 0, Wanted>)
struct Pruned<Apply<T, Op, Nodes...>, Wanted, false>
    : PrunedApply<T, Op, Wanted, typename Apply<T, Op, Nodes...>::Children, std::index_sequence_for<Nodes...>> {};

template <class Source, class Index, std::uint32_t Wanted>
  requires leads_to<Source, 0, Wanted>
struct Pruned<Reindex<Source, Index>, Wanted, false> {
  using type = Reindex<typename Pruned<Source, Wanted>::type::Self, Index>;
  static constexpr std::uint32_t unread = Pruned<Source, Wanted>::unread;
};

}  // namespace tensorkit::detail

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
