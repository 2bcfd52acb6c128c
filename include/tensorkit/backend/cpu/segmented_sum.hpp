#pragma once

// The segmented sum of backend/segmented_sum.hpp on the CPU. A task takes a range of columns through one piece, and
// keeps their sums on its stack. Pieces do not depend on the number of threads, so neither do the results.
//
// Single elements are not worth sorting, unless they are few for their table. They are summed into a table of a wider
// type. If that is small, as in a histogram, each range of them has its own, and those are added in order.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/backend/cpu/keys.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/sort_entries.hpp>
#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/segmented_sum.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/math/math.hpp>
#include <tensorkit/simd/isa.hpp>

namespace tensorkit::detail::cpu {

struct SumTuning {
  static constexpr std::int64_t piece_length = 256;
  /// A task's sums stay in the first-level cache.
  static constexpr std::int64_t task_columns = 1024;
  /// Columns that are not contiguous each take a cache line, which later rows use again.
  static constexpr std::int64_t strided_task_columns = 64;
  /// At a multiple of this stride those lines compete for one set of the cache, which has room for few.
  static constexpr std::int64_t aliasing_stride = 256;
  static constexpr std::int64_t aliased_task_columns = 8;
  /// Compilers vectorise a loop of a constant length even at -O2.
  static constexpr std::int64_t unrolled_columns = 16;
  /// Rows of values are read in random order, so they are prefetched this many entries ahead.
  static constexpr std::int64_t prefetch_distance = 8;

  static constexpr std::int64_t clear_task_bytes = 64 << 10;
  /// Looking a shorter row up among the keys would cost more than writing it twice.
  static constexpr std::int64_t min_searched_row_bytes = 1024;

  /// A wide table of up to this many rows takes no more memory than the sort.
  static constexpr std::int64_t rows_for_each_value = 3;
  /// A range has a table of its own only if it has this many values for each row, and the table stays in the cache.
  static constexpr std::int64_t values_for_each_row = 4;
  static constexpr std::int64_t max_private_rows = 65536;
};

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

inline std::int64_t columns_in_a_task(const TableLayout& layout) {
  const std::int64_t stride = max(abs(layout.table.inner), abs(layout.values.inner));
  if (stride <= 1) return SumTuning::task_columns;
  return stride % SumTuning::aliasing_stride == 0 ? SumTuning::aliased_task_columns : SumTuning::strided_task_columns;
}

/// A task pays for each key once for all its columns. So if those are few, as along the last dimension, the outer
/// dimension takes their place.
inline TableLayout with_many_columns(TableLayout layout) {
  if (layout.inner >= min(layout.outer, SumTuning::unrolled_columns / 2)) return layout;
  std::swap(layout.outer, layout.inner);
  std::swap(layout.values.outer, layout.values.inner);
  std::swap(layout.table.outer, layout.table.inner);
  return layout;
}

/// Sums some columns of one piece, whose values are of type In. With `Adds`, a segment starts from its row of the table
/// and not from 0.
template <class T, class In, bool Adds>
void sum_piece(const SumLevel<T>& level, std::int64_t outer, std::int64_t number, std::int64_t column) {
  using Sum = SumOf<T>;
  const TableLayout layout = level.job.layout;
  const EntryList list = level.list;
  const std::int64_t columns = min(layout.inner - column, columns_in_a_task(layout));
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
struct SumPieceEntry {
  template <class Isa>
  static void run(const SumLevel<T>& level, std::int64_t outer, std::int64_t number, std::int64_t column) {
    sum_piece<T, In, Adds>(level, outer, number, column);
  }
};

template <class T, class In, bool Adds>
void sum_level(const SumLevel<T>& level) {
  const auto sum =
      compiled_for_this_cpu<SumPieceEntry<T, In, Adds>, const SumLevel<T>&, std::int64_t, std::int64_t, std::int64_t>();
  const TableLayout& layout = level.job.layout;
  const std::int64_t columns = columns_in_a_task(layout);
  const std::int64_t spans = divide_up(layout.inner, columns);
  for_each_task(layout.outer * level.pieces * spans, layout.outer * layout.count * layout.inner, [&](std::int64_t t) {
    sum(level, t / spans / level.pieces, t / spans % level.pieces, t % spans * columns);
  });
}

inline bool suits_wide_tables(const TableLayout& layout) {
  return layout.outer == 1 && layout.inner == 1 && layout.rows <= SumTuning::rows_for_each_value * layout.count;
}

/// Keys that name no row are skipped. In the mode `add`, their check has thrown already.
template <class T, bool Adds>
void sum_in_wide_tables(const SegmentedSum<T>& job) {
  using std::int64_t;
  // A range is long, so even 16-bit values are summed in double. Adding -0 changes nothing, and marks a row without
  // keys.
  using Sum = std::conditional_t<Floating<T>, double, SumOf<T>>;
  constexpr auto nothing = static_cast<Sum>(Adds ? -0.0 : 0.0);
  const TableLayout& layout = job.layout;
  const int64_t least =
      layout.rows > SumTuning::max_private_rows ? layout.count : layout.rows * SumTuning::values_for_each_row;
  const int64_t range = max(divide_up(layout.count, tuning::max_sort_ranges), max(least, tuning::min_sort_range));
  const int64_t ranges = divide_up(layout.count, range);
  const HostStorage memory(static_cast<std::size_t>(ranges * layout.rows) * sizeof(Sum));
  auto* const sums = static_cast<Sum*>(memory.data());
  for_each_index(ranges * layout.rows, [sums](int64_t i) { sums[i] = nothing; });
  const auto add = [job](Sum* table, int64_t i) {
    const int64_t at = i * job.layout.values.row;
    table[job.keys[i]] += job.value_size == sizeof(T)
                              ? static_cast<Sum>(static_cast<const T*>(job.values)[at])
                              : static_cast<Sum>(static_cast<const Compute<T>*>(job.values)[at]);
  };
  if (ranges == 1) {
    for_each_key(job.keys, layout.count, layout.rows, 1, [=](int64_t i) { add(sums, i); });
  } else {
    for_each_task(ranges, layout.count, [=](int64_t r) {
      for (int64_t i = r * range, last = min(i + range, layout.count); i < last; ++i) {
        if (job.keys[i] >= 0 && job.keys[i] < layout.rows) add(sums + r * layout.rows, i);
      }
    });
  }
  for_each_index(layout.rows, [=](int64_t row) {
    Sum sum = sums[row];
    for (int64_t r = 1; r < ranges; ++r) sum += sums[r * layout.rows + row];
    const int64_t at = row * layout.table.row;
    if constexpr (Adds) {
      // A branch would often be mispredicted, so a row without keys sends its sum to a spare place.
      T spare;
      T* const places[] = {static_cast<T*>(job.table) + at, &spare};
      const bool is_empty = math::bit_cast<int64_t>(sum) == math::bit_cast<int64_t>(nothing);
      *places[is_empty ? 1 : 0] = static_cast<T>(static_cast<Sum>(*places[0]) + job.scale * sum);
      return;
    }
    if (job.table_size == sizeof(T)) {
      static_cast<T*>(job.table)[at] = static_cast<T>(sum);
    } else {
      static_cast<Compute<T>*>(job.table)[at] = static_cast<Compute<T>>(sum);
    }
  });
}

}  // namespace tensorkit::detail::cpu

namespace tensorkit::detail {

template <TableMode Mode, class T>
void segmented_sum(const Cpu& /*cpu*/, const SegmentedSum<T>& job) {
  constexpr bool adds = Mode == TableMode::add;
  constexpr std::int64_t piece_length = cpu::SumTuning::piece_length;
  const TableLayout& layout = job.layout;
  if (cpu::suits_wide_tables(layout)) return cpu::sum_in_wide_tables<T, adds>(job);
  const EntryFormat format = EntryFormat::of(layout.count, layout.rows);
  const std::int64_t partial_count = partial_rows(layout.count, piece_length);
  const HostStorage entry_memory(static_cast<std::size_t>(partial_count + 2 * layout.count) * sizeof(SortEntry));
  const HostStorage partials(static_cast<std::size_t>(partial_count * layout.outer * layout.inner) * sizeof(SumOf<T>));
  auto* const entries = static_cast<SortEntry*>(entry_memory.data());

  const EntryList list = cpu::sort_entries(format, job.keys, layout.count, entries + partial_count);
  if (adds && list.has_bad_key()) return;
  if (!adds) cpu::clear_rows(list, layout, job.table, job.table_size);
  const std::int64_t pieces = divide_up(layout.count, piece_length);
  SumLevel<T> level{job, list, piece_length, pieces, entries, static_cast<SumOf<T>*>(partials.data())};
  level.job.layout = cpu::with_many_columns(layout);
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
