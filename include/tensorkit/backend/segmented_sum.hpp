#pragma once

// Adds rows of values to the rows of a table that their keys name, with the same bits on every run. It serves the
// gradients of lookups, `index_add` and `scatter_add`. This file has what the back ends share.
//
// The keys are sorted stably, so that the values of each row of the table form one segment. The sorted list is cut into
// pieces of equal length, which cost the same however skewed the keys are. A segment that lies within one piece is
// summed and written at once. One that crosses an end of the piece leaves a partial sum, and the partial sums are a
// shorter list of the same kind, which the next level takes.
//
//   level 0    a b b b | b b b b | b c d d | d e      writes a, c and e
//   level 1    - b b b | b d d -                      has two entries for each piece above
//   level 2    - b b -                                follows the level that writes d, and writes b

#include <bit>
#include <cstdint>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit::detail {

/// The type in which values of T are summed. Integers wrap.
template <class T>
using SumOf = std::conditional_t<NarrowFloat<T>, Compute<T>, std::conditional_t<Floating<T>, double, std::uint64_t>>;

/// The strides of an array of three dimensions, whose middle one counts the rows.
struct RowStrides {
  std::int64_t outer;
  std::int64_t row;
  std::int64_t inner;

  __attribute__((host, device)) std::int64_t at(std::int64_t o, std::int64_t r, std::int64_t i) const {
    return o * outer + r * row + i * inner;
  }
};

/// The values have the shape [outer, count, inner], and the table [outer, rows, inner]. No extent is 0.
struct TableLayout {
  std::int64_t outer;
  std::int64_t count;
  std::int64_t rows;
  std::int64_t inner;
  RowStrides values;
  RowStrides table;
};

enum class TableMode : bool {
  /// Every row of a contiguous table is written, if only with zeros. A key that names no row is skipped.
  overwrite,
  /// The sums are added to the rows that have any. If some key names no row, nothing is written.
  add
};

/// The elements of `values` and of `table` are of type T, or of Compute<T> where their size says so.
template <class T>
struct SegmentedSum {
  TableLayout layout;
  const std::int64_t* keys;
  const void* values;
  int value_size;
  void* table;
  int table_size;
  /// Multiplies each value, in the mode `add`.
  SumOf<T> scale = 1;
};

/// A key in the high bits, and the position of its row of values in the low bits. Sorting these is a stable sort.
using SortEntry = std::uint64_t;

struct EntryFormat {
  int position_bits;
  int key_bits;
  /// The key of an entry that goes to no row. It is the greatest.
  std::int64_t no_row;

  static EntryFormat of(std::int64_t count, std::int64_t rows) {
    const auto bits = [](std::int64_t x) { return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(x))); };
    const EntryFormat format{bits(count - 1), bits(rows), rows};
    if (format.position_bits + format.key_bits > 64) {
      fail<ShapeError>("scatter", count, " indices into ", rows, " rows are too many to sort");
    }
    return format;
  }

  __attribute__((host, device)) SortEntry pack(std::int64_t key, std::int64_t position) const {
    return static_cast<SortEntry>(key < 0 || key > no_row ? no_row : key) << position_bits |
           static_cast<SortEntry>(position);
  }
  __attribute__((host, device)) std::int64_t key(SortEntry entry) const {
    return static_cast<std::int64_t>(entry >> position_bits);
  }
  __attribute__((host, device)) std::int64_t position(SortEntry entry) const {
    return static_cast<std::int64_t>(entry & ((SortEntry{1} << position_bits) - 1));
  }
};

/// A list in which equal keys are adjacent.
struct EntryList {
  EntryFormat format;
  const SortEntry* entries;
  std::int64_t count;

  __attribute__((host, device)) std::int64_t key_at(std::int64_t i) const { return format.key(entries[i]); }

  /// The key of the segment that has both entry `i` and the one before it, or `no_row`.
  __attribute__((host, device)) std::int64_t key_across(std::int64_t i) const {
    const std::int64_t before = key_at(i == 0 ? i : i - 1);
    const std::int64_t after = key_at(i == count ? i - 1 : i);
    return i != 0 && i != count && before == after ? after : format.no_row;
  }

  /// A binary search, for a list that is sorted.
  __attribute__((host, device)) bool has_key(std::int64_t key) const {
    std::int64_t low = 0;
    for (std::int64_t high = count; low < high;) {
      const std::int64_t middle = (low + high) / 2;
      if (key_at(middle) < key) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low < count && key_at(low) == key;
  }

  /// For a list that is sorted.
  __attribute__((host, device)) bool has_bad_key() const { return key_at(count - 1) == format.no_row; }
};

/// The entries from `begin` up to `end`. `head` is the key of a segment that began before them, and `tail` that of one
/// that goes on after them. Either may be `no_row`.
struct SumPiece {
  std::int64_t begin;
  std::int64_t end;
  std::int64_t head;
  std::int64_t tail;
};

/// One level of the sum. Piece p leaves the partial sum of its head in row 2p of `partials`, and that of its tail in
/// row 2p + 1. If they are one segment, the second is zero.
template <class T>
struct SumLevel {
  /// Its count and its strides of values are this level's own.
  SegmentedSum<T> job;
  EntryList list;
  std::int64_t piece_length;
  std::int64_t pieces;
  /// The list and the values of the next level. There is none after a level of one piece.
  SortEntry* next_entries;
  SumOf<T>* partials;

  __attribute__((host, device)) RowStrides partial_strides() const {
    return {2 * pieces * job.layout.inner, job.layout.inner, 1};
  }

  __attribute__((host, device)) SumPiece piece(std::int64_t p) const {
    const std::int64_t begin = p * piece_length;
    const std::int64_t end = p + 1 == pieces ? list.count : begin + piece_length;
    return {begin, end, list.key_across(begin), list.key_across(end)};
  }

  __attribute__((host, device)) void list_partials(std::int64_t p, const SumPiece& piece) const {
    if (pieces == 1) return;
    next_entries[2 * p] = list.format.pack(piece.head, 2 * p);
    next_entries[2 * p + 1] = list.format.pack(piece.tail, 2 * p + 1);
  }

  bool is_last() const { return pieces == 1; }

  SumLevel next() const {
    SumLevel level = *this;
    level.job.values = partials;
    level.job.value_size = sizeof(SumOf<T>);
    level.job.layout.values = partial_strides();
    level.job.layout.count = level.list.count = 2 * pieces;
    level.list.entries = next_entries;
    level.pieces = divide_up(2 * pieces, piece_length);
    level.next_entries += 2 * pieces;
    level.partials += 2 * pieces * job.layout.outer * job.layout.inner;
    return level;
  }
};

/// The number of rows of partial sums over all levels. A piece must be longer than 3 for the levels to shrink.
inline std::int64_t partial_rows(std::int64_t count, std::int64_t piece_length) {
  const std::int64_t pieces = divide_up(count, piece_length);
  return pieces == 1 ? 0 : 2 * pieces + partial_rows(2 * pieces, piece_length);
}

}  // namespace tensorkit::detail

#pragma GCC diagnostic pop
