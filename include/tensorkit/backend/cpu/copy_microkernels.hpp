#pragma once

// The microkernels that copy between layouts. Array 0 is the destination, and array 1 is the source. They move bits, so
// they depend only on the size of an element.
//
// They work on chunks of 16 bytes under every instruction set. Each file that evaluates an expression has to compile
// them, so a version for each vector width would add to everyone's compile time.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <tensorkit/backend/cpu/microkernel.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/simd/abi.hpp>
#include <tensorkit/simd/baseline.hpp>

// nvcc warns that it does not know `#pragma GCC unroll`, but passes it on to the host compiler.
#if defined(__NVCC__)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675
#endif

namespace tensorkit::detail::cpu {

inline constexpr std::int64_t chunk_bytes = 16;

/// One chunk of the source, and the bytes that it contributes to one chunk of the destination.
struct ShuffleWindow {
  /// The control mask of pshufb: the source byte for each destination byte, or 0x80 for none.
  std::uint8_t control[chunk_bytes];
  /// The distance in bytes from the start of the block in the source.
  std::int64_t offset;
  /// Whether this is the last window of its destination chunk.
  bool is_last;
};

/// The windows that copy one block. A block is `chunk_bytes / size` iterations of the inner loop, which fill a whole
/// number of destination chunks.
struct ShuffleTable {
  const ShuffleWindow* first;
  const ShuffleWindow* last;
};

#if !defined(__CUDA_ARCH__)  // Device code has no vector types.

using Chunk = simd::Vector<std::uint8_t, chunk_bytes>;

inline Chunk chunk_at(std::int64_t address) { return reinterpret_cast<const simd::Unaligned<Chunk>*>(address)->value; }

inline void set_chunk(std::int64_t address, Chunk chunk) {
  reinterpret_cast<simd::Unaligned<Chunk>*>(address)->value = chunk;
}

/// Copies one element at a time, with any strides. Every other element, as pooling reads, takes one shuffle for a
/// chunk.
template <std::size_t Size>
[[gnu::noinline]] void copy_elements(const MicrokernelArgs* args, const std::int64_t* starts, TileState* tile_state) {
  const std::int64_t to_stride = args->inner_stride[0];
  const std::int64_t from_stride = args->inner_stride[1];
  std::int64_t countdown = tile_state->countdown;
  for (std::int64_t r = 0; r < args->rows; ++r) {
    std::byte* to = bytes_at(starts[0] + r * args->outer_stride[0]);
    const std::byte* from = bytes_at(starts[1] + r * args->outer_stride[1]);
    std::int64_t left = args->length;
    if constexpr (Size < 8) {
      // The last element is left, since a chunk that ends with it would read beyond it.
      constexpr std::int64_t count = chunk_bytes / Size;
      for (; to_stride == Size && from_stride == 2 * Size && left > count;
           left -= count, to += chunk_bytes, from += 2 * chunk_bytes) {
        tile_state->tick(countdown);
        using Lanes = simd::Vector<simd::Unsigned<Size>, chunk_bytes>;
        const auto* const pair = reinterpret_cast<const simd::Unaligned<Lanes>*>(from);
        const Lanes first = pair[0].value, second = pair[1].value;
        Lanes even;
        simd::Instructions<Baseline>::even_lanes<simd::Unsigned<Size>>(even, first, second);
        std::memcpy(to, &even, chunk_bytes);
      }
    }
    for (; left >= 4; left -= 4, to += 4 * to_stride, from += 4 * from_stride) {
      tile_state->tick(countdown);
      std::memcpy(to, from, Size);
      std::memcpy(to + to_stride, from + from_stride, Size);
      std::memcpy(to + 2 * to_stride, from + 2 * from_stride, Size);
      std::memcpy(to + 3 * to_stride, from + 3 * from_stride, Size);
    }
    for (; left > 0; --left, to += to_stride, from += from_stride) std::memcpy(to, from, Size);
  }
  tile_state->countdown = countdown;
}

/// Copies contiguous rows of `length` bytes, which must be at least one chunk. If the source's inner stride is 0, each
/// row is filled with one element of `size` bytes.
inline void copy_rows(const MicrokernelArgs* args, const std::int64_t* starts, TileState* tile_state) {
  constexpr std::int64_t cache_line = tuning::cache_line_bytes;
  const std::int64_t length = args->length;
  const std::int64_t mask = args->inner_stride[1] == 0 ? 0 : -1;
  const bool non_temporal = args->non_temporal;
  std::int64_t countdown = tile_state->countdown;
  for (std::int64_t r = 0; r < args->rows; ++r) {
    const std::int64_t to = starts[0] + r * args->outer_stride[0];
    std::int64_t from = starts[1] + r * args->outer_stride[1];
    simd::Vector<std::uint64_t, chunk_bytes> repeated;
    if (mask == 0) {
      std::uint64_t pattern = 0;
      for (std::int64_t b = 0; b < 8; ++b) pattern |= std::uint64_t(bytes_at(from)[b & (args->size - 1)]) << (8 * b);
      if (pattern == 0 && length >= tuning::min_memcpy_bytes) {
        std::memset(bytes_at(to), 0, static_cast<std::size_t>(length));
        continue;
      }
      repeated = pattern - decltype(repeated){};
      from = address_of(&repeated);
    }
    std::int64_t i = 0;
    if (non_temporal) {
      // Non-temporal stores are fast only for whole cache lines that no ordinary store touches, so the two ends are
      // copied apart.
      i = -to & (cache_line - 1);
      if (i > 0) std::memcpy(bytes_at(to), bytes_at(from), static_cast<std::size_t>(i));
      for (; i + cache_line <= length; i += cache_line) {
        tile_state->tick(countdown);
#pragma GCC unroll 4
        for (std::int64_t b = 0; b < cache_line; b += chunk_bytes) {
          simd::Instructions<Baseline>::write_around_cache(chunk_at(from + i + b), bytes_at(to + i + b));
        }
      }
      if (i < length) std::memcpy(bytes_at(to + i), bytes_at(from + i), static_cast<std::size_t>(length - i));
      continue;
    }
    if (mask != 0 && length >= tuning::min_memcpy_bytes) {
      std::memcpy(bytes_at(to), bytes_at(from), static_cast<std::size_t>(length));
      continue;
    }
    for (; i + 2 * chunk_bytes <= length; i += 2 * chunk_bytes) {
      tile_state->tick(countdown);
      set_chunk(to + i, chunk_at(from + (i & mask)));
      set_chunk(to + i + chunk_bytes, chunk_at(from + ((i + chunk_bytes) & mask)));
    }
    if (i + chunk_bytes < length) set_chunk(to + i, chunk_at(from + (i & mask)));
    set_chunk(to + length - chunk_bytes, chunk_at(from + ((length - chunk_bytes) & mask)));
    tile_state->tick(countdown);
  }
  tile_state->countdown = countdown;
}

/// Interleaves the elements of `a` and `b`: their first halves into `low`, and their second halves into `high`.
template <std::size_t Size, class Lanes>
void interleave(const Lanes& a, const Lanes& b, Lanes& low, Lanes& high) {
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

/// Copies between an array that is contiguous along the inner loop and one that is contiguous along the outer loop. It
/// transposes squares of one chunk a side in registers, such as 4 x 4 floats, by rounds of interleaving. The last
/// square in each direction overlaps its neighbour.
///
/// There may be fewer rows than a square has, as with RGB pixels. The array that is contiguous along the outer loop
/// must then have a positive inner stride, and no gaps if it is the destination. Its chunks overrun into the elements
/// that follow, so the last few are copied one at a time.
template <std::size_t Size>
void copy_transposed(const MicrokernelArgs* args, const std::int64_t* starts, TileState* tile_state) {
  using Lanes = simd::Vector<simd::Unsigned<Size>, chunk_bytes>;
  constexpr int square_size = chunk_bytes / Size;
  const std::int64_t stride[] = {args->inner_stride[0], args->inner_stride[1]};
  const std::int64_t to_gap = stride[0] + args->outer_stride[0] - std::int64_t{Size};
  const std::int64_t from_gap = stride[1] + args->outer_stride[1] - std::int64_t{Size};
  const std::int64_t rows = min(args->rows, square_size);
  const std::int64_t loads = stride[0] == Size ? square_size : rows;
  const std::int64_t stores = stride[0] == Size ? rows : square_size;
  const std::int64_t length = args->length - (rows == square_size ? 0 : square_size / 2);
  std::int64_t countdown = tile_state->countdown;
  for (std::int64_t r = 0; r < args->rows; r += square_size) {
    const std::int64_t to_row = starts[0] + min(r, args->rows - rows) * args->outer_stride[0];
    const std::int64_t from_row = starts[1] + min(r, args->rows - rows) * args->outer_stride[1];
    for (std::int64_t i = 0; i < length; i += square_size) {
      tile_state->tick(countdown);
      std::int64_t to = to_row + min(i, length - square_size) * stride[0];
      std::int64_t from = from_row + min(i, length - square_size) * stride[1];
      Lanes square[square_size];
#pragma GCC unroll 16
      for (int k = 0; k < square_size; ++k, from += k < loads ? from_gap : 0) {
        simd::read_bytes<chunk_bytes>(square[k], bytes_at(from));
      }
#pragma GCC unroll 4
      for (int round = 1; round < square_size; round *= 2) {
        Lanes interleaved[square_size];
#pragma GCC unroll 8
        for (int k = 0; k < square_size / 2; ++k)
          interleave<Size>(square[k], square[k + square_size / 2], interleaved[2 * k], interleaved[2 * k + 1]);
#pragma GCC unroll 16
        for (int k = 0; k < square_size; ++k) square[k] = interleaved[k];
      }
#pragma GCC unroll 16
      for (int k = 0; k < square_size; ++k, to += to_gap) {
        if (k < 2 || k < stores) simd::write_bytes<chunk_bytes>(square[k], bytes_at(to));
      }
    }
  }
  tile_state->countdown = countdown;
  if (rows == square_size) return;
  MicrokernelArgs rest = *args;
  rest.length -= length;
  const std::int64_t rest_starts[] = {starts[0] + length * stride[0], starts[1] + length * stride[1]};
  copy_elements<Size>(&rest, rest_starts, tile_state);
}

#if defined(__x86_64__)
/// Fills a contiguous destination from any short repeating pattern in the source: short rows, small strides, reversal
/// or broadcasting. `args.table` is a ShuffleTable, and `args.size` is the size of an element. It copies four blocks at
/// a time, so a row must have at least four.
[[gnu::target("avx2")]] inline void copy_shuffled(const MicrokernelArgs* args, const std::int64_t* starts,
                                                  TileState* tile_state) {
  using Pair = simd::Vector<std::uint8_t, 2 * chunk_bytes>;
  const ShuffleTable table = *static_cast<const ShuffleTable*>(args->table);
  const std::int64_t block = chunk_bytes >> __builtin_ctzll(static_cast<std::uint64_t>(args->size));
  const std::int64_t to_gap = block * args->inner_stride[0];
  const std::int64_t from_gap = block * args->inner_stride[1];
  const std::int64_t last = args->length - 4 * block;
  std::int64_t countdown = tile_state->countdown;
  for (std::int64_t r = 0; r < args->rows; ++r) {
    for (std::int64_t i = 0; i < last + 4 * block; i += 4 * block) {
      std::int64_t to = starts[0] + r * args->outer_stride[0] + min(i, last) * args->inner_stride[0];
      const std::int64_t from = starts[1] + r * args->outer_stride[1] + min(i, last) * args->inner_stride[1];
      for (const ShuffleWindow* window = table.first; window != table.last; to += chunk_bytes) {
        tile_state->tick(countdown);
        Pair gathered[2] = {};
        do {
          Pair control;
          asm("vbroadcasti128 %1, %0" : "=x"(control) : "m"(window->control));
#pragma GCC unroll 2
          for (int k = 0; k < 2; ++k) {
            const auto* low = reinterpret_cast<const simd::Unaligned<Chunk>*>(from + window->offset + 2 * k * from_gap);
            const auto* high = reinterpret_cast<const simd::Unaligned<Chunk>*>(address_of(low) + from_gap);
            Pair shuffled;
            asm("vmovdqu %1, %x0\n\tvinserti128 $1, %2, %0, %0\n\tvpshufb %3, %0, %0"
                : "=&x"(shuffled)
                : "m"(*low), "m"(*high), "x"(control));
            gathered[k] |= shuffled;
          }
        } while (!(window++)->is_last);
#pragma GCC unroll 2
        for (int k = 0; k < 2; ++k) {
          auto* low = reinterpret_cast<simd::Unaligned<Chunk>*>(to + 2 * k * to_gap);
          auto* high = reinterpret_cast<simd::Unaligned<Chunk>*>(address_of(low) + to_gap);
          asm("vmovdqu %x2, %0\n\tvextracti128 $1, %2, %1" : "=m"(*low), "=m"(*high) : "x"(gathered[k]));
        }
      }
    }
  }
  tile_state->countdown = countdown;
}
#endif

#endif

/// The copy microkernels for one size of element. All but `elements` may be null.
struct CopyMicrokernels {
  Microkernel elements = nullptr;
  Microkernel transposed = nullptr;
  Microkernel rows = nullptr;
  Microkernel shuffled = nullptr;
};

inline CopyMicrokernels copy_microkernels([[maybe_unused]] std::int64_t size) {
  CopyMicrokernels microkernels;
#if !defined(__CUDA_ARCH__)
  const int log = __builtin_ctzll(static_cast<std::uint64_t>(size));
  constexpr Microkernel elements[] = {&copy_elements<1>, &copy_elements<2>, &copy_elements<4>, &copy_elements<8>};
  microkernels.elements = elements[log];
  constexpr Microkernel transposed[] = {&copy_transposed<1>, &copy_transposed<2>, &copy_transposed<4>,
                                        &copy_transposed<8>};
  microkernels.transposed = transposed[log];
  microkernels.rows = &copy_rows;
#if defined(__x86_64__)
  if (instruction_set() != InstructionSet::baseline) microkernels.shuffled = &copy_shuffled;
#endif
#endif
  return microkernels;
}

}  // namespace tensorkit::detail::cpu

#if defined(__NVCC__)
#pragma nv_diagnostic pop
#endif
