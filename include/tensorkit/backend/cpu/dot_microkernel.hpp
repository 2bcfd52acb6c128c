#pragma once

// The sum along rows of the product of two inputs, as in `dot` and in a matrix times a vector. Any other formula goes
// through a buffer on its way to the reducer, but this one is so cheap that the buffer would take most of its time.

#include <cstdint>
#include <type_traits>

#include <tensorkit/backend/cpu/map_microkernel.hpp>
#include <tensorkit/backend/cpu/reduce_microkernels.hpp>
#include <tensorkit/ir/reducers.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cpu {

/// The second input takes the place of the indices, which a sum does not need.
inline constexpr int factors_array = reduced_index_array;

#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

/// Rows must be contiguous, and at least a pack long.
template <class V, class A, class B>
struct DotRows {
  using Packs = PackReduction<Sum<V>, V>;

  template <class Isa>
  static void run(const MicrokernelArgs* args, const std::int64_t* starts, TileState* tile_state) {
    using P = typename Packs::template PackOf<Isa>;
    const typename Packs::States states{bytes_at(starts[states_array]), args->size};
    std::int64_t countdown = tile_state->countdown;
    for (std::int64_t r = 0; r < args->rows; ++r) {
      const auto start = [&](int array) { return starts[array] + r * args->outer_stride[array]; };
      const auto* const a = reinterpret_cast<const A*>(start(values_array));
      const auto* const b = reinterpret_cast<const B*>(start(factors_array));
      const auto load = [&](std::int64_t i) { return math::multiply(P::load(a + i), P::load(b + i)); };
      const P total = Packs::template reduce_row<P>(Sum<P>{}, load, args->length, *tile_state, countdown);
      states.store(start(state_index_array), states.template load<V>(start(state_index_array)) + total[0]);
    }
    tile_state->countdown = countdown;
  }
};

#if defined(__clang__)
#pragma clang attribute pop
#endif

/// Null unless the stage is such a sum.
template <class Stage>
Microkernel dot_microkernel(const Stage* /*type*/) {
  return nullptr;
}

template <class T, Floating V, class U, class Op, class A, class DeclaredA, bool UniformA, class B, class DeclaredB,
          bool UniformB>
  requires(Op::multiplies && std::is_same_v<V, Compute<U>>)
Microkernel dot_microkernel(
    const ReduceStage<T, Sum<V>, Apply<U, Op, Slot<A, DeclaredA, UniformA>, Slot<B, DeclaredB, UniformB>>>* /*type*/) {
  return compiled_microkernel<DotRows<V, InMemory<A>, InMemory<B>>>();
}

}  // namespace tensorkit::detail::cpu
