#pragma once

// Runs a compiled pass on the CPU's threads. Each thread takes ranges of tasks, and runs the program on one tile after
// another, with buffers of its own, while it prefetches the next. If a reduction was split among tasks, their partial
// states are then merged in a fixed tree.
//
// The states of a task do not depend on which thread runs it, so neither do the results.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <utility>
#include <vector>

#if defined(_OPENMP)
#include <omp.h>
#endif

#include <tensorkit/backend/cpu/loop_nest.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/pass_program.hpp>
#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

/// What the threads of a pass share.
struct Job {
  const PassProgram& program;
  /// Gives the addresses. It may differ from the pass that was compiled only as the passes of one plan do.
  const Pass& pass;
  /// The states of each split of each output tile, or null if the pass is not split.
  std::byte* partials;
};

/// The state of one thread.
class Worker {
 public:
  explicit Worker(const Job& job)
      : job_(job), schedule_(job.program.schedule), pass_(job.pass), buffers_(job.program.variants.size(), nullptr) {}

  /// Runs the tasks in [first, last). A second cursor stays one tile ahead, to queue that tile's prefetches.
  [[gnu::noinline]] void run_tasks(std::int64_t first, std::int64_t last) {
    if (first == last) return;
    if (!own_states_) own_states_ = scratch_.take(schedule_.state_bytes);
    Cursor cursors[2];
    Cursor* now = cursors;
    Cursor* next = cursors + 1;
    seek(*now, first, 0);
    for (bool more = true; more; std::swap(now, next)) {
      const bool ends_task = now->tile + 1 == now->tile_count;
      more = !ends_task || now->task + 1 < last;
      TileState tile_state;
      if (more) {
        seek(*next, now->task + (ends_task ? 1 : 0), ends_task ? 0 : now->tile + 1);
        tile_state.next = tile_state.last =
            reinterpret_cast<PrefetchGroup*>(next->bases[buffers_base] + next->program->groups);
        LoopNest::run_all(next->program->prefetch.first, next->bases, tile_state);
      }
      if (now->tile == 0) LoopNest::run_all(now->program->prologue.first, now->bases, tile_state);
      LoopNest::run_all(now->program->body.first, now->bases, tile_state);
      tile_state.fault.throw_if_set();
      if (ends_task && !job_.partials) LoopNest::run_all(now->program->epilogue.first, now->bases, tile_state);
    }
  }

  /// For the output tiles in [first, last), combines the splits' states pairwise in a fixed tree, and writes the
  /// results.
  [[gnu::cold]] void merge_splits(std::int64_t first, std::int64_t last) {
    for (std::int64_t output_tile = first; output_tile < last; ++output_tile) {
      Cursor cursor;
      seek(cursor, splits_are_inner() ? output_tile * schedule_.splits : output_tile, 0);
      TileState tile_state;
      // The prologue has one loop nest for each buffer of states, which tells where the buffer is and how long.
      const LoopNest* reset = cursor.program->prologue.first;
      for (; reset; reset = reset->next) {
        int s = 0;
        while (!schedule_.is_cross_tile(pass_.steps[s]) || schedule_.state_offset[s] != reset->offset(0)) ++s;
        for (std::int64_t gap = 1; gap < schedule_.splits; gap *= 2) {
          for (std::int64_t split = 0; split + gap < schedule_.splits; split += 2 * gap) {
            const std::int64_t into = cursor.bases[states_base] + split * schedule_.state_bytes + reset->offset(0);
            const std::int64_t starts[] = {into, into + gap * schedule_.state_bytes};
            job_.program.merges[s](&reset->args, starts, &tile_state);
          }
        }
      }
      LoopNest::run_all(cursor.program->epilogue.first, cursor.bases, tile_state);
    }
  }

 private:
  /// Locates one tile: number `tile` of the `tile_count` in a task.
  struct Cursor {
    std::int64_t task;
    std::int64_t tile;
    std::int64_t tile_count;
    const TileProgram* program;
    std::int64_t bases[base_count];
  };

  /// Whether the splits of one output tile have consecutive task numbers. The choice makes neighbouring tasks
  /// neighbours in memory.
  bool splits_are_inner() const { return contains(schedule_.cross_tile_dims, static_cast<int>(schedule_.order[0])); }

  /// Points a cursor at a tile of a task: computes the tile's bases, and finds its program.
  [[gnu::noinline]] void seek(Cursor& cursor, std::int64_t task, std::int64_t tile) {
    std::int64_t output_tile = task;
    std::int64_t split = 0;
    if (schedule_.splits > 1) {
      output_tile = splits_are_inner() ? task / schedule_.splits : task % schedule_.output_tiles;
      split = splits_are_inner() ? task % schedule_.splits : task / schedule_.output_tiles;
    }
    std::int64_t reduction_tile = split * schedule_.tiles_per_split + tile;
    cursor.task = task;
    cursor.tile = tile;
    cursor.tile_count = min(schedule_.tiles_per_split, schedule_.reduction_tiles - (reduction_tile - tile));
    cursor.bases[zero_base] = 0;
    cursor.bases[states_base] = address_of(
        job_.partials ? job_.partials + (output_tile * schedule_.splits + split) * schedule_.state_bytes : own_states_);

    // Decode the two tile numbers, mixed-radix, into the coordinates of the tile's first element.
    std::int64_t origin[max_rank];
    DimSet partial_dims = 0;
    for (const std::int64_t d : schedule_.order) {
      std::int64_t& index = contains(schedule_.cross_tile_dims, static_cast<int>(d)) ? reduction_tile : output_tile;
      const std::int64_t count = schedule_.grid[d];
      const std::int64_t rest = count == 1 ? index : index < count ? 0 : index / count;
      origin[d] = (index - rest * count) * schedule_.tile[d];
      index = rest;
      if (origin[d] + schedule_.tile[d] > pass_.extents[d]) partial_dims |= 1U << d;
    }
    for (int o = 0; o < pass_.operands.size(); ++o) {
      const PassOperand& operand = pass_.operands[o];
      std::int64_t first = operand.origin;
      for (int d = 0; d < pass_.extents.size(); ++d) first += origin[d] * operand.strides[d];
      cursor.bases[o] = operand.place == PassOperand::Place::memory ? first * operand.size : first;
    }
    for (int a = 0; a < axis_count; ++a) {
      std::int64_t index = 0;
      const Axis& axis = pass_.axes[a];
      for (int d = axis.first_dim; d < axis.first_dim + axis.dim_count; ++d)
        index = index * pass_.extents[d] + origin[d];
      cursor.bases[index_base + a] = index;
    }

    int v = 0;
    while (job_.program.variants[v].partial_dims != partial_dims) ++v;
    cursor.program = &job_.program.variants[v].program;
    const bool is_new = !buffers_[v];
    if (is_new) buffers_[v] = scratch_.take(cursor.program->buffer_bytes);
    cursor.bases[buffers_base] = address_of(buffers_[v]);
    TileState tile_state;
    if (is_new) LoopNest::run_all(cursor.program->setup.first, cursor.bases, tile_state);
  }

  const Job& job_;
  const Schedule& schedule_;
  const Pass& pass_;
  Scratch scratch_;
  std::byte* own_states_ = nullptr;
  /// For each variant of the program that this thread has met.
  InlineVector<std::byte*, 4> buffers_;
};

using WorkerMethod = void (Worker::*)(std::int64_t first, std::int64_t last);

/// Calls `method` on ranges that together cover [0, count), and rethrows the first exception. It is serial for a small
/// pass, or without OpenMP. Each thread ends with a store fence, which makes its non-temporal stores visible.
[[gnu::noinline]] inline void run_in_parallel(const Job& job, WorkerMethod method, std::int64_t count) {
#if defined(_OPENMP)
  if (count > 1 && job.program.is_worth_threads) {
    std::exception_ptr error;
    std::atomic<bool> failed = false;
    // Each thread's share is the same in every call, so it may still be in that thread's cache. In a large pass, a
    // thread that is done goes on to the parts that others have not begun.
    const bool is_large = job.pass.numel() >= tuning::large_pass_elements;
    std::vector<std::atomic<std::int64_t>> begun(is_large ? static_cast<std::size_t>(omp_get_max_threads()) : 0);
#pragma omp parallel
    {
      const std::int64_t threads = omp_get_num_threads();
      const std::int64_t own = omp_get_thread_num();
      constexpr std::int64_t each = tuning::parts_per_thread;
      try {
        Worker worker(job);
        if (!is_large) (worker.*method)(count * own / threads, count * (own + 1) / threads);
        for (std::int64_t owner = own; is_large && owner < own + threads && !failed;) {
          const std::int64_t number = begun[static_cast<std::size_t>(owner % threads)]++;
          const std::int64_t part = owner % threads * each + number;
          if (number < each) (worker.*method)(count * part / (threads * each), count * (part + 1) / (threads * each));
          if (number >= each) ++owner;
        }
      } catch (...) {
        if (!failed.exchange(true)) error = std::current_exception();
      }
      simd::Instructions<Baseline>::finish_writes();
    }
    if (error) std::rethrow_exception(error);
    return;
  }
#endif
  Worker worker(job);
  (worker.*method)(0, count);
  simd::Instructions<Baseline>::finish_writes();
}

[[gnu::noinline]] inline void run_program(const PassProgram& program, const Pass& pass) {
  const Schedule& schedule = program.schedule;
  if (schedule.output_tiles == 0) return;
  Job job{program, pass, nullptr};
  if (schedule.splits == 1) return run_in_parallel(job, &Worker::run_tasks, schedule.output_tiles);
  const HostStorage partials(schedule.partial_bytes());
  job.partials = static_cast<std::byte*>(partials.data());
  run_in_parallel(job, &Worker::run_tasks, schedule.output_tiles * schedule.splits);
  run_in_parallel(job, &Worker::merge_splits, schedule.output_tiles);
}

}  // namespace tensorkit::detail::cpu
