#pragma once

// Runs a pass: chooses the order of dimensions in cache, and deals the tasks out to threads.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <new>

#if defined(_OPENMP)
#include <omp.h>
#endif

#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/nest.hpp>
#include <tensorkit/backend/cpu/schedule.hpp>
#include <tensorkit/backend/cpu/tasks.hpp>
#include <tensorkit/backend/cpu/tile_program.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

/// The order, from the innermost out, in which a tile is cheapest to compute. That is the order in memory unless its
/// rows are short: lanes then follow some longer dimensions instead, which pays for transposing.
[[gnu::cold]] inline Shape choose_order(const Schedule& schedule, const StepCode* code) {
  namespace cost = tuning::cycles;
  const Pass& pass = schedule.pass;
  const int rank = schedule.order.size();
  const auto tiles = static_cast<double>(schedule.columns * schedule.stream_tiles);
  const double try_cycles = cost::compile_step * cost::work_per_try * pass.steps.size();
  if (rank < 2 || static_cast<double>(pass.numel()) * 4 * cost::fold_scalar < try_cycles) return schedule.order;
  Shape best;
  double least = 0;
  Shape tried[2 * max_rank + 2 * axis_count];
  int tries = 0;
  DimSet outer = ~0U;
  // What goes inside: all but the first few dimensions, an axis or all but one, or a single dimension.
  for (int c = 0; c < 2 * rank + 2 * axis_count && (c == 0 || least * tiles > tries * try_cycles); ++c) {
    const int a = c - rank;
    const DimSet inside = c < rank             ? outer
                          : a < 2 * axis_count ? dims_of(pass, a % 2 == 0 ? 1U << a / 2 : ~(1U << a / 2))
                                               : 1U << (a - 2 * axis_count);
    if (c < rank) outer &= ~(1U << schedule.order[c]);
    Shape order;
    for (const DimSet dims : {inside, ~inside}) {
      for (const std::int64_t d : schedule.order) {
        if (contains(dims, static_cast<int>(d))) order.push_back(d);
      }
    }
    int same = 0;
    while (same < tries && tried[same] != order) ++same;
    if (same < tries) continue;
    tried[tries++] = order;
    Scratch scratch;
    const double cycles = TileCompiler(schedule, code, {order, schedule.tile}, scratch).compile().body.cycles;
    if (c > 0 && cycles >= 0.95 * least) continue;
    least = cycles;
    best = order;
  }
  return best;
}

/// What the threads of a pass share.
struct Job {
  const Schedule& schedule;
  const StepCode* code;
  Shape order;
  /// The states of each split of each column, if there are several.
  std::byte* partials;
};

/// One thread's part. It compiles a program for each shape of tile that it meets.
class Worker {
 public:
  explicit Worker(const Job& job) : job_(job), schedule_(job.schedule), pass_(schedule_.pass) {}

  [[gnu::noinline]] void run_tasks(std::int64_t first, std::int64_t last) {
    if (first == last) return;
    if (!own_states_) own_states_ = scratch_.take(schedule_.state_bytes);
    Cursor cursors[2];
    Cursor* now = cursors;
    Cursor* next = cursors + 1;
    move(*now, first, 0);
    for (bool more = true; more; std::swap(now, next)) {
      const bool ends_task = now->step + 1 == now->steps;
      more = !ends_task || now->task + 1 < last;
      TileState state;
      if (more) {
        move(*next, now->task + (ends_task ? 1 : 0), ends_task ? 0 : now->step + 1);
        state.next = state.last = next->program->groups;
        Nest::run_all(next->program->prefetch.first, next->bases, state);
      }
      if (now->step == 0) Nest::run_all(now->program->begin_stream.first, now->bases, state);
      Nest::run_all(now->program->body.first, now->bases, state);
      state.fault.throw_if_set();
      if (ends_task && !job_.partials) Nest::run_all(now->program->end_stream.first, now->bases, state);
    }
  }

  /// Combines each column's splits in a fixed tree, and writes its results.
  [[gnu::cold]] void merge_columns(std::int64_t first, std::int64_t last) {
    for (std::int64_t column = first; column < last; ++column) {
      Cursor cursor;
      move(cursor, splits_are_inner() ? column * schedule_.splits : column, 0);
      TileState state;
      const Nest* reset = cursor.program->begin_stream.first;
      for (; reset; reset = reset->next) {
        int s = 0;
        while (!schedule_.streams(pass_.steps[s]) || schedule_.state_offset[s] != reset->offset(0)) ++s;
        for (std::int64_t gap = 1; gap < schedule_.splits; gap *= 2) {
          for (std::int64_t split = 0; split + gap < schedule_.splits; split += 2 * gap) {
            const std::int64_t into = cursor.bases[states_base] + split * schedule_.state_bytes + reset->offset(0);
            const std::int64_t at[] = {into, into + gap * schedule_.state_bytes};
            job_.code[s].reduce.merge(&reset->sweep, at, &state);
          }
        }
      }
      Nest::run_all(cursor.program->end_stream.first, cursor.bases, state);
    }
  }

 private:
  struct Compiled {
    /// The dimensions along which the tile is cut short by the end of the pass.
    DimSet cut;
    TileProgram program;
    const Compiled* next;
  };

  /// Tile number `step` of the `steps` in a task.
  struct Cursor {
    std::int64_t task;
    std::int64_t step;
    std::int64_t steps;
    const TileProgram* program;
    std::int64_t bases[base_count];
  };

  /// Neighbouring tasks are then neighbours in memory.
  bool splits_are_inner() const { return contains(schedule_.streamed, static_cast<int>(schedule_.order[0])); }

  [[gnu::noinline]] void move(Cursor& cursor, std::int64_t task, std::int64_t step) {
    std::int64_t column = task;
    std::int64_t split = 0;
    if (schedule_.splits > 1) {
      column = splits_are_inner() ? task / schedule_.splits : task % schedule_.columns;
      split = splits_are_inner() ? task % schedule_.splits : task / schedule_.columns;
    }
    std::int64_t along_stream = split * schedule_.tiles_per_split + step;
    cursor.task = task;
    cursor.step = step;
    cursor.steps = lesser(schedule_.tiles_per_split, schedule_.stream_tiles - (along_stream - step));
    cursor.bases[zero_base] = 0;
    cursor.bases[states_base] = address_of(
        job_.partials ? job_.partials + (column * schedule_.splits + split) * schedule_.state_bytes : own_states_);

    std::int64_t origin[max_rank];
    DimSet cut = 0;
    for (const std::int64_t d : schedule_.order) {
      std::int64_t& index = contains(schedule_.streamed, static_cast<int>(d)) ? along_stream : column;
      const std::int64_t count = schedule_.grid[d];
      const std::int64_t rest = count == 1 ? index : index < count ? 0 : index / count;
      origin[d] = (index - rest * count) * schedule_.tile[d];
      index = rest;
      if (origin[d] + schedule_.tile[d] > pass_.extents[d]) cut |= 1U << d;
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

    const Compiled* found = compiled_;
    while (found && found->cut != cut) found = found->next;
    cursor.program = found ? &found->program : &compile(cut, cursor.bases);
  }

  [[gnu::cold, gnu::noinline]] const TileProgram& compile(DimSet cut, const std::int64_t* bases) {
    Box tile{job_.order, schedule_.tile};
    for (int d = 0; d < tile.extents.size(); ++d) {
      if (contains(cut, d)) tile.extents[d] = pass_.extents[d] % schedule_.tile[d];
    }
    compiled_ = new (scratch_.take(sizeof(Compiled)))
        Compiled{cut, TileCompiler(schedule_, job_.code, tile, scratch_).compile(), compiled_};
    TileState state;
    Nest::run_all(compiled_->program.setup.first, bases, state);
    return compiled_->program;
  }

  const Job& job_;
  const Schedule& schedule_;
  const Pass& pass_;
  Scratch scratch_;
  std::byte* own_states_ = nullptr;
  const Compiled* compiled_ = nullptr;
};

using WorkerPart = void (Worker::*)(std::int64_t first, std::int64_t last);

/// Calls `part` for ranges that cover `count`, and rethrows the first exception. Serial without OpenMP.
[[gnu::cold, gnu::noinline]] inline void deal_out(const Job& job, WorkerPart part, std::int64_t count) {
#if defined(_OPENMP)
  const std::int64_t elements = job.schedule.pass.numel();
  if (count > 1 && elements >= tuning::min_parallel_elements) {
    std::exception_ptr error;
    std::atomic<bool> failed = false;
    std::atomic<std::int64_t> taken = 0;
#pragma omp parallel
    {
      const std::int64_t threads = omp_get_num_threads();
      const std::int64_t parts = threads * (elements < tuning::min_shared_elements ? 1 : tuning::parts_per_thread);
      try {
        Worker worker(job);
        for (std::int64_t p = omp_get_thread_num(); p < parts && !failed; p = threads + taken++) {
          (worker.*part)(count * p / parts, count * (p + 1) / parts);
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
  (worker.*part)(0, count);
  simd::Instructions<Baseline>::finish_writes();
}

[[gnu::cold, gnu::noinline]] inline void run_pass(const Pass& pass, const StepCode* code) {
  Schedule schedule(pass);
  schedule.complete();
  if (schedule.columns == 0) return;
  Job job{schedule, code, choose_order(schedule, code), nullptr};
  if (schedule.splits == 1) return deal_out(job, &Worker::run_tasks, schedule.columns);
  const HostStorage partials(schedule.partial_bytes());
  job.partials = static_cast<std::byte*>(partials.data());
  deal_out(job, &Worker::run_tasks, schedule.columns * schedule.splits);
  deal_out(job, &Worker::merge_columns, schedule.columns);
}

}  // namespace tensorkit::detail::cpu
