#pragma once

// The loops that change a layout. Stream 0 is written and stream 1 read. They use 16-byte vectors whatever the
// instruction set, since every file that evaluates anything has to compile them.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <tensorkit/backend/cpu/simd/abi.hpp>
#include <tensorkit/backend/cpu/simd/baseline.hpp>
#include <tensorkit/backend/cpu/sweep.hpp>
#include <tensorkit/core/shape.hpp>

// As in simd/pack.hpp.
#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675
#endif

namespace tensorkit::detail::cpu {

inline constexpr std::int64_t chunk_bytes = 16;

/// Chunks of the source, each with the bytes that it gives to a chunk of the destination.
struct ShuffleWindow {
  /// The source byte for each, or 0x80 for none.
  std::uint8_t picks[chunk_bytes];
  std::int64_t offset;
  /// Whether this is the last window of its chunk of the destination.
  bool completes;
};

/// A block is `chunk_bytes / size` consecutive indices of a sweep's row, and fills a whole number of chunks.
struct ShuffleTable {
  const ShuffleWindow* first;
  const ShuffleWindow* last;
};

/// Any strides, one element at a time.
template <std::size_t Size>
[[gnu::noinline]] void copy_elements(const Sweep* sweep, const std::int64_t* at, TileState* tile) {
  const std::int64_t to_step = sweep->step[0];
  const std::int64_t from_step = sweep->step[1];
  std::int64_t wait = tile->wait;
  for (std::int64_t r = 0; r < sweep->rows; ++r) {
    std::byte* to = bytes_at(at[0] + r * sweep->pitch[0]);
    const std::byte* from = bytes_at(at[1] + r * sweep->pitch[1]);
    std::int64_t left = sweep->length;
    for (; left >= 4; left -= 4, to += 4 * to_step, from += 4 * from_step) {
      tile->tick(wait);
      std::memcpy(to, from, Size);
      std::memcpy(to + to_step, from + from_step, Size);
      std::memcpy(to + 2 * to_step, from + 2 * from_step, Size);
      std::memcpy(to + 3 * to_step, from + 3 * from_step, Size);
    }
    for (; left > 0; --left, to += to_step, from += from_step) std::memcpy(to, from, Size);
  }
  tile->wait = wait;
}

#if !defined(__CUDA_ARCH__)  // which has no vector types

using Chunk = simd::Vector<std::uint8_t, chunk_bytes>;

inline Chunk chunk_at(std::int64_t address) { return reinterpret_cast<const simd::Unaligned<Chunk>*>(address)->value; }

inline void set_chunk(std::int64_t address, Chunk chunk) {
  reinterpret_cast<simd::Unaligned<Chunk>*>(address)->value = chunk;
}

/// Contiguous rows of `length` bytes, at least a chunk. If the source's step is 0, it is one element of `size` bytes.
inline void copy_rows(const Sweep* sweep, const std::int64_t* at, TileState* tile) {
  constexpr std::int64_t line = tuning::cache_line_bytes;
  const std::int64_t length = sweep->length;
  const std::int64_t mask = sweep->step[1] == 0 ? 0 : -1;
  const bool bypass = sweep->bypass;
  std::int64_t wait = tile->wait;
  for (std::int64_t r = 0; r < sweep->rows; ++r) {
    const std::int64_t to = at[0] + r * sweep->pitch[0];
    std::int64_t from = at[1] + r * sweep->pitch[1];
    simd::Vector<std::uint64_t, chunk_bytes> repeated;
    if (mask == 0) {
      std::uint64_t word = 0;
      for (std::int64_t b = 0; b < 8; ++b) word |= std::uint64_t(bytes_at(from)[b & (sweep->size - 1)]) << (8 * b);
      repeated = word - decltype(repeated){};
      from = address_of(&repeated);
    }
    std::int64_t i = 0;
    if (bypass) {
      // Only whole lines can go around the cache, and no ordinary store may touch them.
      i = -to & (line - 1);
      if (i > 0) std::memcpy(bytes_at(to), bytes_at(from), static_cast<std::size_t>(i));
      for (; i + line <= length; i += line) {
        tile->tick(wait);
#pragma GCC unroll 4
        for (std::int64_t b = 0; b < line; b += chunk_bytes) {
          simd::Instructions<Baseline>::write_around_cache(chunk_at(from + i + b), bytes_at(to + i + b));
        }
      }
      if (i < length) std::memcpy(bytes_at(to + i), bytes_at(from + i), static_cast<std::size_t>(length - i));
      continue;
    }
    for (; i + 2 * chunk_bytes <= length; i += 2 * chunk_bytes) {
      tile->tick(wait);
      set_chunk(to + i, chunk_at(from + (i & mask)));
      set_chunk(to + i + chunk_bytes, chunk_at(from + ((i + chunk_bytes) & mask)));
    }
    if (i + chunk_bytes < length) set_chunk(to + i, chunk_at(from + (i & mask)));
    set_chunk(to + length - chunk_bytes, chunk_at(from + ((length - chunk_bytes) & mask)));
    tile->tick(wait);
  }
  tile->wait = wait;
}

/// Interleaves the elements of `a` and `b`, whose first halves go to `low`.
template <std::size_t Size, class Lanes>
void zip(const Lanes& a, const Lanes& b, Lanes& low, Lanes& high) {
  if constexpr (Size == 1) {
    simd::shuffle<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(low, a, b);
    simd::shuffle<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(high, a, b);
  } else if constexpr (Size == 2) {
    simd::shuffle<0, 8, 1, 9, 2, 10, 3, 11>(low, a, b);
    simd::shuffle<4, 12, 5, 13, 6, 14, 7, 15>(high, a, b);
  } else if constexpr (Size == 4) {
    simd::shuffle<0, 4, 1, 5>(low, a, b);
    simd::shuffle<2, 6, 3, 7>(high, a, b);
  } else {
    simd::shuffle<0, 2>(low, a, b);
    simd::shuffle<1, 3>(high, a, b);
  }
}

/// One stream is contiguous along rows and the other across them. Squares whose side is a chunk are transposed in
/// registers; the last ones overlap their neighbours.
///
/// There may be fewer rows than that side, if the stream that is contiguous across them moves forwards, and leaves no
/// gaps if it is written. Its chunks then run on into what follows, so the last few elements go one by one.
template <std::size_t Size>
void copy_transposed(const Sweep* sweep, const std::int64_t* at, TileState* tile) {
  using Lanes = simd::Vector<simd::Unsigned<Size>, chunk_bytes>;
  constexpr int side = chunk_bytes / Size;
  const std::int64_t step[] = {sweep->step[0], sweep->step[1]};
  const std::int64_t to_gap = step[0] + sweep->pitch[0] - std::int64_t{Size};
  const std::int64_t from_gap = step[1] + sweep->pitch[1] - std::int64_t{Size};
  const std::int64_t rows = lesser(sweep->rows, side);
  const std::int64_t loads = step[0] == Size ? side : rows;
  const std::int64_t stores = step[0] == Size ? rows : side;
  const std::int64_t length = sweep->length - (rows == side ? 0 : side / 2);
  std::int64_t wait = tile->wait;
  for (std::int64_t r = 0; r < sweep->rows; r += side) {
    const std::int64_t to_row = at[0] + lesser(r, sweep->rows - rows) * sweep->pitch[0];
    const std::int64_t from_row = at[1] + lesser(r, sweep->rows - rows) * sweep->pitch[1];
    for (std::int64_t i = 0; i < length; i += side) {
      tile->tick(wait);
      std::int64_t to = to_row + lesser(i, length - side) * step[0];
      std::int64_t from = from_row + lesser(i, length - side) * step[1];
      Lanes square[side];
#pragma GCC unroll 16
      for (int k = 0; k < side; ++k, from += k < loads ? from_gap : 0) {
        simd::read_bytes<chunk_bytes>(square[k], bytes_at(from));
      }
#pragma GCC unroll 4
      for (int round = 1; round < side; round *= 2) {
        Lanes zipped[side];
#pragma GCC unroll 8
        for (int k = 0; k < side / 2; ++k) zip<Size>(square[k], square[k + side / 2], zipped[2 * k], zipped[2 * k + 1]);
#pragma GCC unroll 16
        for (int k = 0; k < side; ++k) square[k] = zipped[k];
      }
#pragma GCC unroll 16
      for (int k = 0; k < side; ++k, to += to_gap) {
        if (k < 2 || k < stores) simd::write_bytes<chunk_bytes>(square[k], bytes_at(to));
      }
    }
  }
  tile->wait = wait;
  if (rows == side) return;
  Sweep rest = *sweep;
  rest.length -= length;
  const std::int64_t from_there[] = {at[0] + length * step[0], at[1] + length * step[1]};
  copy_elements<Size>(&rest, from_there, tile);
}

#if defined(__x86_64__)
/// A contiguous destination from any short, repeating pattern: short rows, small steps, reversal and broadcasting. It
/// follows a ShuffleTable, on four blocks at a time, and a row has at least that many.
[[gnu::target("avx2")]] inline void copy_shuffled(const Sweep* sweep, const std::int64_t* at, TileState* tile) {
  using Pair = simd::Vector<std::uint8_t, 2 * chunk_bytes>;
  const ShuffleTable table = *static_cast<const ShuffleTable*>(sweep->table);
  const std::int64_t block = chunk_bytes >> __builtin_ctzll(static_cast<std::uint64_t>(sweep->size));
  const std::int64_t to_gap = block * sweep->step[0];
  const std::int64_t from_gap = block * sweep->step[1];
  const std::int64_t last = sweep->length - 4 * block;
  std::int64_t wait = tile->wait;
  for (std::int64_t r = 0; r < sweep->rows; ++r) {
    for (std::int64_t i = 0; i < last + 4 * block; i += 4 * block) {
      std::int64_t to = at[0] + r * sweep->pitch[0] + lesser(i, last) * sweep->step[0];
      const std::int64_t from = at[1] + r * sweep->pitch[1] + lesser(i, last) * sweep->step[1];
      for (const ShuffleWindow* window = table.first; window != table.last; to += chunk_bytes) {
        tile->tick(wait);
        Pair gathered[2] = {};
        do {
          Pair picks;
          asm("vbroadcasti128 %1, %0" : "=x"(picks) : "m"(window->picks));
#pragma GCC unroll 2
          for (int k = 0; k < 2; ++k) {
            const auto* low = reinterpret_cast<const simd::Unaligned<Chunk>*>(from + window->offset + 2 * k * from_gap);
            const auto* high = reinterpret_cast<const simd::Unaligned<Chunk>*>(address_of(low) + from_gap);
            Pair picked;
            asm("vmovdqu %1, %x0\n\tvinserti128 $1, %2, %0, %0\n\tvpshufb %3, %0, %0"
                : "=&x"(picked)
                : "m"(*low), "m"(*high), "x"(picks));
            gathered[k] |= picked;
          }
        } while (!(window++)->completes);
#pragma GCC unroll 2
        for (int k = 0; k < 2; ++k) {
          auto* low = reinterpret_cast<simd::Unaligned<Chunk>*>(to + 2 * k * to_gap);
          auto* high = reinterpret_cast<simd::Unaligned<Chunk>*>(address_of(low) + to_gap);
          asm("vmovdqu %x2, %0\n\tvextracti128 $1, %2, %1" : "=m"(*low), "=m"(*high) : "x"(gathered[k]));
        }
      }
    }
  }
  tile->wait = wait;
}
#endif

#endif

/// The loops for elements of one size. All but the first may be missing.
struct CopyLoops {
  Loop elements = nullptr;
  Loop transposed = nullptr;
  Loop rows = nullptr;
  Loop shuffled = nullptr;
};

inline CopyLoops copy_loops(std::int64_t size) {
  const int log = __builtin_ctzll(static_cast<std::uint64_t>(size));
  constexpr Loop elements[] = {&copy_elements<1>, &copy_elements<2>, &copy_elements<4>, &copy_elements<8>};
  CopyLoops loops{.elements = elements[log]};
#if !defined(__CUDA_ARCH__)
  constexpr Loop transposed[] = {&copy_transposed<1>, &copy_transposed<2>, &copy_transposed<4>, &copy_transposed<8>};
  loops.transposed = transposed[log];
  loops.rows = &copy_rows;
#if defined(__x86_64__)
  if (instruction_set() != InstructionSet::baseline) loops.shuffled = &copy_shuffled;
#endif
#endif
  return loops;
}

}  // namespace tensorkit::detail::cpu

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif
