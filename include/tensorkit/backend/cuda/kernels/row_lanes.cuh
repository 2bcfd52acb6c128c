#pragma once

// Reads and writes the lanes of a fragment, in a register of the row kernel or in global memory.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <tensorkit/backend/cuda/kernels/fragment.cuh>
#include <tensorkit/backend/cuda/kernels/global_memory.cuh>
#include <tensorkit/backend/cuda/kernels/shared_memory.cuh>
#include <tensorkit/backend/cuda/plan/row_program.hpp>

namespace tensorkit::detail::cuda {

/// Returns the address of one byte of the fragment that begins at `at`.
__device__ __forceinline__ int address_of_byte(int at, int byte) {
  return at + (byte >> 4) * row_chunk_pitch + (byte & (chunk_bytes - 1));
}

/// What one instruction moves of `Bytes`: all of them, or else a chunk.
template <int Bytes>
inline constexpr int piece_bytes = Bytes < chunk_bytes ? Bytes : chunk_bytes;

template <int Bytes>
struct alignas(piece_bytes<Bytes>) Piece {
  std::uint32_t words[piece_bytes<Bytes> / 4];
};

/// Reads a number of bytes that is a power of two, whose chunks are `Pitch` apart.
template <int Bytes, int Pitch = row_chunk_pitch>
__device__ __forceinline__ void read_words(std::uint32_t* words, int at) {
#pragma unroll
  for (int c = 0; c * chunk_bytes < Bytes; ++c) load_vector<piece_bytes<Bytes>>(words + 4 * c, at + c * Pitch);
}

template <int Bytes, int Pitch = row_chunk_pitch>
__device__ __forceinline__ void write_words(const std::uint32_t* words, int at) {
#pragma unroll
  for (int c = 0; c * chunk_bytes < Bytes; ++c) store_vector<piece_bytes<Bytes>>(words + 4 * c, at + c * Pitch);
}

template <int Bytes>
__device__ __forceinline__ void read_global_words(std::uint32_t* words, std::int64_t address) {
#pragma unroll
  for (int c = 0; c * chunk_bytes < Bytes; ++c)
    load_global<piece_bytes<Bytes>>(words + 4 * c, address + c * chunk_bytes);
}

template <int Bytes>
__device__ __forceinline__ void write_global_words(const std::uint32_t* words, std::int64_t address) {
#pragma unroll
  for (int c = 0; c * chunk_bytes < Bytes; ++c)
    store_global<piece_bytes<Bytes>>(words + 4 * c, address + c * chunk_bytes);
}

/// The number of elements that fill at least one word.
template <class T>
inline constexpr int lanes_in_word = sizeof(T) < 4 ? 4 / sizeof(T) : 1;

/// Reads M lanes from `lane` on, of the fragment that begins at `at`.
template <class T, int M>
__device__ __forceinline__ Fragment<Compute<T>, M> read_lanes(int at, int lane = 0) {
  at = address_of_byte(at, lane * static_cast<int>(sizeof(T)));
  if constexpr (M < lanes_in_word<T>) {
    Packed<T, lanes_in_word<T>> packed;
    load_vector<4>(packed.words, at & ~3);
    packed.words[0] >>= 8 * (at & 3);
    return {{packed.unpack().element[0]}};
  } else {
    Packed<T, M> packed;
    read_words<sizeof(packed)>(packed.words, at);
    return packed.unpack();
  }
}

template <class T, int M>
__device__ __forceinline__ void write_lanes(int at, int lane, const Fragment<Compute<T>, M>& values) {
  at = address_of_byte(at, lane * static_cast<int>(sizeof(T)));
  if constexpr (M < lanes_in_word<T>) {
    using Word = FragmentValues<lanes_in_word<T>>;
    store_vector<sizeof(T)>(Packed<T, lanes_in_word<T>>::pack(Word::splat(values.element[0])).words, at);
  } else {
    write_words<M * sizeof(T)>(Packed<T, M>::pack(values).words, at);
  }
}

/// Writes a value that is constant along the row to all N lanes.
template <class T, int N>
__device__ __forceinline__ void write_uniform(int at, Compute<T> value) {
  write_lanes<T, N>(at, 0, FragmentValues<N>::splat(value));
}

/// A reducer's state as whole words.
template <class State>
struct StateWords {
  static constexpr int bytes = state_bytes(sizeof(State));

  template <int Pitch = row_chunk_pitch>
  __device__ __forceinline__ static State read(int at) {
    std::uint32_t words[bytes / 4];
    read_words<bytes, Pitch>(words, at);
    alignas(State) std::byte state[sizeof(State)];
    std::memcpy(state, words, sizeof(State));
    return *reinterpret_cast<const State*>(state);
  }

  template <int Pitch = row_chunk_pitch>
  __device__ __forceinline__ static void write(int at, const State& state) {
    std::uint32_t words[bytes / 4] = {};
    std::memcpy(words, &state, sizeof(State));
    write_words<bytes, Pitch>(words, at);
  }
};

}  // namespace tensorkit::detail::cuda
