#pragma once

// The parameter of the list kernel, and the host code that writes it.
//
// That kernel runs one flat pass for many entries of a list in one launch. A pass is flat if each of its operands is
// contiguous or a single value, and each step is a map or reduces everything. The steps and their wiring are the same
// for all entries. Each entry has a record with its length, addresses and scalars, and a range of the grid's blocks.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/stage_table.hpp>
#include <tensorkit/plan/flat.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

/// What all entries of a launch have in common. It has no padding, so equal programs have equal bytes.
struct ListProgram {
  static constexpr int max_steps = 32;
  static constexpr int max_slots = 192;
  static constexpr int max_operands = 63;
  /// The elements in a thread's fragment.
  static constexpr int lanes = 4;
  /// A block reduce leaves one state of each warp at the start of shared memory.
  static constexpr int state_bytes = tuning::list_threads / warp_size * 256;

  struct Step {
    /// The index of a stage type. If it is negative, the step copies elements of `-type` bytes.
    std::int16_t type;
    std::uint8_t first_slot;
    /// The operand that the step writes.
    std::uint8_t out;
    /// Where the step's scalars start in an entry's record.
    std::int16_t first_param;
    /// Whether results are rounded to their 16-bit type.
    std::int16_t is_narrow;
    /// A reduction leaves a partial for each block. They start at this many bytes for each block of the grid.
    int partials_at;
  };

  /// The operands that are buffers in shared memory.
  std::uint64_t buffers;
  int step_count;
  int record_words;
  /// The fragments of each thread.
  int rounds;
  int shared_bytes;
  /// The bytes of the partials of one block.
  std::int64_t partial_bytes;
  Step steps[max_steps];
  std::uint8_t slots[max_slots];

  bool operator==(const ListProgram& other) const { return std::memcmp(this, &other, sizeof(ListProgram)) == 0; }
};

/// The words of an entry's record.
enum ListWord : std::uint8_t {
  list_length,
  /// A bit for each operand whose fragments are aligned for vector accesses.
  list_aligned,
  /// A bit for each operand that is not a single value.
  list_varying,
  /// The first of the operands' addresses, or for buffers their offsets. The scalars follow those.
  list_operands,
};

struct ListLaunch {
  static constexpr int max_entries = 128;
  static constexpr int max_words = 1400;

  ListProgram program;
  std::int64_t partials;
  int entry_count;
  /// If this is set, block e combines the partials of entry e and stores its results.
  int merges;
  /// The first block of each entry, and the end of the last.
  int first_block[max_entries + 2];
  std::int64_t words[max_words];
};

class ListEncoder {
 public:
  ListProgram program{};

  /// Whether the list kernel can run the pass. If not, nothing else here may be used.
  bool is_suitable = false;

  [[gnu::cold]] ListEncoder(const Pass& pass, const StageTable& types) : pass_(pass) {
    if (!is_flat()) return;
    program.shared_bytes = ListProgram::state_bytes;
    int slots = 0;
    int params = 0;
    for (const Step& step : pass.steps) {
      ListProgram::Step& encoded = program.steps[program.step_count++];
      encoded = {static_cast<std::int16_t>(types.index_of(step)), static_cast<std::uint8_t>(slots),
                 static_cast<std::uint8_t>(step.target),          static_cast<std::int16_t>(params),
                 step.result_size < step.info->result_size,       static_cast<int>(program.partial_bytes)};
      for (int s = 0; s < step.info->outline.slots; ++s) program.slots[slots++] = pass.slots[step.first_slot + s];
      params += step.info->params;
      program.partial_bytes += round_up(step.info->state_size, chunk_bytes);
      if (is_buffered(step)) encoded.out = add_buffer(step);
    }
    // A result that a later step reads, or whose target one reads, goes to memory only after all steps.
    for (int s = 0; s < pass.steps.size(); ++s) {
      const Step& step = pass.steps[s];
      if (!is_buffered(step) || step.target == none) continue;
      program.steps[program.step_count++] = {static_cast<std::int16_t>(-step.result_size),
                                             static_cast<std::uint8_t>(slots),
                                             static_cast<std::uint8_t>(step.target),
                                             0,
                                             0,
                                             0};
      program.slots[slots++] = program.steps[s].out;
    }
    for (int s = 0; s < pass.steps.size(); ++s) {
      program.steps[s].first_param = static_cast<std::int16_t>(program.steps[s].first_param + list_operands + count_);
    }
    program.record_words = list_operands + count_ + params;
    program.rounds = program.buffers != 0        ? 1
                     : program.partial_bytes > 0 ? tuning::list_reduction_rounds
                                                 : tuning::list_map_rounds;
    blocks_ = divide_up(pass.extents.numel(), program.rounds * tuning::list_threads * ListProgram::lanes);
    is_suitable = program.shared_bytes <= tuning::ordinary_bytes && blocks_ <= max_blocks;
  }

  /// Adds an instance of the pass to a launch with this program. Returns false if the launch is full.
  bool append(ListLaunch& launch, const std::int64_t* origins) const {
    const int entry = launch.entry_count;
    if (entry == ListLaunch::max_entries || (entry + 1) * program.record_words > ListLaunch::max_words ||
        launch.first_block[entry] + blocks_ > max_blocks) {
      return false;
    }
    launch.first_block[++launch.entry_count] = launch.first_block[entry] + static_cast<int>(blocks_);
    std::int64_t* const record = launch.words + entry * program.record_words;
    std::uint64_t aligned = program.buffers;
    std::uint64_t varying = program.buffers;
    for (int o = 0; o < count_; ++o) {
      record[list_operands + o] = buffer_at_[o];
      if ((program.buffers >> o & 1) != 0) continue;
      const PassOperand& operand = pass_.operands[o];
      record[list_operands + o] = origins[o] * operand.size;
      if (pass_.extents.empty() || operand.strides[0] == 0) continue;
      varying |= std::uint64_t{1} << o;
      if (origins[o] % min(ListProgram::lanes, chunk_bytes / operand.size) == 0) aligned |= std::uint64_t{1} << o;
    }
    record[list_length] = pass_.extents.numel();
    record[list_aligned] = static_cast<std::int64_t>(aligned);
    record[list_varying] = static_cast<std::int64_t>(varying);
    std::int64_t* params = record + list_operands + count_;
    for (const Step& step : pass_.steps) {
      if (step.info->params > 0) std::memcpy(params, step.params, sizeof(Param) * std::size_t(step.info->params));
      params += step.info->params;
    }
    return true;
  }

 private:
  static constexpr std::int64_t max_blocks = std::numeric_limits<int>::max();

  static bool is_buffered(const Step& step) {
    return step.on_chip != none || (step.overwrites_input && step.reduced == 0);
  }

  /// The limits leave room for a buffer and a copy for each step.
  [[gnu::cold]] bool is_flat() const {
    const int steps = pass_.steps.size();
    bool is_flat = pass_.extents.size() <= 1 && pass_.extents.numel() > 0 && pass_.untiled == 0 &&
                   2 * steps <= ListProgram::max_steps && pass_.slots.size() + steps <= ListProgram::max_slots &&
                   pass_.operands.size() + steps <= ListProgram::max_operands;
    for (const Step& step : pass_.steps) {
      is_flat &= may_be_flat(step.info->outline) && (step.reduced == 0 || step.on_chip == none);
    }
    for (const PassOperand& operand : pass_.operands) {
      is_flat &= operand.place == PassOperand::Place::on_chip || operand.strides[0] == 0 || operand.strides[0] == 1;
    }
    return is_flat;
  }

  /// Returns the operand of a new buffer for the results of `step`.
  [[gnu::cold]] std::uint8_t add_buffer(const Step& step) {
    const int operand = step.on_chip != none ? step.on_chip : count_++;
    program.buffers |= std::uint64_t{1} << operand;
    buffer_at_[operand] = program.shared_bytes;
    program.shared_bytes += tuning::list_threads * ListProgram::lanes * step.result_size;
    return static_cast<std::uint8_t>(operand);
  }

  const Pass& pass_;
  /// The number of operands, which are those of the pass and then further buffers.
  int count_ = pass_.operands.size();
  int buffer_at_[ListProgram::max_operands] = {};
  std::int64_t blocks_ = 0;
};

}  // namespace tensorkit::detail::cuda
