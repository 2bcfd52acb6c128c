#pragma once

// The list kernel, which runs a flat pass for many tensors in one launch, as apex's multi_tensor_apply does. Its
// parameter (plan/list_program.hpp) has the addresses of each entry of the list.
//
// A block finds its entry by binary search, and runs the steps one after another on its part of that entry. A thread
// has the same elements in every step, so results pass from step to step in shared memory without a barrier. A
// reduction leaves one partial for each block. A second launch, with one block for each entry, combines those in a
// fixed order.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <tuple>
#include <type_traits>
#include <utility>

#include <tensorkit/backend/cuda/kernels/commands.cuh>
#include <tensorkit/backend/cuda/kernels/fragment.cuh>
#include <tensorkit/backend/cuda/kernels/hopper.cuh>
#include <tensorkit/backend/cuda/kernels/shared_memory.cuh>
#include <tensorkit/backend/cuda/kernels/warp_reduce.cuh>
#include <tensorkit/backend/cuda/plan/list_program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail::cuda {

/// A block's part of one entry. Elements are counted from the start of that part.
struct ListPart {
  static constexpr int lanes = ListProgram::lanes;

  const ListLaunch& launch;
  int entry;
  const std::int64_t* record;
  /// The index of the part's first element in its entry, and the number of its elements.
  std::int64_t start;
  int length;

  __device__ __forceinline__ bool has(ListWord set, int operand) const { return (record[set] >> operand & 1) != 0; }

  __device__ __forceinline__ std::byte* address(int operand, int size, int element) const {
    const std::int64_t word = record[list_operands + operand];
    if ((launch.program.buffers >> operand & 1) != 0) return shared_memory() + word + element * size;
    return reinterpret_cast<std::byte*>(word + (has(list_varying, operand) ? (start + element) * size : 0));
  }

  /// Loads the bits of a fragment. Beyond the part's end, it repeats the last element.
  template <int Size>
  __device__ __forceinline__ Packed<SignedOf<Size>, lanes> load(int operand, int element) const {
    using Bits = SignedOf<Size>;
    const std::byte* const from = address(operand, Size, element);
    if (has(list_aligned, operand) && element + lanes <= length) {
      return *reinterpret_cast<const Packed<Bits, lanes>*>(from);
    }
    const int last = has(list_varying, operand) ? length - 1 - element : 0;
    Fragment<Bits, lanes> values;
#pragma unroll
    for (int i = 0; i < lanes; ++i) values.element[i] = reinterpret_cast<const Bits*>(from)[::min(i, last)];
    return Packed<Bits, lanes>::pack(values);
  }

  template <class T>
  __device__ __forceinline__ void store(int operand, int element, const Fragment<Compute<T>, lanes>& values) const {
    std::byte* const to = address(operand, sizeof(T), element);
    if (has(list_aligned, operand) && element + lanes <= length) {
      *reinterpret_cast<Packed<T, lanes>*>(to) = Packed<T, lanes>::pack(values);
      return;
    }
#pragma unroll
    for (int i = 0; i < lanes; ++i) {
      if (element + i < length) reinterpret_cast<T*>(to)[i] = static_cast<T>(values.element[i]);
    }
  }

  /// Calls `visit` with the first element of each of this thread's fragments.
  template <class Visit>
  __device__ __forceinline__ void for_each_fragment(const Visit& visit) const {
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x) * lanes; i < length; i += tuning::list_threads * lanes) visit(i);
  }
};

/// The context in which formula F is evaluated on one fragment. All slots are loaded first, so that the loads overlap.
template <class F>
struct ListContext : FragmentValues<ListProgram::lanes> {
  static constexpr int lanes = ListProgram::lanes;
  static constexpr std::uint64_t log_sizes = F::outline.log_sizes;

  const Param* params;
  std::uint32_t words[F::outline.slots + 1][2 * lanes];

  template <int... S>
  __device__ __forceinline__ ListContext([[maybe_unused]] const ListPart& part,
                                         [[maybe_unused]] const ListProgram::Step& step, [[maybe_unused]] int element,
                                         std::integer_sequence<int, S...> /*slots*/)
      : params(reinterpret_cast<const Param*>(part.record + step.first_param)) {
    (keep(S, part.load<1 << (log_sizes >> (2 * S) & 3)>(part.launch.program.slots[step.first_slot + S], element)), ...);
  }

  template <class Bits>
  __device__ __forceinline__ void keep(int slot, const Packed<Bits, lanes>& bits) {
    std::memcpy(words[slot], bits.words, sizeof(bits.words));
  }

  template <class Stored, int S>
  __device__ __forceinline__ Fragment<Compute<Stored>, lanes> read() const {
    Packed<Stored, lanes> bits;
    std::memcpy(bits.words, words[S], sizeof(bits.words));
    return bits.unpack();
  }
};

template <class F>
__device__ __forceinline__ auto evaluate_in_list(const ListPart& part, const ListProgram::Step& step, int element) {
  return F::template evaluate<0, 0>(
      ListContext<F>(part, step, element, std::make_integer_sequence<int, F::outline.slots>()));
}

/// Returns the block's total to its first thread.
template <class Reducer>
__device__ __forceinline__ StateOf<Reducer> reduce_list_block(const Reducer& reducer, StateOf<Reducer> state) {
  constexpr int warps = tuning::list_threads / warp_size;
  auto* const of_warps = reinterpret_cast<StateOf<Reducer>*>(shared_memory());
  state = warp_reduce(reducer, state, warp_size);
  if (threadIdx.x % warp_size == 0) of_warps[threadIdx.x / warp_size] = state;
  __syncthreads();
  if (threadIdx.x < warp_size) state = warp_reduce(reducer, of_warps[threadIdx.x % warps], warps);
  // The next reduction uses the same memory.
  __syncthreads();
  return state;
}

template <class F>
__device__ __forceinline__ void run_list_step(const ListPart& part, const ListProgram::Step& step,
                                              MapStage<F>* /*stage*/) {
  using T = typename F::value_type;
  part.for_each_fragment([&](int element) {
    const auto values = evaluate_in_list<F>(part, step, element);
    if (NarrowFloat<T> && step.is_narrow != 0) {
      part.store<T>(step.out, element, values);
    } else {
      part.store<Compute<T>>(step.out, element, values);
    }
  });
}

template <class T, class Reducer, class F>
__device__ __forceinline__ void run_list_step(const ListPart& part, const ListProgram::Step& step,
                                              ReduceStage<T, Reducer, F>* /*stage*/) {
  using State = StateOf<Reducer>;
  const ListLaunch& launch = part.launch;
  const Reducer& reducer =
      object_at<Reducer>(reinterpret_cast<const Param*>(part.record + step.first_param) + F::outline.params);
  auto* const partials = reinterpret_cast<State*>(launch.partials + std::int64_t{step.partials_at} *
                                                                        launch.first_block[launch.entry_count]);
  State state = reducer.identity();
  part.for_each_fragment([&](int element) {
    const auto values = evaluate_in_list<F>(part, step, element);
#pragma unroll
    for (int i = 0; i < ListProgram::lanes; ++i) {
      if (element + i < part.length) state = accumulate(reducer, state, values.element[i], part.start + element + i);
    }
  });
  const std::int64_t last = launch.merges != 0 ? launch.first_block[part.entry + 1] : 0;
#pragma unroll 1
  for (auto b = std::int64_t{launch.first_block[part.entry]} + threadIdx.x; b < last; b += tuning::list_threads) {
    state = reducer.combine(state, partials[b]);
  }
  state = reduce_list_block(reducer, state);
  if (threadIdx.x != 0) return;
  if (launch.merges == 0) {
    partials[blockIdx.x] = state;
  } else {
    store_result<T>(reinterpret_cast<std::byte*>(part.record[list_operands + step.out]),
                    finish(reducer, state, part.record[list_length]), step.is_narrow != 0);
  }
}

template <int Size>
__device__ __forceinline__ void copy_in_list(const ListPart& part, const ListProgram::Step& step) {
  if (step.type != -Size) return;
  part.for_each_fragment([&](int element) {
    const int from = part.launch.program.slots[step.first_slot];
    part.store<SignedOf<Size>>(step.out, element, part.load<Size>(from, element).unpack());
  });
}

/// Runs a step whose type is in [First, Last), which it finds by binary search.
template <int First, int Last, class Types>
__device__ __forceinline__ void dispatch_list_step(const ListPart& part, const ListProgram::Step& step) {
  constexpr int middle = (First + Last) / 2;
  using Stage = std::tuple_element_t<First, Types>;
  if constexpr (middle > First) {
    step.type < middle ? dispatch_list_step<First, middle, Types>(part, step)
                       : dispatch_list_step<middle, Last, Types>(part, step);
  } else if constexpr (is_flat_stage<Stage>) {
    run_list_step(part, step, static_cast<Stage*>(nullptr));
  }
}

template <class... Stages>
__global__ void __launch_bounds__(tuning::list_threads) list_kernel(const __grid_constant__ ListLaunch launch) {
  const ListProgram& program = launch.program;
  const auto block = static_cast<int>(blockIdx.x);
  int entry = launch.merges != 0 ? block : 0;
#pragma unroll 1
  for (int last = launch.merges != 0 ? 0 : launch.entry_count; last - entry > 1;) {
    const int middle = (entry + last) / 2;
    (launch.first_block[middle] <= block ? entry : last) = middle;
  }
  const std::int64_t* const record = launch.words + entry * program.record_words;
  // A block that merges has no elements of its own.
  const int most = launch.merges != 0 ? 0 : program.rounds * tuning::list_threads * ListProgram::lanes;
  const std::int64_t start = std::int64_t{block - launch.first_block[entry]} * most;
  const std::int64_t rest = record[list_length] - start;
  const ListPart part{launch, entry, record, start, rest < most ? static_cast<int>(rest) : most};
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int s = 0; s < program.step_count; ++s) {
    const ListProgram::Step& step = program.steps[s];
    if (step.type >= 0) {
      dispatch_list_step<0, sizeof...(Stages), std::tuple<Stages...>>(part, step);
    } else {
      copy_in_list<1>(part, step);
      copy_in_list<2>(part, step);
      copy_in_list<4>(part, step);
      copy_in_list<8>(part, step);
    }
  }
}

}  // namespace tensorkit::detail::cuda
