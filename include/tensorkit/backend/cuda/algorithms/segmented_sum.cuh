#pragma once

// The segmented sum of backend/segmented_sum.hpp on a GPU.
//
// Each level is one kernel, in which a thread takes a few columns through one piece. Neighbouring threads take
// neighbouring columns, so rows are read and written in whole lines, and threads need not communicate. A thread loads
// several rows before it adds any, to keep enough bytes in flight. Rows that get no values are zeroed by a kernel of
// their own, so that each row is written once.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <cuda_runtime.h>

#include <tensorkit/backend/cuda/algorithms/sort_entries.cuh>
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/runtime/launch.cuh>
#include <tensorkit/backend/cuda/runtime/plain_launch.cuh>
#include <tensorkit/backend/segmented_sum.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/element.hpp>

namespace tensorkit::detail::cuda {

struct SumTuning {
  using Sort = RadixPass;

  static constexpr int threads = 128;
  /// Longer pieces leave fewer partial sums, and shorter ones give more threads.
  static constexpr std::int64_t piece_length = 32;
  /// How many rows a thread loads at a time, if it has several columns or only one.
  static constexpr int vector_batch = 4;
  static constexpr int scalar_batch = 8;
  /// Rows that do not suit vectors are striped from this length on, which shares the work on each entry among columns.
  static constexpr std::int64_t min_striped_row = 64;
  static constexpr int striped_width = 4;

  static constexpr int clear_threads = 256;
  static constexpr unsigned clear_block_bytes = 32 << 10;
  /// Looking a shorter row up among the keys would cost more than writing it twice.
  static constexpr std::int64_t min_searched_row_bytes = 256;
};

/// The columns of one thread. They are one aligned vector, or, if striped, as far apart as a row has threads.
template <int Width, bool IsStriped>
struct ThreadColumns {
  static constexpr int width = Width;
  static constexpr bool is_striped = IsStriped;

  std::int64_t outer;
  std::int64_t first;
  std::int64_t spacing;
  std::int64_t row_length;

  __device__ bool has(int c) const { return !IsStriped || first + c * spacing < row_length; }
  __device__ std::int64_t offset(const RowStrides& strides, std::int64_t row, int c) const {
    return strides.at(outer, row, first + c * spacing);
  }
};

template <class T, int Width>
struct ColumnValues {
  T of[Width];
};

/// nvcc would split a plain store of a vector, to share code with one of another type.
template <class Word>
__device__ void store_unsplit(Word* to, const Word& word) {
#if defined(__NVCC__)
  __stwb(to, word);
#else
  *to = word;
#endif
}

/// A thread's columns of one row, as they move to and from memory. They stay in whole words until they are needed,
/// since a thread that unpacks them must first wait for the load.
template <class T, class Columns>
struct PackedColumns {
  static constexpr int word_width = Columns::is_striped ? 1 : static_cast<int>(min(Columns::width, 16 / sizeof(T)));
  static constexpr std::size_t word_bytes = word_width * sizeof(T);
  using Word = std::conditional_t<word_bytes == 16, uint4, std::make_unsigned_t<SignedOf<min(word_bytes, 8)>>>;
  using Elements = ColumnValues<T, word_width>;
  /// Each takes a whole register, or the compiler would pack two together as they arrive.
  std::conditional_t<(word_bytes < 4), unsigned, Word> words[Columns::width / word_width];

  __device__ void load(const void* array, const RowStrides& strides, std::int64_t row, const Columns& columns) {
#pragma unroll
    for (int c = 0; c < Columns::width; c += word_width) {
      const T* const element = static_cast<const T*>(array) + columns.offset(strides, row, c);
      if (columns.has(c)) words[c / word_width] = *reinterpret_cast<const Word*>(element);
    }
  }

  template <class Sum>
  __device__ ColumnValues<Sum, Columns::width> widened() const {
    ColumnValues<Sum, Columns::width> wide;
#pragma unroll
    for (int c = 0; c < Columns::width; ++c) {
      const auto word = static_cast<Word>(words[c / word_width]);
      wide.of[c] = static_cast<Sum>(__builtin_bit_cast(Elements, word).of[c % word_width]);
    }
    return wide;
  }

  template <class Sums>
  __device__ static void store(void* array, const RowStrides& strides, std::int64_t row, const Columns& columns,
                               const Sums& sums) {
#pragma unroll
    for (int c = 0; c < Columns::width; c += word_width) {
      Elements own;
#pragma unroll
      for (int k = 0; k < word_width; ++k) own.of[k] = static_cast<T>(sums.of[c + k]);
      T* const element = static_cast<T*>(array) + columns.offset(strides, row, c);
      if (columns.has(c)) store_unsplit(reinterpret_cast<Word*>(element), __builtin_bit_cast(Word, own));
    }
  }
};

/// Sends the sum of each segment of one piece to the table, or to the next level.
template <class T, class Columns>
struct PieceWriter {
  using Sums = ColumnValues<SumOf<T>, Columns::width>;

  const SumLevel<T>& level;
  Columns columns;
  std::int64_t number;
  SumPiece piece;

  __device__ void write_partial(int side, const Sums& sums) const {
    PackedColumns<SumOf<T>, Columns>::store(level.partials, level.partial_strides(), 2 * number + side, columns, sums);
  }

  __device__ void write(std::int64_t key, const Sums& sums) const {
    if (key == level.list.format.no_row) return;
    if (key == piece.head || key == piece.tail) return write_partial(key == piece.head ? 0 : 1, sums);
    if (NarrowFloat<T> && level.job.table_size != sizeof(T)) {
      PackedColumns<Compute<T>, Columns>::store(level.job.table, level.job.layout.table, key, columns, sums);
    } else {
      PackedColumns<T, Columns>::store(level.job.table, level.job.layout.table, key, columns, sums);
    }
  }
};

/// Sums one level, whose values are of type In. With `Adds`, a segment starts from its row of the table and not from 0.
template <class T, class In, class Columns, bool Adds, class Tuning>
__global__ void __launch_bounds__(Tuning::threads) sum_pieces_kernel(const SumLevel<T> level) {
  using Sum = SumOf<T>;
  constexpr int width = Columns::width;
  constexpr int batch = width > 1 ? Tuning::vector_batch : Tuning::scalar_batch;
  const TableLayout& layout = level.job.layout;
  const EntryFormat& format = level.list.format;
  const std::int64_t row_threads = (layout.inner + width - 1) / width;
  const std::int64_t number = thread_number() / row_threads % level.pieces;
  const Columns columns{thread_number() / row_threads / level.pieces,
                        thread_number() % row_threads * (Columns::is_striped ? 1 : width),
                        Columns::is_striped ? row_threads : 1, layout.inner};
  wait_for_earlier_kernels();
  if (columns.outer >= layout.outer) return;

  const bool is_refused = Adds && level.list.has_bad_key();
  const SumPiece piece = is_refused ? SumPiece{0, 0, format.no_row, format.no_row} : level.piece(number);
  const PieceWriter<T, Columns> writer{level, columns, number, piece};
  if (columns.outer == 0 && columns.first == 0) level.list_partials(number, piece);
  if (piece.head == piece.tail && piece.head != format.no_row) writer.write_partial(1, {});

  ColumnValues<Sum, width> sums{};
  std::int64_t current = piece.head;
  for (std::int64_t first = piece.begin; first < piece.end; first += batch) {
    // Load the batch.
    SortEntry entries[batch];
    PackedColumns<In, Columns> values[batch] = {};
    PackedColumns<T, Columns> bases[batch] = {};
#pragma unroll
    for (int b = 0; b < batch; ++b)
      entries[b] = first + b < piece.end ? level.list.entries[first + b] : format.pack(format.no_row, 0);
    std::int64_t previous = current;
#pragma unroll
    for (int b = 0; b < batch; previous = format.key(entries[b++])) {
      const std::int64_t key = format.key(entries[b]);
      if (key == format.no_row) continue;
      values[b].load(level.job.values, layout.values, format.position(entries[b]), columns);
      if (Adds && key != previous) bases[b].load(level.job.table, layout.table, key, columns);
    }

    // Add it in order, and write each segment that ends.
#pragma unroll
    for (int b = 0; b < batch; ++b) {
      if (format.key(entries[b]) != current) {
        writer.write(current, sums);
        current = format.key(entries[b]);
        sums = bases[b].template widened<Sum>();
      }
      const ColumnValues<Sum, width> row = values[b].template widened<Sum>();
#pragma unroll
      for (int c = 0; c < width; ++c) sums.of[c] += (Adds ? level.job.scale : 1) * row.of[c];
    }
  }
  writer.write(current, sums);
}

struct RowClearing {
  EntryList list;
  std::byte* table;
  std::int64_t bytes;
  std::int64_t row_bytes;
};

/// Zeroes the rows that no key names. A block takes a range of bytes, and first looks its rows up among the keys. A
/// vector that lies across two rows is zeroed if either needs it, so this must run before the sums are written.
template <class Tuning>
__global__ void __launch_bounds__(Tuning::clear_threads) clear_rows_kernel(const RowClearing job) {
  constexpr unsigned span = Tuning::clear_block_bytes;
  static_assert(span / Tuning::min_searched_row_bytes + 1 <= Tuning::clear_threads);
  __shared__ bool is_unnamed[Tuning::clear_threads];
  const std::int64_t start = std::int64_t{blockIdx.x} * span;
  const auto within_span = [](std::int64_t bytes) { return bytes < span ? static_cast<unsigned>(bytes) : span; };
  const unsigned length = within_span(job.bytes - start);
  const unsigned row_bytes = within_span(job.row_bytes);
  const unsigned bytes_before = row_bytes - within_span(job.row_bytes - start % job.row_bytes);
  const auto row_of = [&](unsigned byte) { return (bytes_before + byte) / row_bytes; };
  wait_for_earlier_kernels();

  if (threadIdx.x <= row_of(length - 1)) {
    is_unnamed[threadIdx.x] = !job.list.has_key((start / job.row_bytes + threadIdx.x) % job.list.format.no_row);
  }
  __syncthreads();
  for (unsigned byte = threadIdx.x * 16; byte < length; byte += Tuning::clear_threads * 16) {
    if (byte + 16 > length) {
      for (unsigned last = byte; last < length; ++last) job.table[start + last] = std::byte{0};
    } else if (is_unnamed[row_of(byte)] || is_unnamed[row_of(byte + 15)]) {
      *reinterpret_cast<uint4*>(job.table + start + byte) = uint4{0, 0, 0, 0};
    }
  }
}

inline bool is_aligned_for_vectors(const void* array) { return reinterpret_cast<std::uintptr_t>(array) % 16 == 0; }

template <class Tuning>
void clear_rows(int device, const EntryList& list, const TableLayout& layout, void* table, int size) {
  const std::int64_t row_bytes = layout.inner * size;
  RowClearing job{list, static_cast<std::byte*>(table), layout.outer * layout.rows * row_bytes, row_bytes};
  if (row_bytes < Tuning::min_searched_row_bytes || !is_aligned_for_vectors(table)) {
    check(cudaMemsetAsync(table, 0, static_cast<std::size_t>(job.bytes), current_stream()), "clearing memory");
    return;
  }
  const LaunchShape shape{divide_up(job.bytes, Tuning::clear_block_bytes), Tuning::clear_threads};
  handle_of<&clear_rows_kernel<Tuning>>()->launch(device, shape, &job);
}

template <class T, class In, class Columns, bool Adds, class Tuning>
void launch_level(int device, SumLevel<T> level) {
  const TableLayout& layout = level.job.layout;
  const std::int64_t threads = layout.outer * level.pieces * divide_up(layout.inner, Columns::width);
  handle_of<&sum_pieces_kernel<T, In, Columns, Adds, Tuning>>()->launch(
      device, {divide_up(threads, Tuning::threads), Tuning::threads}, &level);
}

template <class T, class In, bool Adds, class Tuning>
void sum_level(int device, const SumLevel<T>& level) {
  constexpr int width = sizeof(T) == 8 ? 2 : NarrowFloat<T> ? 8 : 4;
  const TableLayout& layout = level.job.layout;
  const auto suits_vectors = [](const void* array, const RowStrides& strides) {
    return is_aligned_for_vectors(array) && strides.inner == 1 && strides.row % width == 0 &&
           strides.outer % width == 0;
  };
  if (layout.inner % width == 0 && suits_vectors(level.job.values, layout.values) &&
      suits_vectors(level.job.table, layout.table)) {
    launch_level<T, In, ThreadColumns<width, false>, Adds, Tuning>(device, level);
  } else if (layout.inner >= Tuning::min_striped_row) {
    launch_level<T, In, ThreadColumns<Tuning::striped_width, true>, Adds, Tuning>(device, level);
  } else {
    launch_level<T, In, ThreadColumns<1, false>, Adds, Tuning>(device, level);
  }
}

template <TableMode Mode, class T, class Tuning = SumTuning>
void segmented_sum(const Cuda& gpu, const SegmentedSum<T>& job) {
  constexpr bool adds = Mode == TableMode::add;
  const TableLayout& layout = job.layout;
  const EntryFormat format = EntryFormat::of(layout.count, layout.rows);
  const DeviceScope scope(gpu.device);
  const std::int64_t partial_count = partial_rows(layout.count, Tuning::piece_length);
  const DeviceArray<SortEntry> entries(gpu.device, partial_count + sort_scratch_entries(layout.count));
  const DeviceArray<SumOf<T>> partials(gpu.device, partial_count * layout.outer * layout.inner);

  const EntryList list =
      sort_entries<typename Tuning::Sort>(gpu.device, format, job.keys, layout.count, entries.data() + partial_count);
  if constexpr (!adds) clear_rows<Tuning>(gpu.device, list, layout, job.table, job.table_size);
  const std::int64_t pieces = divide_up(layout.count, Tuning::piece_length);
  SumLevel<T> level{job, list, Tuning::piece_length, pieces, entries.data(), partials.data()};
  if (job.value_size == sizeof(T)) {
    sum_level<T, T, adds, Tuning>(gpu.device, level);
  } else {
    sum_level<T, Compute<T>, adds, Tuning>(gpu.device, level);
  }
  while (!level.is_last()) {
    level = level.next();
    sum_level<T, SumOf<T>, false, Tuning>(gpu.device, level);
  }
}

}  // namespace tensorkit::detail::cuda

namespace tensorkit::detail {

// Callers choose between this and the CPU's overload by the type of the back end.
using cuda::segmented_sum;

}  // namespace tensorkit::detail
