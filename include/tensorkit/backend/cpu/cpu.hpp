#pragma once

// The CPU back end: cuts a pass into tiles and tasks, and deals the tasks out to threads.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <string>

#include <tensorkit/backend/backend.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/tile_runner.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/backend/kernel.hpp>
#include <tensorkit/plan/flat.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/plan/tiling.hpp>

namespace tensorkit {
namespace detail {

/// Calls `body(task)` for each task, and rethrows the first exception. Serial without OpenMP.
template <class Body>
void for_each_task(std::int64_t tasks, [[maybe_unused]] bool parallel, const Body& body) {
#if defined(_OPENMP)
  if (parallel && tasks > 1) {
    std::exception_ptr error;
    std::atomic_flag failed;
#pragma omp parallel for schedule(static)
    for (std::int64_t task = 0; task < tasks; ++task) {
      try {
        if (!failed.test(std::memory_order_relaxed)) body(task);
      } catch (...) {
        if (!failed.test_and_set()) error = std::current_exception();
      }
    }
    if (error) std::rethrow_exception(error);
    return;
  }
#endif
  for (std::int64_t task = 0; task < tasks; ++task) body(task);
}

/// How a pass is cut up. A task is one tile, or a stretch of tiles along the streamed axis.
struct CpuSchedule {
  Tile tile;
  std::int64_t grid[axis_count] = {1, 1, 1};  // 1 along the streamed axis
  std::int64_t columns = 1;                   // the product of `grid`
  std::int64_t stream_tiles = 1;
  std::int64_t tiles_per_split = 1;
  std::int64_t splits = 1;
  /// Where each streamed step's states lie among one task's.
  std::int64_t state_offset[max_steps] = {};
  std::int64_t state_bytes = 0;

  explicit CpuSchedule(const Pass& pass) : tile(choose_tile(pass)) {
    for (int a = 0; a < axis_count; ++a) {
      const std::int64_t count = divide_up(pass.axes[a].extent, tile.extent[a]);
      (a == pass.streamed_axis ? stream_tiles : grid[a]) = count;
      columns *= grid[a];
    }
    if (pass.streamed_axis == none || columns == 0) return;
    const std::int64_t for_threads = divide_up(stream_tiles, divide_up(cpu_tuning::wanted_tasks, columns));
    tiles_per_split = greater(lesser(for_threads, cpu_tuning::max_serial_tiles), cpu_tuning::min_serial_tiles);
    // Partial results stay small beside the input.
    tiles_per_split = greater(tiles_per_split, divide_up(512, tile.extent[pass.streamed_axis]));
    splits = greater(divide_up(stream_tiles, tiles_per_split), 1);
    for (int s = 0; s < pass.steps.size(); ++s) {
      const Step& step = pass.steps[s];
      state_offset[s] = state_bytes;
      if (!pass.streams(step)) continue;
      state_bytes += round_up(tile.numel(step.result_axes()) * step.info->state_size, cpu_tuning::cache_line_bytes);
    }
  }

  std::size_t partial_bytes() const {
    return static_cast<std::size_t>(splits > 1 ? splits * columns * state_bytes : 0);
  }

  [[gnu::cold]] static Tile smallest_tile(const Pass& pass) {
    Tiler tiler(pass);
    tiler.lengthen_runs(cpu_tuning::cache_line_bytes, [](const Tile&) { return true; });
    return tiler.tile;
  }

  [[gnu::cold]] static Tile choose_tile(const Pass& pass) {
    if (pass.numel() > 0 && pass.numel() <= cpu_tuning::tile_elements) {
      return {{pass.axes[0].extent, pass.axes[1].extent, pass.axes[2].extent}};
    }
    bool crosses_rows = pass.streamed_axis != none && pass.streamed_axis != axis_count - 1;
    for (const PassOperand& operand : pass.operands) {
      crosses_rows |= pass.numel(operand.varies) == pass.numel() && AxisOrder(operand).axis[0] != axis_count - 1;
    }
    const bool only_streams = pass.steps.size() == 1 && pass.steps[0].info->reads_one_slot &&
                              pass.operands[0].size == pass.steps[0].info->value_size;
    const std::int64_t limit =
        crosses_rows || only_streams ? cpu_tuning::large_tile_elements : cpu_tuning::tile_elements;
    const auto fits = [&](const Tile& candidate) { return candidate.numel() <= limit; };
    Tiler tiler(pass);
    tiler.tile = smallest_tile(pass);
    tiler.lengthen_runs(cpu_tuning::run_bytes, fits);
    tiler.fill(fits);
    return tiler.tile;
  }
};

class CpuPass {
 public:
  CpuPass(const Pass& pass, const StepCode* code) : pass_(pass), code_(code), schedule_(pass) {}

  void run() {
    const bool parallel = pass_.numel() >= cpu_tuning::min_parallel_elements;
    const std::int64_t splits = schedule_.splits;
    if (splits == 1)
      return for_each_task(schedule_.columns, parallel, [&](std::int64_t c) { run_task(c, 0, nullptr); });
    const HostStorage partials(schedule_.partial_bytes());
    const auto states_of = [&](std::int64_t column, std::int64_t split) {
      return static_cast<std::byte*>(partials.data()) + (column * splits + split) * schedule_.state_bytes;
    };
    // Neighbouring tasks are neighbouring columns, which are usually neighbours in memory.
    const bool rows_outermost = pass_.streamed_axis == axis_count - 1;
    for_each_task(schedule_.columns * splits, parallel, [&](std::int64_t task) {
      const std::int64_t column = rows_outermost ? task / splits : task % schedule_.columns;
      const std::int64_t split = rows_outermost ? task % splits : task / schedule_.columns;
      run_task(column, split, states_of(column, split));
    });
    for_each_task(schedule_.columns, parallel, [&](std::int64_t column) { merge(column, states_of(column, 0)); });
  }

 private:
  void move(TileRunner& runner, std::int64_t column, std::int64_t along_stream) const {
    std::int64_t index[axis_count];
    for (int a = axis_count - 1; a >= 0; --a) {
      const std::int64_t rest = column < schedule_.grid[a] ? 0 : column / schedule_.grid[a];
      index[a] = a == pass_.streamed_axis ? along_stream : column - rest * schedule_.grid[a];
      column = rest;
    }
    runner.move_to(schedule_.tile, index);
  }

  /// Leaves its states in `partial`, or without one finishes them.
  [[gnu::noinline]] void run_task(std::int64_t column, std::int64_t split, std::byte* partial) const {
    TileRunner runner(pass_, code_, register_bytes_);
    const std::int64_t first = split * schedule_.tiles_per_split;
    move(runner, column, first);
    if (pass_.streamed_axis == none) return runner.run(nullptr);
    Scratch scratch;
    std::byte* const block = partial ? partial : scratch.take(schedule_.state_bytes);
    std::byte* states[max_steps];
    for (int s = 0; s < pass_.steps.size(); ++s) {
      const Step& step = pass_.steps[s];
      states[s] = block + schedule_.state_offset[s];
      if (pass_.streams(step)) code_[s].reduce.reset(reducer_of(step), states[s], runner.results(step));
    }
    for (std::int64_t t = first; t < lesser(first + schedule_.tiles_per_split, schedule_.stream_tiles); ++t) {
      move(runner, column, t);
      runner.run(states);
    }
    if (!partial) merge(column, block);
  }

  /// Combines a column's splits in a fixed tree, and writes its results.
  void merge(std::int64_t column, std::byte* block) const {
    TileRunner runner(pass_, code_, register_bytes_);
    move(runner, column, 0);
    for (int s = 0; s < pass_.steps.size(); ++s) {
      const Step& step = pass_.steps[s];
      if (!pass_.streams(step)) continue;
      const auto states = [&](std::int64_t split) {
        return block + split * schedule_.state_bytes + schedule_.state_offset[s];
      };
      for (std::int64_t gap = 1; gap < schedule_.splits; gap *= 2) {
        for (std::int64_t split = 0; split + gap < schedule_.splits; split += 2 * gap) {
          code_[s].reduce.merge(reducer_of(step), states(split), states(split + gap), runner.results(step));
        }
      }
      runner.finish_stream(s, states(0));
    }
  }

  const Pass& pass_;
  const StepCode* code_;
  CpuSchedule schedule_;
  int register_bytes_ = register_bytes();
};

[[gnu::noinline]] inline void run_on_cpu(const Pass& pass, StageTable table, const StepCode* code_of_type) {
  StepCode code[max_steps];
  for (int s = 0; s < pass.steps.size(); ++s) code[s] = code_of_type[table.index_of(pass.steps[s])];
  CpuPass(pass, code).run();
}

/// False if the map is worth threads.
[[gnu::noinline]] inline bool run_flat_on_cpu(const FlatMap& map, const StageInfo& info, MapLoop loop) {
  if (map.count >= cpu_tuning::min_parallel_elements) return false;
  const std::int64_t lanes = lanes_of(info.outline, register_bytes());
  alignas(max_register_bytes) std::byte spare[33][max_register_bytes];
  RunSlot slots[32];
  for (int s = 0; s < info.outline.slots; ++s) {
    const auto* data = static_cast<const std::byte*>(map.slots[s]);
    slots[s] = {data, -1};
    if (map.count < lanes) slots[s] = {fill_pack(spare[s + 1], data, map.count, slot_size(info, s)), 0};
  }
  const Run run{slots, map.words, nullptr, info.declared_size < info.value_size};
  evaluate_run(loop, run, map.count, lanes, static_cast<std::byte*>(map.out), info.declared_size, spare[0]);
  return true;
}

}  // namespace detail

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

  static bool can_fuse(const Cpu& /*cpu*/, const detail::Pass& pass) {
    const detail::Tile tile = detail::CpuSchedule::smallest_tile(pass);
    std::int64_t bytes = 0;
    for (const detail::PassOperand& operand : pass.operands) bytes += tile.numel(operand.varies) * operand.size;
    const bool long_rows = pass.broadcasts_back() && pass.streamed_axis == detail::none;
    return pass.whole_axes() == 0 ||
           bytes <= (long_rows ? detail::cpu_tuning::long_row_bytes : detail::cpu_tuning::short_row_bytes);
  }

  static PassCost cost(const Cpu& /*cpu*/, const detail::Pass& pass) {
    const detail::CpuSchedule schedule(pass);
    return {.kernels = schedule.columns > 0 ? 1 : 0,
            .temporary_bytes = schedule.partial_bytes(),
            .strategy = detail::describe_tiling(pass, schedule.tile, schedule.splits)};
  }

  template <class F>
  static bool run_flat(const Cpu& /*cpu*/, const detail::FlatMap& map) {
    return detail::run_flat_on_cpu(map, detail::stage_info<detail::MapStage<F>>, detail::map_loop<F>());
  }

  template <class... Stages>
  static void run(const Cpu& /*cpu*/, const Kernel<Stages...>& kernel) {
    const detail::StepCode code[] = {{detail::map_loop<typename Stages::Formula>(), detail::reduce_loops<Stages>()}...};
    detail::run_on_cpu(pass_of(kernel), detail::stage_table<Stages...>, code);
  }
};

}  // namespace tensorkit
