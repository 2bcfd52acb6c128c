#pragma once

// The CPU back end.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <type_traits>

#include <tensorkit/backend/backend.hpp>
#include <tensorkit/backend/cpu/map_loop.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/reduce_loops.hpp>
#include <tensorkit/backend/cpu/reuse.hpp>
#include <tensorkit/backend/cpu/run_pass.hpp>
#include <tensorkit/backend/cpu/schedule.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/backend/kernel.hpp>
#include <tensorkit/plan/flat.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit {
namespace detail::cpu {

template <class Stage>
[[gnu::cold]] StepCode step_code() {
  using F = typename Stage::Formula;
  StepCode code{nullptr, reduce_loops<Stage>(), {}};
  if constexpr (!Stage::reduces || !is_slot<F>) code.map = compiled_loop<MapBody<F>>();
  return code;
}

struct StageCode {
  StepCode (*step)();
  Reuse (*reuse)();
};

[[gnu::noinline]] inline void run_pass(const Pass& pass, StageTable table, const StageCode* code_of_type) {
  StepCode code[max_steps];
  for (int s = 0; s < pass.steps.size(); ++s) {
    const StageCode& own = code_of_type[table.index_of(pass.steps[s])];
    code[s] = own.step();
    if (own.reuse) code[s].reuse = own.reuse();
  }
  run_pass(pass, code);
}

/// False if the map is worth threads.
[[gnu::noinline]] inline bool run_flat(const FlatMap& map, const StageInfo& info, Loop loop) {
  if (map.count >= tuning::min_parallel_elements) return false;
  std::int64_t at[max_streams];
  std::int64_t step[max_streams];
  for (int s = 0; s <= info.outline.slots; ++s) {
    at[s] = address_of(s < info.outline.slots ? map.slots[s] : map.out);
    step[s] = s < info.outline.slots ? slot_size(info.outline, s) : 0;
  }
  const Sweep sweep{.length = map.count,
                    .step = step,
                    .pitch = step,
                    .words = map.words,
                    .narrow = info.declared_size < info.value_size};
  TileState state;
  map_with_care(loop, sweep, at, &state, info.outline, info.declared_size);
  return true;
}

}  // namespace detail::cpu

template <>
struct backend_traits<Cpu> {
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

  [[gnu::cold]] static bool can_fuse(const Cpu& /*cpu*/, const detail::Pass& pass) {
    if (pass.whole_axes() == 0) return true;
    const bool long_rows = pass.broadcasts_back() && pass.streamed_axis == detail::none;
    // Long columns in narrower strips than this are slower than reading the input again for each stage.
    const detail::cpu::Schedule smallest(
        pass, long_rows ? detail::cpu::tuning::short_run_bytes : detail::cpu::tuning::cache_line_bytes);
    std::int64_t bytes = 0;
    for (const detail::PassOperand& operand : pass.operands) bytes += detail::cpu::bytes_within(smallest.tile, operand);
    return bytes <= (long_rows ? detail::cpu::tuning::long_row_bytes : detail::cpu::tuning::short_row_bytes);
  }

  static PassCost cost(const Cpu& /*cpu*/, const detail::Pass& pass) {
    detail::cpu::Schedule schedule(pass);
    schedule.complete();
    return {.kernels = schedule.columns > 0 ? 1 : 0,
            .temporary_bytes = schedule.partial_bytes(),
            .strategy = schedule.describe()};
  }

  template <class F>
  static bool run_flat(const Cpu& /*cpu*/, const detail::FlatMap& map) {
    return detail::cpu::run_flat(map, detail::stage_info<detail::MapStage<F>>,
                                 detail::cpu::compiled_loop<detail::cpu::MapBody<F>>());
  }

  template <class... Stages>
  static void run(const Cpu& /*cpu*/, const Kernel<Stages...>& kernel) {
    using namespace detail::cpu;
    static constexpr StageCode code[] = {
        {&step_code<Stages>, reuse_maker<ReuseIn<typename Stages::Formula, Stages...>>()}...};
    run_pass(pass_of(kernel), detail::stage_table<Stages...>, code);
  }
};

}  // namespace tensorkit
