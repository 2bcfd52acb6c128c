#pragma once

// A shuffle reduction within a warp, for any reducer. It always combines a lower lane's state with a higher lane's, in
// a fixed tree, so that results are the same from run to run.

#include <cstdint>
#include <cstring>

#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

/// Applies `__shfl_down_sync` over the whole warp to a state of any size.
template <class State>
__device__ __forceinline__ State shuffle_down(State state, int delta) {
  std::uint32_t words[(sizeof(State) + 3) / 4] = {};
  std::memcpy(words, &state, sizeof(State));
#pragma unroll
  for (std::uint32_t& word : words) word = __shfl_down_sync(~0U, word, delta);
  std::memcpy(&state, words, sizeof(State));
  return state;
}

/// Reduces each group of `lanes` consecutive lanes, a power of two, into the group's first lane. The whole warp must
/// call it.
template <class Reducer>
__device__ __forceinline__ StateOf<Reducer> warp_reduce(const Reducer& reducer, StateOf<Reducer> state, int lanes) {
#pragma unroll 1
  for (int gap = 1; gap < lanes; gap *= 2) {
    state = reducer.combine(state, shuffle_down(state, gap));
  }
  return state;
}

}  // namespace tensorkit::detail::cuda
