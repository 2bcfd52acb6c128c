#pragma once

// The CPU back end. It runs a pass (a list of fused stages, called steps, over one iteration space) one cache-sized
// tile at a time, so that intermediate results never reach main memory.
//
// Only the innermost loops are templates. These microkernels are compiled once for each formula or reducer and each
// instruction set, and are called through function pointers. Tiling, threading, and the handling of strides and
// broadcasting are ordinary code that all expressions share, which keeps compile time low. In the order of use:
//
//   schedule.hpp        chooses the tile, and groups tiles into tasks.
//   pass_program.hpp    chooses the loop order within a tile.
//   tile_compiler.hpp   turns the steps into a list of loop nests.
//   run_pass.hpp        gives the tasks to threads, which run that list on one tile after another.
//   microkernel.hpp     declares the call that is at the bottom of each loop nest.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <type_traits>

#include <tensorkit/backend/cpu/dot_microkernel.hpp>
#include <tensorkit/backend/cpu/map_microkernel.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/prepared_pass.hpp>
#include <tensorkit/backend/cpu/reduce_microkernels.hpp>
#include <tensorkit/backend/cpu/reuse.hpp>
#include <tensorkit/backend/cpu/run_instances.hpp>
#include <tensorkit/backend/cpu/run_pass.hpp>
#include <tensorkit/backend/cpu/schedule.hpp>
#include <tensorkit/backend/cpu/segments.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/backend/cpu/workspace.hpp>
#include <tensorkit/backend/kernel.hpp>
#include <tensorkit/core/backend.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/plan/flat.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit {
namespace detail::cpu {

/// Collects the microkernels of one stage type, for the instruction set in use.
template <class Stage>
[[gnu::cold]] StepCode step_code() {
  using F = typename Stage::Formula;
  StepCode code{nullptr, reduce_microkernels<Stage>(), {}};
  if constexpr (!Stage::reduces || !is_slot<F>) code.map = compiled_microkernel<MapMicrokernel<F>>();
  if constexpr (HasPlainForm<F>) code.by_segments = &segments_microkernel<F>;
#if !defined(__CUDA_ARCH__)
  using T = typename Stage::value_type;
  code.dot = dot_microkernel(static_cast<const Stage*>(nullptr));
  if constexpr (NarrowFloat<T> && (Stage::reduces || gradients_of<F> > 1))
    code.narrow = compiled_microkernel<MapMicrokernel<Slot<float, T>>>();
#endif
  return code;
}

/// The functions that return a stage type's microkernels. `reuse` is null unless the stage's formula repeats that of a
/// reduction in the same evaluation.
struct StageCode {
  StepCode (*step)();
  Reuse (*reuse)();
};

/// Looks up each step's microkernels by the position of its stage type in `table`, and runs the pass.
[[gnu::noinline]] inline void run_pass(const Pass& pass, StageTable table, const StageCode* code_of_type) {
  if (pass.prepared) return static_cast<PreparedPass*>(pass.prepared.get())->run(pass);
  InlineVector<StepCode, 16> code;
  for (const Step& step : pass.steps) {
    const StageCode& stage = code_of_type[table.index_of(step)];
    code.push_back(stage.step());
    if (stage.reuse) code.back().reuse = stage.reuse();
  }
  // A pass that runs a second time will probably run again.
  if (pass.runs == 1) pass.prepared = PreparedPass::of(pass, code.begin());
  pass.runs = pass.runs == 0 ? 1 : 2;
  if (pass.prepared) return static_cast<PreparedPass*>(pass.prepared.get())->run(pass);
  Scratch scratch;
  run_program(PassProgram(pass, code.begin(), scratch), pass);
}

/// The fast path for a small pointwise map over contiguous tensors: one microkernel call on this thread. Returns false,
/// having done nothing, if the map is large enough to gain from threads.
[[gnu::noinline]] inline bool run_flat(const FlatMap& map, const StageInfo& info, Microkernel microkernel) {
  if (work_of(info, map.count) >= tuning::min_parallel_work) return false;
  std::int64_t starts[max_arrays];
  std::int64_t strides[max_arrays];
  for (int s = 0; s <= info.outline.slots; ++s) {
    starts[s] = address_of(s < info.outline.slots ? map.slots[s] : map.out);
    strides[s] = s < info.outline.slots ? slot_size(info.outline, s) : 0;
  }
  const MicrokernelArgs args{.length = map.count,
                             .inner_stride = strides,
                             .outer_stride = strides,
                             .params = map.params,
                             .narrow = info.declared_size < info.value_size};
  TileState tile_state;
  map_with_buffered_tail(microkernel, args, starts, &tile_state, info.outline, info.declared_size);
  return true;
}

}  // namespace detail::cpu

template <>
struct backend_traits<Cpu> {
  using Workspace = detail::cpu::Workspace;

  static std::string name(const Cpu& /*cpu*/) { return "cpu"; }

  static std::shared_ptr<Storage> allocate(const Cpu& cpu, std::size_t bytes) {
    if (cpu.pinned && Cuda::device_count() > 0) return detail::cuda_hooks.allocate_pinned(bytes);
    return std::make_shared<detail::HostStorage>(bytes);
  }

  static void upload(const Cpu& /*cpu*/, void* to, const void* from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
  }
  static void download(const Cpu& cpu, void* to, const void* from, std::size_t bytes) { upload(cpu, to, from, bytes); }
  static void synchronize(const Cpu& /*cpu*/) {}

  /// A pass can be fused if it has axes, and its smallest possible tile fits in cache.
  [[gnu::cold]] static bool can_fuse(const Cpu& /*cpu*/, const detail::Pass& pass) {
    if (!pass.has_axes) return false;
    if (pass.untiled_axes() == 0) return true;
    const bool broadcasts_back = pass.broadcasts_back() && pass.cross_tile_axis == detail::none;
    // A tile that spans long strided columns must also take a few cache lines from each row. With less than that, it is
    // faster to read the input again for each stage.
    const detail::cpu::Schedule smallest(
        pass, broadcasts_back ? detail::cpu::tuning::short_segment_bytes : detail::cpu::tuning::cache_line_bytes);
    // A large pass must have tiles enough to share among threads.
    const std::int64_t elements = smallest.tile.numel();
    if (elements > detail::cpu::tuning::max_lone_tile_elements &&
        pass.numel() < elements * detail::cpu::tuning::min_large_tiles)
      return false;
    return smallest.tile_bytes() <= (broadcasts_back ? detail::cpu::tuning::max_broadcast_tile_bytes
                                                     : detail::cpu::tuning::max_fused_tile_bytes);
  }

  /// `can_fuse` depends on nothing but the pass, so all plans may be cached together.
  static std::uint64_t plan_key(const Cpu& /*cpu*/) { return 0; }

  static PassCost cost(const Cpu& /*cpu*/, const detail::Pass& pass) {
    detail::cpu::Schedule schedule(pass);
    schedule.complete();
    return {.kernels = schedule.output_tiles > 0 ? 1 : 0,
            .temporary_bytes = schedule.partial_bytes(),
            .strategy = schedule.describe()};
  }

  template <class F>
  static bool run_flat(const Cpu& /*cpu*/, const detail::FlatMap& map) {
    return detail::cpu::run_flat(map, detail::stage_info<detail::MapStage<F>>,
                                 detail::cpu::compiled_microkernel<detail::cpu::MapMicrokernel<F>>());
  }

  template <class... Stages>
  static void run(const Cpu& /*cpu*/, const Kernel<Stages...>& kernel) {
    using namespace detail::cpu;
    static constexpr StageCode code[] = {
        {&step_code<Stages>, reuse_maker<ReuseIn<typename Stages::Formula, Stages...>>()}...};
    run_pass(pass_of(kernel), detail::stage_table<Stages...>, code);
  }

  template <class... Stages>
  static void run_instances(const Cpu& cpu, std::span<const detail::Instances> passes,
                            detail::TypeSet<Stages...> /*stages*/) {
    detail::cpu::run_instances(passes, [&](const detail::Pass& pass) { run(cpu, Kernel<Stages...>(pass)); });
  }
};

}  // namespace tensorkit
