#pragma once

// The cached plan of a launch of the tile kernel. A repeated launch only copies the program, and fills in addresses and
// scalars. Nothing in this folder needs the CUDA toolkit, so the host's tests check plans without a GPU.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>

#include <tensorkit/backend/cuda/plan/command_encoder.hpp>
#include <tensorkit/backend/cuda/plan/encoder.hpp>
#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/merge_plan.hpp>
#include <tensorkit/backend/cuda/plan/plan_cache.hpp>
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
  Merges merges;

  /// Returns the plan for a pass. Passes share a plan if they differ only in scalars, and in addresses that have the
  /// same offset within a cache line.
  static std::shared_ptr<const LaunchPlan> of(const Pass& pass, const DeviceProfile& gpu, const CommandTypes& types) {
    const Geometry geometry(pass);
    return key_of(geometry, gpu, types).find<LaunchPlan>([&] {
      return new LaunchPlan(geometry, Schedule(geometry, gpu), types);
    });
  }

  int program_bytes() const { return program_.size(); }

  /// Writes the program to aligned memory. `partials` is the address of the scratch memory.
  void write_program(std::byte* to, const Pass& pass, std::int64_t partials, Fault* fault) const {
    std::memcpy(to, program_.begin(), static_cast<std::size_t>(program_.size()));
    auto& program = *reinterpret_cast<Program*>(to);
    program.fault = fault;
    for (int o = 0; o < pass.operands.size(); ++o) {
      const PassOperand& operand = pass.operands[o];
      if (operand.place == PassOperand::Place::on_chip) continue;
      program.operand(o).origin = operand.origin * (operand.place == PassOperand::Place::memory ? operand.size : 1);
    }
    for (const Partials& array : partials_) program.operand(array.operand).origin = partials + array.offset;
  }

  /// Writes the scalars of the tile kernel's parameter. Returns the place after them for the program, or null if the
  /// kernel has too few `words` of data for that.
  std::byte* write_scalars(TileLaunch<max_tile_words>& launch, const Pass& pass, int words) const {
    int count = 0;
    for (const Step& step : pass.steps) {
      for (int w = 0; w < step.info->params; ++w) launch.data[count++] = step.params[w];
    }
    launch.program_bytes = program_bytes();
    launch.program_at = count + count % 2;
    launch.spilled = nullptr;
    const bool fits = program_bytes() <= (words - launch.program_at) * static_cast<int>(sizeof(Param));
    return fits ? reinterpret_cast<std::byte*>(launch.data + launch.program_at) : nullptr;
  }

 private:
  /// An operand of the program that lies in the scratch memory.
  struct Partials {
    int operand;
    std::int64_t offset;
  };

  static PlanKey key_of(const Geometry& geometry, const DeviceProfile& gpu, const CommandTypes& types) {
    const Pass& pass = geometry.pass;
    PlanKey key(types.stages, gpu);
    key.add({geometry.untiled, geometry.cross_tile, pass.extents.size(), pass.operands.size(), pass.steps.size()});
    for (const std::int64_t extent : pass.extents) key.add({extent});
    for (int o = 0; o < pass.operands.size(); ++o) {
      const OperandGeometry& operand = geometry.operands[o];
      const bool is_in_memory = pass.operands[o].place == PassOperand::Place::memory;
      key.add({static_cast<std::int64_t>(pass.operands[o].place), operand.size, operand.load_owner,
               is_in_memory ? operand.origin % cache_line_bytes : 0,
               operand.origin - geometry.operands[operand.load_owner].origin});
      for (int d = 0; d < pass.extents.size(); ++d) key.add({operand.strides[d]});
    }
    for (const Step& step : pass.steps) {
      key.add({reinterpret_cast<std::intptr_t>(step.info), geometry.kept_by(step), geometry.reduced_by(step),
               step.on_chip, step.target});
    }
    for (const std::uint8_t slot : pass.slots) key.add({slot});
    return key;
  }

  LaunchPlan(const Geometry& geometry, Schedule schedule, const CommandTypes& types)
      : blocks(schedule.blocks),
        threads(schedule.threads),
        cluster(schedule.cluster),
        shared_bytes(schedule.shared_bytes),
        partial_bytes(schedule.partial_bytes()) {
    if (blocks == 0) return;
    if (max(blocks, schedule.reduction_tiles + schedule.splits) > std::numeric_limits<int>::max()) {
      fail<DeviceError>("cuda", "a shape of ", geometry.extents, " has too many tiles for one launch");
    }
    ProgramBuffer buffer;
    threads = schedule.threads = choose_threads(geometry, schedule, types, buffer);
    Encoder encoder(geometry, schedule, buffer);
    const CommandEncoder commands(encoder, types);
    program_.append(buffer.program, buffer.program + buffer.bytes);
    std::int64_t offset = 0;
    for (int s = 0; s < geometry.pass.steps.size(); ++s) {
      const Step& step = geometry.pass.steps[s];
      if (schedule.partial_bytes(step) == 0) continue;
      partials_.push_back({commands.split_partials[s], offset});
      merges.add_by_result(geometry.pass, s, offset, schedule.splits);
      offset += schedule.partial_bytes(step);
    }
  }

  /// Returns the block size. An extra warp can save a whole turn: a tile of 150 columns takes two turns of 128 threads,
  /// but only one of 160.
  static int choose_threads(const Geometry& geometry, Schedule schedule, const CommandTypes& types,
                            ProgramBuffer& buffer) {
    int best = schedule.threads;
    if (schedule.tile.numel() < tuning::unsplit_elements) return best;
    double best_cost = 0;
    for (; schedule.threads < tuning::max_threads - warp_size; schedule.threads += warp_size) {
      Encoder encoder(geometry, schedule, buffer);
      const CommandEncoder commands(encoder, types);
      if (best_cost == 0 || commands.cost < best_cost * tuning::gain_for_more_threads) {
        best = schedule.threads;
        best_cost = commands.cost;
      }
      if (best == schedule.threads && 4 * commands.uneven_cost < commands.cost) break;
    }
    return best;
  }

  InlineVector<std::byte, 1> program_;
  InlineVector<Partials, 2> partials_;
};

}  // namespace tensorkit::detail::cuda
