#pragma once

// A table of the Reindex nodes of a formula, for code that is not a template. With it the host can tell where a slot is
// read without evaluating the formula, as long as the indices are simple.

#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/ir/reindex.hpp>

namespace tensorkit::detail {

/// How an index goes on beyond its dimension. It is `slope * position + offset`, with the first of each pair before the
/// dimension and the second after it.
struct Extension {
  std::int64_t slope[2];
  std::int64_t offset[2];
};

/// A Reindex node, and where its slots and parameters are among a formula's. Its source has the slots from `first_slot`
/// up to `index_slot`, and its index those from there up to `end_slot`.
struct Reindexing {
  /// `cat` is indexed by a position, `pad` and `roll` by a padded position, and `index_select` by a slot.
  enum class Index : std::uint8_t { position, padded_position, slot, computed };

  Index index;
  int first_slot;
  int index_slot;
  int end_slot;
  int param;
  int index_param;

  constexpr bool holds(int slot) const { return first_slot <= slot && slot < index_slot; }
  constexpr bool depends_on_data() const { return index >= Index::slot; }
  constexpr std::uint32_t source_slots() const { return first_members(index_slot) - first_members(first_slot); }
  constexpr std::uint32_t index_slots() const { return first_members(end_slot) - first_members(index_slot); }
  constexpr int stride_param(int slot) const { return param + 1 + (slot - first_slot); }

  std::int64_t extent(const Param* params) const { return object_at<std::int64_t>(params + param); }
  /// How far a slot of the source moves for each unit of the index.
  std::int64_t stride(const Param* params, int slot) const {
    return object_at<std::int64_t>(params + stride_param(slot));
  }

  /// The index at a position.
  std::int64_t index_at(const Param* params, std::int64_t position) const {
    return index == Index::padded_position ? object_at<PadIndex>(params + index_param)(position) : position;
  }

  /// Every mode of padding is affine on each side.
  Extension extension(const Param* params) const {
    Extension result{};
    for (const int side : {0, 1}) {
      const std::int64_t edge = side == 0 ? -1 : extent(params);
      const std::int64_t outward = side == 0 ? -1 : 1;
      result.slope[side] = (index_at(params, edge + outward) - index_at(params, edge)) * outward;
      result.offset[side] = index_at(params, edge) - result.slope[side] * edge;
    }
    return result;
  }
};

template <class Index>
inline constexpr Reindexing::Index index_kind_of =
    std::is_same_v<Index, Position<>>                                  ? Reindexing::Index::position
    : std::is_same_v<Index, Apply<std::int64_t, PadIndex, Position<>>> ? Reindexing::Index::padded_position
    : std::is_same_v<Index, Slot<std::int64_t, std::int64_t, true>>    ? Reindexing::Index::slot
                                                                       : Reindexing::Index::computed;

/// The Reindex nodes of a formula, each before those that it holds.
struct Reindexings {
  /// The most nodes around a slot that is `simply_indexed`.
  static constexpr int max_depth = 4;

  Reindexing of[32] = {};
  int count = 0;
  /// The slots whose elements are fetched at simple indices only. A back end may load those before the formula runs.
  std::uint32_t simply_indexed = 0;
  /// The size of each one's elements.
  std::uint8_t sizes[32] = {};

  constexpr int narrowest() const {
    int size = 8;
    for (const int own : sizes) size = own != 0 && own < size ? own : size;
    return size;
  }

  /// The slots that are read at an index which depends on data.
  constexpr std::uint32_t looked_up() const {
    std::uint32_t slots = 0;
    for (int n = 0; n < count; ++n) slots |= of[n].depends_on_data() ? of[n].source_slots() : 0;
    return slots;
  }

  /// The slots of the indices that move any of `slots`.
  constexpr std::uint32_t indices_for(std::uint32_t slots) const {
    std::uint32_t indices = 0;
    for (int n = 0; n < count; ++n) indices |= (of[n].source_slots() & slots) != 0 ? of[n].index_slots() : 0;
    return indices;
  }

  template <class F>
  static constexpr Reindexings in() {
    Reindexings list;
    list.add(static_cast<F*>(nullptr), 0, 0);
    return list;
  }

 private:
  template <class Node>
  constexpr void add(const Node* /*node*/, [[maybe_unused]] int slot, [[maybe_unused]] int param) {
    if constexpr (requires { typename Node::Children; })
      add(static_cast<typename Node::Children*>(nullptr), slot, param);
  }

  template <class... Child>
  constexpr void add(const Placement<Child...>* /*children*/, [[maybe_unused]] int slot, [[maybe_unused]] int param) {
    (add(static_cast<typename Child::type*>(nullptr), slot + Child::slot, param + Child::param), ...);
  }

  template <class Source, class Index>
  constexpr void add(const Reindex<Source, Index>* /*node*/, int slot, int param) {
    using Whole = Reindex<Source, Index>;
    of[count++] = {index_kind_of<Index>,        slot,  slot + Whole::source_slots,
                   slot + Whole::outline.slots, param, param + Whole::index_param};
    add(static_cast<Source*>(nullptr), slot, param + Whole::source_param);
    add(static_cast<Index*>(nullptr), slot + Whole::source_slots, param + Whole::index_param);
  }

  template <class Stored, class T, bool Uniform>
  constexpr void add(const Slot<Stored, T, Uniform>* /*node*/, int slot, int /*param*/) {
    int depth = 0;
    for (int n = 0; n < count; ++n) {
      if (of[n].holds(slot)) depth += of[n].index == Reindexing::Index::computed ? max_depth + 1 : 1;
    }
    if (depth == 0 || depth > max_depth) return;
    simply_indexed |= 1U << slot;
    sizes[slot] = sizeof(Stored);
  }
};

template <class F>
inline constexpr Reindexings reindexings_of = Reindexings::in<F>();

}  // namespace tensorkit::detail
