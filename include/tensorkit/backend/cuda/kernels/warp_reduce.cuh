#pragma once

// A shuffle reduction within a warp, for any reducer. It always combines a lower lane's state with a higher lane's, in
// a fixed tree, so that results are the same from run to run.

#include <cstdint>
#include <cstring>

#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

/// Passes each word of a state of any size through `shuffle`.
template <class State, class Shuffle>
__device__ __forceinline__ State shuffle_words(State state, const Shuffle& shuffle) {
  std::uint32_t words[(sizeof(State) + 3) / 4] = {};
  std::memcpy(words, &state, sizeof(State));
#pragma unroll
  for (std::uint32_t& word : words) word = shuffle(word);
  std::memcpy(&state, words, sizeof(State));
  return state;
}

template <class State>
__device__ __forceinline__ State shuffle_down(State state, int delta) {
  return shuffle_words(state, [&](std::uint32_t word) { return __shfl_down_sync(~0U, word, delta); });
}

template <class State>
__device__ __forceinline__ State shuffle_from(State state, int lane) {
  return shuffle_words(state, [&](std::uint32_t word) { return __shfl_sync(~0U, word, lane); });
}

/// Reduces each group of `lanes` consecutive lanes into its first `width` lanes, each of which gets those that are a
/// multiple of `width` after it. Both numbers are powers of two. The whole warp must call it.
template <class Reducer>
__device__ __forceinline__ StateOf<Reducer> warp_reduce(const Reducer& reducer, StateOf<Reducer> state, int lanes,
                                                        int width = 1) {
#pragma unroll 1
  for (int gap = width; gap < lanes; gap *= 2) {
    state = reducer.combine(state, shuffle_down(state, gap));
  }
  return state;
}

}  // namespace tensorkit::detail::cuda
