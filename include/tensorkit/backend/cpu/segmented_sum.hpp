#pragma once

// The segmented sum of backend/segmented_sum.hpp on the CPU. A task takes a range of columns through one piece, and
// keeps their sums on its stack. Pieces do not depend on the number of threads, so neither do the results.
//
// Many single elements that go to a small table, as in a histogram, are not worth sorting. Each range of them is summed
// into a table of its own, and those tables are added in order.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/segmented_sum.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail::cpu {

struct SumTuning {
  static constexpr std::int64_t piece_length = 256;
  /// A task's sums stay in the first-level cache.
  static constexpr std::int64_t task_columns = 1024;
  /// Compilers vectorise a loop of a constant length even at -O2.
  static constexpr std::int64_t unrolled_columns = 16;
  /// Rows of values are read in random order, so they are prefetched this many entries ahead.
  static constexpr std::int64_t prefetch_distance = 8;

  static constexpr std::int64_t clear_task_bytes = 64 << 10;
  /// Looking a shorter row up among the keys would cost more than writing it twice.
  static constexpr std::int64_t min_searched_row_bytes = 1024;

  /// The sort gives each task a range of at least this many entries, and has no more than `max_sort_ranges`.
  static constexpr std::int64_t min_sort_range = 16384;
  static constexpr std::int64_t max_sort_ranges = 64;
  /// A short list takes narrower digits, since each pass also goes through all values of a digit.
  static constexpr int min_digit_bits = 4;
  static constexpr int max_digit_bits = 11;

  /// A range has a table of its own only if it has this many values for each row, and the table stays in the cache.
  static constexpr std::int64_t values_for_each_row = 4;
  static constexpr std::int64_t max_private_rows = 65536;
};

/// A stable radix sort from the least significant digit. The result lies in `scratch`, which holds 2 * count entries.
[[gnu::noinline]] inline EntryList sort_entries(const EntryFormat& format, const std::int64_t* keys, std::int64_t count,
                                                SortEntry* scratch) {
  const std::int64_t widest = min(max(format.position_bits, SumTuning::min_digit_bits), SumTuning::max_digit_bits);
  const std::int64_t digit_bits = divide_up(format.key_bits, divide_up(format.key_bits, widest));
  const std::int64_t digits = std::int64_t{1} << digit_bits;
  const std::int64_t range = max(divide_up(count, SumTuning::max_sort_ranges), SumTuning::min_sort_range);
  const std::int64_t ranges = divide_up(count, range);
  const HostStorage table(static_cast<std::size_t>(ranges * digits) * sizeof(std::int64_t));
  auto* const places = static_cast<std::int64_t*>(table.data());
  SortEntry* from = scratch;
  SortEntry* to = scratch + count;
  for (std::int64_t low = 0; low < format.key_bits; low += digit_bits, std::swap(from, to)) {
    const auto digit_of = [shift = format.position_bits + low, digits](SortEntry entry) {
      return static_cast<std::int64_t>(entry >> shift) & (digits - 1);
    };
    for_each_task(ranges, count, [=](std::int64_t r) {
      std::int64_t* const counts = places + r * digits;
      std::memset(counts, 0, static_cast<std::size_t>(digits) * sizeof(std::int64_t));
      for (std::int64_t i = r * range, last = min(i + range, count); i < last; ++i) {
        if (low == 0) from[i] = format.pack(keys[i], i);
        ++counts[digit_of(from[i])];
      }
    });
    for (std::int64_t digit = 0, total = 0; digit < digits; ++digit) {
      for (std::int64_t r = 0; r < ranges; ++r) total += std::exchange(places[r * digits + digit], total);
    }
    for_each_task(ranges, count, [=](std::int64_t r) {
      std::int64_t* const next = places + r * digits;
      for (std::int64_t i = r * range, last = min(i + range, count); i < last; ++i)
        to[next[digit_of(from[i])]++] = from[i];
    });
  }
  return {format, from, count};
}

/// Zeroes the rows that no key names, and perhaps the others.
[[gnu::noinline]] inline void clear_rows(const EntryList& list, const TableLayout& layout, void* table, int size) {
  const std::int64_t row_bytes = layout.inner * size;
  const std::int64_t bytes = layout.outer * layout.rows * row_bytes;
  for_each_task(divide_up(bytes, SumTuning::clear_task_bytes), bytes / size, [&](std::int64_t task) {
    const bool searches = row_bytes >= SumTuning::min_searched_row_bytes;
    const std::int64_t stop = min((task + 1) * SumTuning::clear_task_bytes, bytes);
    for (std::int64_t at = task * SumTuning::clear_task_bytes; at < stop;) {
      const std::int64_t row = at / row_bytes;
      const std::int64_t next = searches ? min((row + 1) * row_bytes, stop) : stop;
      if (!searches || !list.has_key(row % layout.rows)) {
        std::memset(static_cast<std::byte*>(table) + at, 0, static_cast<std::size_t>(next - at));
      }
      at = next;
    }
  });
}

/// Calls `visit(c, row[c * stride])` for each c below `columns`.
template <class T, class Visit>
void for_each_column(T* row, std::int64_t stride, std::int64_t columns, const Visit& visit) {
  constexpr std::int64_t unrolled = SumTuning::unrolled_columns;
  std::int64_t c = 0;
  for (; stride == 1 && c + unrolled <= columns; c += unrolled) {
    for (std::int64_t k = 0; k < unrolled; ++k) visit(c + k, row[c + k]);
  }
  for (; c < columns; ++c) visit(c, row[c * stride]);
}

/// Sums some columns of one piece, whose values are of type In. With `Adds`, a segment starts from its row of the table
/// and not from 0.
template <class T, class In, bool Adds>
[[gnu::flatten]] void sum_piece(const SumLevel<T>& level, std::int64_t outer, std::int64_t number,
                                std::int64_t column) {
  using Sum = SumOf<T>;
  const TableLayout layout = level.job.layout;
  const EntryList list = level.list;
  const std::int64_t columns = min(layout.inner - column, SumTuning::task_columns);
  const Sum scale = Adds ? level.job.scale : 1;
  const SumPiece piece = level.piece(number);
  if (outer == 0 && column == 0) level.list_partials(number, piece);

  Sum sums[SumTuning::task_columns];
  const auto clear = [&] { for_each_column(sums, 1, columns, [](std::int64_t, Sum& sum) { sum = 0; }); };
  const auto store = [&]<class U>(U* row, std::int64_t stride) {
    for_each_column(row, stride, columns, [&](std::int64_t c, U& x) { x = static_cast<U>(sums[c]); });
  };
  const auto store_partial = [&](int side) {
    store(level.partials + level.partial_strides().at(outer, 2 * number + side, column), 1);
  };
  const auto values_of = [&](std::int64_t i) {
    return static_cast<const In*>(level.job.values) +
           layout.values.at(outer, list.format.position(list.entries[i]), column);
  };

  for (std::int64_t i = piece.begin; i < piece.end;) {
    const std::int64_t key = list.key_at(i);
    if (key == list.format.no_row) {
      ++i;
      continue;
    }
    const std::int64_t offset = layout.table.at(outer, key, column);
    T* const row = static_cast<T*>(level.job.table) + offset;
    if (Adds && key != piece.head) {
      for_each_column(row, layout.table.inner, columns, [&](std::int64_t c, T x) { sums[c] = static_cast<Sum>(x); });
    } else {
      clear();
    }
    for (; i < piece.end && list.key_at(i) == key; ++i) {
      __builtin_prefetch(values_of(min(i + SumTuning::prefetch_distance, list.count - 1)));
      for_each_column(values_of(i), layout.values.inner, columns,
                      [&](std::int64_t c, In x) { sums[c] += scale * static_cast<Sum>(x); });
    }
    if (key == piece.head || key == piece.tail) {
      store_partial(key == piece.head ? 0 : 1);
    } else if (NarrowFloat<T> && level.job.table_size != sizeof(T)) {
      store(static_cast<Compute<T>*>(level.job.table) + offset, layout.table.inner);
    } else {
      store(row, layout.table.inner);
    }
  }
  if (piece.head == piece.tail && piece.head != list.format.no_row) {
    clear();
    store_partial(1);
  }
}

template <class T, class In, bool Adds>
void sum_level(const SumLevel<T>& level) {
  const TableLayout& layout = level.job.layout;
  const std::int64_t spans = divide_up(layout.inner, SumTuning::task_columns);
  for_each_task(layout.outer * level.pieces * spans, layout.outer * layout.count * layout.inner, [&](std::int64_t t) {
    sum_piece<T, In, Adds>(level, t / spans / level.pieces, t / spans % level.pieces,
                           t % spans * SumTuning::task_columns);
  });
}

inline bool suits_private_tables(const TableLayout& layout) {
  return layout.outer == 1 && layout.inner == 1 && layout.rows <= SumTuning::max_private_rows &&
         layout.rows * SumTuning::values_for_each_row <= layout.count;
}

template <class T, bool Adds>
void sum_in_private_tables(const SegmentedSum<T>& job) {
  // A range is long, so even 16-bit values are summed in double.
  using Sum = std::conditional_t<Floating<T>, double, SumOf<T>>;
  struct Cell {
    Sum sum = 0;
    bool is_named = false;
  };
  const TableLayout& layout = job.layout;
  const std::int64_t least = max(SumTuning::min_sort_range, layout.rows * SumTuning::values_for_each_row);
  const std::int64_t range = max(divide_up(layout.count, SumTuning::max_sort_ranges), least);
  const std::int64_t ranges = divide_up(layout.count, range);
  // One more cell takes the keys that name no row.
  const std::int64_t pitch = layout.rows + 1;
  std::vector<Cell> memory(static_cast<std::size_t>(ranges * pitch));
  Cell* const cells = memory.data();
  for_each_task(ranges, layout.count, [=](std::int64_t r) {
    for (std::int64_t i = r * range, last = min(i + range, layout.count); i < last; ++i) {
      Cell& cell = cells[r * pitch + (job.keys[i] < 0 ? layout.rows : min(job.keys[i], layout.rows))];
      const std::int64_t at = i * layout.values.row;
      cell.sum += job.value_size == sizeof(T) ? static_cast<Sum>(static_cast<const T*>(job.values)[at])
                                              : static_cast<Sum>(static_cast<const Compute<T>*>(job.values)[at]);
      cell.is_named = true;
    }
  });
  for (std::int64_t r = 1; r < ranges; ++r) {
    for (std::int64_t row = 0; row < pitch; ++row) {
      cells[row].sum += cells[r * pitch + row].sum;
      cells[row].is_named |= cells[r * pitch + row].is_named;
    }
  }
  if (Adds && cells[layout.rows].is_named) return;
  for (std::int64_t row = 0; row < layout.rows; ++row) {
    const std::int64_t at = row * layout.table.row;
    if (Adds && !cells[row].is_named) continue;
    const Sum sum =
        Adds ? static_cast<Sum>(static_cast<T*>(job.table)[at]) + job.scale * cells[row].sum : cells[row].sum;
    if (job.table_size == sizeof(T)) {
      static_cast<T*>(job.table)[at] = static_cast<T>(sum);
    } else {
      static_cast<Compute<T>*>(job.table)[at] = static_cast<Compute<T>>(sum);
    }
  }
}

}  // namespace tensorkit::detail::cpu

namespace tensorkit::detail {

template <TableMode Mode, class T>
void segmented_sum(const Cpu& /*cpu*/, const SegmentedSum<T>& job) {
  constexpr bool adds = Mode == TableMode::add;
  constexpr std::int64_t piece_length = cpu::SumTuning::piece_length;
  const TableLayout& layout = job.layout;
  if (cpu::suits_private_tables(layout)) return cpu::sum_in_private_tables<T, adds>(job);
  const EntryFormat format = EntryFormat::of(layout);
  const std::int64_t partial_count = partial_rows(layout.count, piece_length);
  const HostStorage entry_memory(static_cast<std::size_t>(partial_count + 2 * layout.count) * sizeof(SortEntry));
  const HostStorage partials(static_cast<std::size_t>(partial_count * layout.outer * layout.inner) * sizeof(SumOf<T>));
  auto* const entries = static_cast<SortEntry*>(entry_memory.data());

  const EntryList list = cpu::sort_entries(format, job.keys, layout.count, entries + partial_count);
  if (adds && list.has_bad_key()) return;
  if (!adds) cpu::clear_rows(list, layout, job.table, job.table_size);
  const std::int64_t pieces = divide_up(layout.count, piece_length);
  SumLevel<T> level{job, list, piece_length, pieces, entries, static_cast<SumOf<T>*>(partials.data())};
  if (job.value_size == sizeof(T)) {
    cpu::sum_level<T, T, adds>(level);
  } else {
    cpu::sum_level<T, Compute<T>, adds>(level);
  }
  while (!level.is_last()) {
    level = level.next();
    cpu::sum_level<T, SumOf<T>, false>(level);
  }
}

}  // namespace tensorkit::detail
