#pragma once

// Plans the launches of a pass, and caches the plan.
//
// Choosing a tile and searching for thread layouts takes longer than a small kernel runs. So a plan holds everything
// but the pass's addresses and scalars, and is kept in a direct-mapped cache whose key is the shape, strides and
// alignments. A repeated launch only copies the program and fills in the rest. Nothing in this folder needs the CUDA
// toolkit, so the host's tests check plans without a GPU.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <memory>
#include <mutex>
#include <vector>

#include <tensorkit/backend/cuda/plan/command_encoder.hpp>
#include <tensorkit/backend/cuda/plan/encoder.hpp>
#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/schedule.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/error.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

class LaunchPlan {
 public:
  std::int64_t blocks;
  int threads;
  int cluster;
  std::int64_t shared_bytes;
  /// The global scratch memory that split reductions need.
  std::size_t partial_bytes;

  /// Returns the plan for a pass. Passes share a plan if they differ only in scalars, and in addresses that have the
  /// same offset within a cache line.
  static std::shared_ptr<const LaunchPlan> of(const Pass& pass, const DeviceProfile& gpu, const CommandTypes& types) {
    struct Cache {
      std::mutex mutex;
      std::shared_ptr<const LaunchPlan> plans[tuning::cached_launches];
    };
    // The cache is never destroyed, because the destructors of static objects may still evaluate expressions.
    static auto* const cache = new Cache;
    const Geometry geometry(pass);
    const Key key = key_of(geometry, gpu, types);
    std::uint64_t hash = 0;
    for (const std::int64_t part : key)
      hash = (hash + static_cast<std::uint64_t>(part)) * 0x9e3779b97f4a7c15U + (hash >> 32);
    const std::lock_guard lock(cache->mutex);
    std::shared_ptr<const LaunchPlan>& plan = cache->plans[(hash >> 32) % tuning::cached_launches];
    if (!plan || plan->key_.size() != key.size() ||
        std::memcmp(plan->key_.begin(), key.begin(), sizeof(std::int64_t) * static_cast<std::size_t>(key.size())) !=
            0) {
      plan.reset(new LaunchPlan(geometry, Schedule(geometry, gpu), types, key));
    }
    return plan;
  }

  /// Writes the tile kernel's parameter. `partials` is the address of the scratch memory.
  void fill(TileLaunch& launch, const Pass& pass, std::int64_t partials, Fault* fault) const {
    launch.program_bytes = static_cast<int>(program_.size());
    std::memcpy(launch.program, program_.data(), program_.size());
    auto& program = *reinterpret_cast<Program*>(launch.program);
    program.fault = fault;
    for (int o = 0; o < pass.operands.size(); ++o) {
      const PassOperand& operand = pass.operands[o];
      if (operand.place == PassOperand::Place::on_chip) continue;
      program.operand(o).origin = operand.origin * (operand.place == PassOperand::Place::memory ? operand.size : 1);
    }
    for (const Merge& merge : merges_) program.operand(merge.operand).origin = partials + merge.parameters.partials;
    Param* param = launch.params;
    for (const Step& step : pass.steps) {
      for (int w = 0; w < step.info->params; ++w) *param++ = step.params[w];
    }
  }

  /// Calls `visit(step, parameters, blocks)` for each launch of the merge kernel, of which each split reduction has
  /// one.
  template <class Visit>
  void for_each_merge(const Pass& pass, std::int64_t partials, const Visit& visit) const {
    for (const Merge& merge : merges_) {
      const Step& step = pass.steps[merge.step];
      MergeLaunch parameters = merge.parameters;
      parameters.partials += partials;
      parameters.origin = pass.operands[step.target].origin * step.result_size;
      for (int w = 0; w < step.info->params - step.info->outline.params; ++w)
        parameters.reducer[w] = reducer_of(step)[w];
      visit(step, parameters, divide_up(parameters.results * parameters.team_size, tuning::merge_threads));
    }
  }

 private:
  using Key = InlineVector<std::int64_t, 192>;

  struct Merge {
    int step;
    int operand;
    MergeLaunch parameters;
  };

  static Key key_of(const Geometry& geometry, const DeviceProfile& gpu, const CommandTypes& types) {
    const Pass& pass = geometry.pass;
    Key key;
    const auto add = [&](std::initializer_list<std::int64_t> parts) {
      for (const std::int64_t part : parts) key.push_back(part);
    };
    add({reinterpret_cast<std::intptr_t>(types.stages.infos), gpu.multiprocessors, gpu.block_bytes,
         gpu.multiprocessor_bytes, gpu.max_cluster, gpu.has_bulk_copies, geometry.untiled, geometry.cross_tile,
         pass.extents.size(), pass.operands.size(), pass.steps.size()});
    for (const std::int64_t extent : pass.extents) add({extent});
    for (int o = 0; o < pass.operands.size(); ++o) {
      const OperandGeometry& operand = geometry.operands[o];
      const bool is_in_memory = pass.operands[o].place == PassOperand::Place::memory;
      add({static_cast<std::int64_t>(pass.operands[o].place), operand.size, operand.load_owner,
           is_in_memory ? operand.origin % cache_line_bytes : 0,
           operand.origin - geometry.operands[operand.load_owner].origin});
      for (int d = 0; d < pass.extents.size(); ++d) add({operand.strides[d]});
    }
    for (const Step& step : pass.steps) {
      add({reinterpret_cast<std::intptr_t>(step.info), geometry.kept_by(step), geometry.reduced_by(step), step.on_chip,
           step.target});
    }
    for (const std::uint8_t slot : pass.slots) add({slot});
    return key;
  }

  LaunchPlan(const Geometry& geometry, Schedule schedule, const CommandTypes& types, const Key& key)
      : blocks(schedule.blocks),
        threads(schedule.threads),
        cluster(schedule.cluster),
        shared_bytes(schedule.shared_bytes),
        partial_bytes(schedule.partial_bytes()),
        key_(key) {
    if (blocks == 0) return;
    if (max(blocks, schedule.reduction_tiles + schedule.splits) > std::numeric_limits<int>::max()) {
      fail<DeviceError>("cuda", "a shape of ", geometry.extents, " has too many tiles for one launch");
    }
    TileLaunch launch;
    threads = schedule.threads = choose_threads(geometry, schedule, types, launch);
    Encoder encoder(geometry, schedule, launch);
    const CommandEncoder commands(encoder, types);
    program_.assign(launch.program, launch.program + launch.program_bytes);
    std::int64_t offset = 0;
    for (int s = 0; s < geometry.pass.steps.size(); ++s) {
      const Step& step = geometry.pass.steps[s];
      if (schedule.partial_bytes(step) == 0) continue;
      merges_.push_back({s, commands.split_partials[s], merge_for(geometry, step, schedule.splits, offset)});
      offset += schedule.partial_bytes(step);
    }
  }

  /// Returns the block size. An extra warp can save a whole turn: a tile of 150 columns takes two turns of 128 threads,
  /// but only one of 160.
  static int choose_threads(const Geometry& geometry, Schedule schedule, const CommandTypes& types,
                            TileLaunch& launch) {
    int best = schedule.threads;
    if (schedule.tile.numel() < tuning::unsplit_elements) return best;
    double best_cost = 0;
    for (; schedule.threads < tuning::max_threads - warp_size; schedule.threads += warp_size) {
      Encoder encoder(geometry, schedule, launch);
      const CommandEncoder commands(encoder, types);
      if (best_cost == 0 || commands.cost < best_cost * tuning::gain_for_more_threads) {
        best = schedule.threads;
        best_cost = commands.cost;
      }
      if (best == schedule.threads && 4 * commands.uneven_cost < commands.cost) break;
    }
    return best;
  }

  static MergeLaunch merge_for(const Geometry& geometry, const Step& step, std::int64_t splits, std::int64_t offset) {
    MergeLaunch merge{};
    merge.partials = offset;
    merge.results = geometry.pass.numel(step.result_axes());
    merge.length = geometry.pass.axes[step.reduced_axis].extent;
    for (int d = geometry.extents.size() - 1; d >= 0; --d) {
      if (!contains(geometry.kept_by(step), d)) continue;
      merge.extents[merge.rank] = geometry.extents[d];
      merge.strides[merge.rank++] = geometry.operands[step.target].strides[d];
    }
    merge.splits = static_cast<int>(splits);
    // Many results keep the device busy by themselves, so each thread may then combine more partials.
    const std::int64_t serial = tuning::serial_partials * (merge.results > tuning::few_partials / 4 ? 4 : 1);
    merge.team_size = splits <= serial ? 1 : splits <= serial * warp_size ? warp_size : tuning::merge_threads;
    merge.size = step.result_size;
    return merge;
  }

  Key key_;
  std::vector<std::byte> program_;
  std::vector<Merge> merges_;
};

}  // namespace tensorkit::detail::cuda
