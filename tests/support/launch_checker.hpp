#pragma once

// Runs an encoded GPU launch on the host, block by block and thread by thread, and checks it against its pass.
//
// The tile, the thread coordinates, the loads and the inner loop come from the kernel's own code. The loops around them
// mirror tile_kernel.cuh, commands.cuh and merge_kernel.cuh, whose barriers and shuffles need real threads.
//
// No formula is computed. Global memory is imaginary, and holds a hash of each address. Shared memory is real, so a
// slot yields the hash that the pass's strides predict only if the right element was loaded and then read. A result on
// chip is likewise a hash of its identity. A reduction's state is the sum of a hash of each element that went into it,
// which matches the expected sum only if each element was included once.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include <tensorkit/backend/cuda/plan/launch_plan.hpp>

#include "support/device_code_on_host.hpp"

namespace tensorkit::detail::cuda::checking {

using std::int64_t;
using std::uint64_t;

/// The address of an allocation is a multiple of this.
inline constexpr int64_t allocation_pitch = int64_t{1} << 40;

/// The features of the launches so far, by which a test knows that its cases reach what they are meant to.
inline std::set<std::string> features;

inline void require(bool holds, const char* fault) {
  if (!holds) throw std::logic_error(fault);
}

inline uint64_t hash(int64_t x) {
  const uint64_t mixed = static_cast<uint64_t>(x + 1) * 0x9e3779b97f4a7c15U;
  return (mixed ^ mixed >> 29U) * 0xbf58476d1ce4e5b9U ^ mixed >> 32U;
}

/// Returns the `size` bytes that imaginary memory holds at an aligned address.
inline uint64_t contents(int64_t address, int size) {
  return hash(address >> 3) >> (address & 7) * 8 & ~uint64_t{0} >> (64 - 8 * size);
}

/// A vector that takes signed indices, and checks them.
template <class T>
struct Table {
  std::vector<T> items;

  Table() = default;
  explicit Table(int64_t count, const T& value = {}) : items(static_cast<std::size_t>(count), value) {}
  T& operator[](int64_t i) { return items.at(static_cast<std::size_t>(i)); }
};

/// What the latest evaluation of a Probe read, by slot and by element of the fragment.
inline uint64_t slot_values[32][8];

/// A formula that reads the same slots as any formula of its outline, and records their bits.
template <Outline Of>
struct Probe {
  static constexpr Outline outline = Of;

  template <int Slot, int /*Param*/, class Context>
  static int evaluate([[maybe_unused]] const Context& context) {
    if constexpr (Slot < Of.slots) {
      if constexpr ((Of.positions >> Slot & 1) != 0) {
        record(Slot, context.template position<Slot>());
      } else {
        record(Slot, context.template read<SignedOf<1 << (Of.log_sizes >> 2 * Slot & 3)>, Slot>());
      }
      evaluate<Slot + 1, 0>(context);
    }
    return 0;
  }

  template <class T>
  static void record(int slot, T value, int k = 0) {
    slot_values[slot][k] = static_cast<std::make_unsigned_t<T>>(value);
  }

  template <class T, int N>
  static void record(int slot, const Fragment<T, N>& values) {
    for (int k = 0; k < N; ++k) record(slot, values.element[k], k);
  }
};

class LaunchChecker {
 public:
  /// Runs the inner loop for each of a thread's `rows` outer iterations.
  using RowRunner = void (*)(LaunchChecker& checker, const CommandScope& scope, int rows);

  template <Outline Of, int Width, int JamFactor>
  static void run_rows(LaunchChecker& checker, const CommandScope& scope, int rows) {
    if constexpr (JamFactor > 0) {
      if (scope.command.is_jammed) return run_jammed_rows<Of, JamFactor>(checker, scope, rows);
    }
    require(!scope.command.is_jammed, "the kernel has no jammed loop for this formula");
    const bool stores = checker.step_->reduced_axis == none;
    InnerLoop<Probe<Of>, Width> loop(scope);
    for (int row = 0; row < rows; ++row, loop.advance()) {
      loop.for_each(
          scope.length, static_cast<int>(out_of(scope, row)), stores ? std::countr_zero(scope.command.size) : -1,
          [&](int i, int /*value*/) { checker.visit(scope, row, i, 0); },
          [&](int i, int gap, int /*values*/, bool is_vectorized) {
            checker.visit_fragment(scope, row, i, gap, Width, stores && is_vectorized);
          });
    }
  }

  LaunchChecker(const Pass& pass, const DeviceProfile& gpu, const CommandTypes& types, const RowRunner* runners)
      : pass_(pass), geometry_(pass), schedule_(geometry_, gpu), types_(types), runners_(runners) {}

  void run() {
    const auto plan = LaunchPlan::of(pass_, schedule_.gpu(), types_);
    if (plan->blocks == 0) return require(geometry_.extents.numel() == 0, "a pass with results has no blocks");
    plan_ = plan.get();
    require((buffer_.bytes = plan->program_bytes()) <= max_tile_program_bytes, "the program is too long");
    plan->write_program(buffer_.program, pass_, scratch_address, nullptr);
    TileLaunch<max_tile_words> parameter;
    const std::byte* const place = plan->write_scalars(parameter, pass_, types_.words);
    require(parameter.program_at <= types_.words, "the scalars overflow the parameter");
    require(!place || place + buffer_.bytes <= reinterpret_cast<std::byte*>(parameter.data + types_.words),
            "the program overflows the parameter");
    require(buffer_.bytes <= plan->shared_bytes && plan->shared_bytes <= schedule_.gpu().block_bytes,
            "the device lacks the shared memory");
    require(plan->threads % warp_size == 0 && plan->threads <= tuning::max_threads, "the block size is invalid");
    require(plan->cluster <= schedule_.gpu().max_cluster && plan->blocks % plan->cluster == 0,
            "the cluster size is invalid");
    prepare();
    for (int64_t block = 0; block < plan->blocks; block += plan->cluster) run_cluster(block);
    plan->merges.for_each(pass_, scratch_address, [&](const Step& step, const MergeLaunch& merge, int64_t blocks) {
      run_merge(step, merge, blocks);
    });
    for (int s = 0; s < pass_.steps.size(); ++s) check_counts(s);
  }

 private:
  static constexpr int64_t scratch_address = allocation_pitch / 2;
  static constexpr int no_owner = -1;
  static constexpr int program_owner = -2;

  struct alignas(cache_line_bytes) CacheLine {
    std::byte bytes[cache_line_bytes];
  };

  struct Block {
    unsigned index = 0;
    Table<CacheLine> shared;
    Table<ThreadCoord> coords;
    /// The tile's first element. Elements are numbered in row-major order over the whole iteration space.
    int64_t corner = 0;
    std::unordered_map<int64_t, uint64_t> partials;
  };

  /// The copy instructions, for `start_load`.
  struct Copy {
    static inline LaunchChecker* checker = nullptr;

    static void chunk(int to, int64_t from) { checker->copy_in(to, from, chunk_bytes); }
    static void bounded_chunk(int to, int64_t from, int64_t limit) {
      checker->copy_in(to, from, detail::min(limit - from, chunk_bytes));
    }
    static void bulk(int to, int64_t from, int bytes) {
      require(checker->schedule_.gpu().has_bulk_copies && bytes % chunk_bytes == 0, "a bulk copy is invalid");
      checker->copy_in(to, from, bytes);
    }
  };

  // What the pass asks for, worked out from its extents and strides alone.

  /// Returns the offset of each element under `strides`.
  Table<int64_t> offsets_under(const int64_t* strides) const {
    Table<int64_t> offsets(geometry_.extents.numel());
    int64_t known = 1;
    for (int d = geometry_.extents.size() - 1; d >= 0; known *= geometry_.extents[d--]) {
      for (int64_t e = known; e < known * geometry_.extents[d]; ++e) offsets[e] = offsets[e - known] + strides[d];
    }
    return offsets;
  }

  /// Returns each element's row-major index among the dimensions `dims`.
  Table<int64_t>& index_within(DimSet dims) {
    Table<int64_t>& indices = indices_[dims];
    if (!indices.items.empty()) return indices;
    int64_t strides[max_rank] = {};
    for (int d = 0; d < geometry_.extents.size(); ++d) {
      if (contains(dims, d)) strides[d] = product_over(geometry_.extents, dims & ~first_members(d + 1));
    }
    return indices = offsets_under(strides);
  }

  /// Returns an element's address. A result on chip gets one that no allocation has, and a position is its own value.
  int64_t address_of(int o, int64_t element) {
    const PassOperand& operand = pass_.operands[o];
    const int64_t offset = offsets_[o][element];
    if (operand.place == PassOperand::Place::on_chip) return (o + 1) * (int64_t{1} << 32) + offset * operand.size;
    return (operand.origin + offset) * (operand.place == PassOperand::Place::memory ? operand.size : 1);
  }

  void prepare() {
    const int64_t count = geometry_.extents.numel();
    for (int o = 0; o < pass_.operands.size(); ++o) {
      offsets_[o] = offsets_under(pass_.operands[o].strides);
      for (int64_t e = 0; e < count && geometry_.is_loaded(o); ++e) {
        const int64_t address = address_of(o, e);
        auto& [low, high] = readable_.try_emplace(address / allocation_pitch, address, address).first->second;
        low = detail::min(low, address & -chunk_bytes);
        high = detail::max(high, address + pass_.operands[o].size);
      }
    }
    for (int s = 0; s < pass_.steps.size(); ++s) {
      const Step& step = pass_.steps[s];
      Expected& expected = expected_[s];
      expected.domain = &index_within(geometry_.dims_of(step.axes));
      expected.result = &index_within(geometry_.kept_by(step));
      expected.visits = Table<int>(product_over(geometry_.extents, geometry_.dims_of(step.axes)));
      expected.writes = Table<int>(product_over(geometry_.extents, geometry_.kept_by(step)));
      expected.states = Table<uint64_t>(std::ssize(expected.writes.items));
      for (int64_t e = 0, next = 0; e < count && step.reduced_axis != none && !geometry_.is_empty; ++e) {
        if ((*expected.domain)[e] == next) expected.states[(*expected.result)[e]] += hash(next++);
      }
      for (const int o : {step.on_chip, step.target}) {
        if (o != none) producer_[o] = s;
      }
    }
    owners_ = Table<int>(plan_->shared_bytes, no_owner);
    std::fill_n(owners_.items.begin(), buffer_.bytes, program_owner);
    encode_numbering();
    match_commands_to_steps();
  }

  /// Encodes an operand whose value is the number of each element, with the real launch's grid and tile.
  void encode_numbering() {
    ProgramBuffer buffer;
    Encoder encoder(geometry_, schedule_, buffer);
    encoder.program.operand_count = 0;
    encoder.add_operand(row_major_strides(geometry_.extents).begin());
    numbering_ = encoder.program.operand(0);
    for (int g = 0; g < encoder.program.grid_dims; ++g) numbering_grid_strides_[g] = encoder.grid_stride(0, g);
  }

  void match_commands_to_steps() {
    auto& program = *reinterpret_cast<Program*>(buffer_.program);
    for (int at = program.constants_at; at != program.end; at = program.table<Command>(at)->head.next) {
      const Command& command = *program.table<Command>(at);
      const auto* slots = reinterpret_cast<const CommandSlot*>(&command + 1);
      for (int s = 0; s < pass_.steps.size() && !step_at_.contains(at); ++s) {
        const Step& step = pass_.steps[s];
        bool matches = !expected_[s].has_command && types_.stages.index_of(step) == command.head.type;
        for (int k = 0; matches && k < step.info->outline.slots; ++k) {
          matches = slots[k].operand == pass_.slots[step.first_slot + k];
        }
        if (!matches) continue;
        step_at_[at] = s;
        expected_[s].has_command = true;
      }
      note(command.is_jammed, "jammed");
      note(step_at_.contains(at) && command.spacing > 1, "vectorized");
      note(step_at_.contains(at) && command.gap > 1, "striped");
      note(command.implied_size != 0, "implied result");
    }
    for (int l = 0; l < program.load_count; ++l) {
      const Load& load = program.table<Load>(program.loads_at)[l];
      note(load.is_bulk, "bulk load");
      note(load.is_by_columns, "load by columns");
      note(load.is_clipped, "halo");
    }
    note(plan_->cluster > 1, "cluster");
    note(program.splits > 1, "split");
    note(program.reduction_tiles > program.splits, "several tiles in a block");
    note(plan_->shared_bytes > tuning::ordinary_bytes, "large tile");
    note(geometry_.is_empty, "empty");
  }

  static void note(bool has_feature, const char* feature) {
    if (has_feature) features.insert(feature);
  }

  /// Each element is visited once and each result is written once, except that a step is repeated for every tile along
  /// a dimension that it does not have, and that all blocks of a cluster write a reduction's result.
  void check_counts(int s) {
    const Step& step = pass_.steps[s];
    Expected& expected = expected_[s];
    const bool is_constant = step.axes == 0 && step.info->outline.slots == 0 && step.target == none;
    const int64_t repeats = is_constant ? plan_->blocks : product_over(schedule_.tiles, ~geometry_.dims_of(step.axes));
    const bool is_visited = expected.has_command && !(geometry_.is_empty && step.reduced_axis != none);
    for (const int visits : expected.visits.items) {
      require(visits == (is_visited ? repeats : 0), "an element is not visited exactly once");
    }
    if (step.target == none) return;
    require(repeats == 1 || repeats == plan_->cluster, "several tiles write the same output");
    for (const int writes : expected.writes.items) {
      require(writes == repeats * (step.reduced_axis == none ? 1 : plan_->cluster),
              "an output element is not written exactly once");
    }
  }

  // Memory accesses.

  void enter(Block& block) {
    block_ = &block;
    blockIdx.x = block.index;
    blockDim.x = static_cast<unsigned>(plan_->threads);
    shared_memory_of_block = reinterpret_cast<std::byte(*)[]>(block.shared.items.data());
  }

  static int64_t shared_offset_of(int64_t address) { return address - reinterpret_cast<int64_t>(shared_memory()); }

  /// Checks that a write to shared memory is in bounds, and that no other operand ever has those bytes.
  void claim(int64_t offset, int64_t bytes, int owner) {
    require(offset >= 0 && offset + bytes <= plan_->shared_bytes, "a write is outside shared memory");
    for (int64_t at = offset; at < offset + bytes; ++at) {
      const int before = std::exchange(owners_[at], owner);
      require(before == no_owner || before == owner, "two operands overlap in shared memory");
    }
  }

  void copy_in(int to, int64_t from, int64_t bytes) {
    require(to % chunk_bytes == 0 && from % chunk_bytes == 0, "an asynchronous copy is misaligned");
    if (bytes <= 0) return;
    const auto range = readable_.find(from / allocation_pitch);
    require(range != readable_.end() && from >= range->second.first && from + bytes <= range->second.second,
            "a load reads outside its tensor");
    claim(to, bytes, loading_);
    for (int64_t at = 0; at < bytes; at += 8) {
      const uint64_t word = contents(from + at, 8);
      std::memcpy(shared_memory() + to + at, &word, static_cast<std::size_t>(detail::min(bytes - at, 8)));
    }
  }

  void store_result(int o, int64_t address, int size, int64_t element, uint64_t state) {
    require(producer_.contains(o), "a result goes to an operand that is no step's");
    Expected& expected = expected_[producer_[o]];
    const int64_t result = (*expected.result)[element];
    require(size == pass_.operands[o].size, "a result has the wrong size");
    require(state == expected.states[result], "a reduction does not include each of its elements exactly once");
    if (pass_.operands[o].place == PassOperand::Place::memory) {
      require(address == address_of(o, element), "a result is stored at the wrong address");
      ++expected.writes[result];
      return;
    }
    claim(shared_offset_of(address), size, o);
    const uint64_t value = contents(address_of(o, element), size);
    std::memcpy(reinterpret_cast<void*>(address), &value, static_cast<std::size_t>(size));
  }

  static uint64_t read_partial(const std::unordered_map<int64_t, uint64_t>& partials, int64_t at) {
    const auto found = partials.find(at);
    require(found != partials.end(), "a partial is read that was never written");
    return found->second;
  }

  // The tile kernel.

  /// Runs the blocks of a cluster in step with each other, one command at a time.
  void run_cluster(int64_t first_block) {
    std::vector<Block> blocks(static_cast<std::size_t>(plan_->cluster));
    for (Block& block : blocks) {
      block.index = static_cast<unsigned>(first_block++);
      block.shared = Table<CacheLine>(divide_up(plan_->shared_bytes, cache_line_bytes));
      block.coords = Table<ThreadCoord>(plan_->threads);
      std::memcpy(block.shared.items.data(), buffer_.program, static_cast<std::size_t>(buffer_.bytes));
    }
    for (int round = 0; round == 0 || current_program().is_last == 0; ++round) {
      for (Block& block : blocks) start_tile(block, round);
      Program& program = current_program();
      bool has_loads = false;
      std::set<int> written_since_barrier;
      for (int at = round == 0 ? program.constants_at : program.commands_at; at != program.end;) {
        const Command& command = *program.table<Command>(at);
        if (command.head.awaits_last_tile != 0 && program.is_last == 0) break;
        has_loads |= command.head.wait == Wait::loads;
        if (command.head.wait != Wait::nothing) written_since_barrier.clear();
        for (int slot = at + int{sizeof(Command)}; slot < command.head.next; slot += int{sizeof(CommandSlot)}) {
          require(has_loads && !written_since_barrier.contains(program.table<CommandSlot>(slot)->operand),
                  "a barrier is missing");
        }
        written_since_barrier.insert(command.head.out);
        for (Block& block : blocks) execute(block, at, blocks);
        at = command.head.next;
      }
    }
  }

  void start_tile(Block& block, int round) {
    enter(block);
    Program& program = current_program();
    // The numbering briefly takes the place of operand 0, so that the kernel's code finds the tile's first element.
    const auto swap_numbering = [&] {
      std::swap(program.operand(0), numbering_);
      std::swap_ranges(numbering_grid_strides_, numbering_grid_strides_ + program.grid_dims,
                       program.table<int64_t>(program.grid_strides_at));
    };
    swap_numbering();
    threadIdx.x = 0;
    locate_tile(round);
    swap_numbering();
    block.corner = numbering_.first;

    for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) locate_tile(round);
    Copy::checker = this;
    for (int l = 0; l < program.load_count; ++l) {
      const Load& load = program.table<Load>(program.loads_at)[l];
      loading_ = load.operand;
      for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) start_load<Copy>(load);
    }
  }

  void execute(Block& block, int at, std::vector<Block>& cluster) {
    enter(block);
    Program& program = current_program();
    const Command& command = *program.table<Command>(at);
    const auto found = step_at_.find(at);
    for (int warp = 0; warp < plan_->threads; warp += warp_size) {
      threadIdx.x = static_cast<unsigned>(warp);
      const int first = first_logical_thread(command.layout);
      require(first % warp_size == 0, "a layout starts in the middle of a warp");
      for (int number = first; number < command.layout.size; number += plan_->threads) {
        std::vector<CommandScope> lanes;
        lanes.reserve(warp_size);
        for (int lane = 0; lane < warp_size; ++lane) {
          ThreadCoord& coord = block.coords[warp + lane];
          if (command.head.has_new_layout != 0) coord = ThreadCoord(command.layout, number + lane);
          auto* const out = reinterpret_cast<std::byte*>(coord.address(program.operand(command.head.out)));
          lanes.push_back({command, coord, nullptr, out, program.extent[command.head.inner]});
        }
        if (found != step_at_.end()) {
          run_step(found->second, lanes.data());
        } else if (command.head.type == types_.stages.count) {
          for (const CommandScope& scope : lanes) run_copy(scope);
        } else {
          run_block_reduce(lanes.data(), cluster);
        }
      }
    }
  }

  // The commands.

  static int rows_of(const CommandScope& scope) {
    return scope.coord.in_tile ? static_cast<int>(divide_up(scope.coord.left, scope.command.layout.outer_increment))
                               : 0;
  }

  static int64_t out_of(const CommandScope& scope, int row) {
    return reinterpret_cast<int64_t>(scope.out) + row * scope.command.out_outer_stride;
  }

  /// Returns an operand's address at index `i` of the thread's outer iteration `row`, given that at its coordinate.
  static int64_t advanced(int64_t address, const TileOperand& operand, const CommandScope& scope, int row, int i) {
    const ThreadLayout& layout = scope.command.layout;
    return address + row * layout.outer_increment * operand.stride[layout.outer % tile_rank] +
           i * operand.stride[scope.command.head.inner % tile_rank];
  }

  int64_t element_at(const CommandScope& scope, int row = 0, int i = 0) const {
    int64_t element = block_->corner;
    for (int d = 0; d < tile_rank; ++d) element += scope.coord.index[d] * numbering_.stride[d];
    return advanced(element, numbering_, scope, row, i);
  }

  template <Outline Of, int Count>
  static void run_jammed_rows(LaunchChecker& checker, const CommandScope& scope, int rows) {
    InnerLoop<Probe<Of>, 1> loop(scope);
    for (int row = 0; row < rows; row += Count) {
      const int existing = std::min(rows - row, Count);
      for (int i = 0; i == 0 || i < scope.length; ++i) {
        loop.template jammed<Count>(i, existing);
        for (int k = 0; k < existing; ++k) checker.visit(scope, row + k, i, k);
      }
      for (int k = 0; k < Count; ++k) loop.advance();
    }
  }

  [[gnu::noinline]] void visit_fragment(const CommandScope& scope, int row, int i, int gap, int width, bool is_vector) {
    const int size = scope.command.size;
    require(!is_vector || (gap == 1 && scope.command.out_inner_stride == size &&
                           (out_of(scope, row) + i * size) % std::min(width * size, chunk_bytes) == 0),
            "a vector store is misaligned or not contiguous");
    for (int k = 0; k < width; ++k) visit(scope, row, i + k * gap, k);
  }

  /// Checks what a Probe read for element `k` of its fragment, and then stores or accumulates that element.
  [[gnu::noinline]] void visit(const CommandScope& scope, int row, int i, int k) {
    const Command& command = scope.command;
    const int64_t element = element_at(scope, row, i);
    const int64_t index = (*current_->domain)[element];
    ++current_->visits[index];
    for (int slot = 0; slot < step_->info->outline.slots; ++slot) {
      const int o = pass_.slots[step_->first_slot + slot];
      const int64_t address = address_of(o, element);
      const bool is_position = pass_.operands[o].place == PassOperand::Place::position;
      require(slot_values[slot][k] ==
                  (is_position ? static_cast<uint64_t>(address) : contents(address, pass_.operands[o].size)),
              "a slot reads the wrong element, or one that was not loaded");
    }
    if (step_->reduced_axis == none) {
      return store_result(command.head.out, out_of(scope, row) + i * command.out_inner_stride, command.size, element,
                          0);
    }
    states_[command.outer_reduces ? 0 : row][lane_] += hash(index);
    if (!step_->info->needs_order) return;
    const TileOperand& indices = current_program().operand(command.other);
    require((command.is_jammed ? i : advanced(scope.coord.address(indices), indices, scope, 0, i)) ==
                index_within(geometry_.reduced_by(*step_))[element],
            "a reducer is given the wrong index");
  }

  static void warp_reduce(Table<uint64_t>& states, int lanes) {
    for (int gap = 1; gap < lanes; gap *= 2) {
      for (int lane = 0; lane < warp_size; ++lane) states[lane] += states[lane + gap < warp_size ? lane + gap : lane];
    }
  }

  void run_step(int s, const CommandScope* lanes) {
    const Command& command = lanes->command;
    step_ = &pass_.steps[s];
    current_ = &expected_[s];
    const int results = step_->reduced_axis == none ? 0 : command.outer_reduces ? 1 : command.iterations;
    states_ = Table<Table<uint64_t>>(results, Table<uint64_t>(warp_size));
    for (lane_ = 0; lane_ < warp_size; ++lane_) {
      const int rows = rows_of(lanes[lane_]);
      require(results == 0 || rows <= command.iterations, "a reduction skips some of a thread's rows");
      if (rows > 0) runners_[command.head.type](*this, lanes[lane_], rows);
    }
    for (int row = 0; row < results; ++row) {
      warp_reduce(states_[row], command.shuffled);
      for (int lane = 0; lane < warp_size; ++lane) end_row(lanes[lane], row, states_[row][lane]);
    }
  }

  void end_row(const CommandScope& scope, int row, uint64_t state) {
    const Command& command = scope.command;
    const ThreadCoord& coord = scope.coord;
    const bool is_direct = command.writes == Writes::result;
    if (!(is_direct ? coord.in_tile : coord.in_layout) || coord.team_rank % command.shuffled != 0) return;
    if (!command.outer_reduces && coord.left <= row * command.layout.outer_increment) return;
    if (is_direct) {
      store_result(command.head.out, out_of(scope, row), command.size, element_at(scope, row), state);
      if (command.implied_size == 0) return;
      const TileOperand& out = current_program().operand(command.implied_out);
      return store_result(command.implied_out, advanced(coord.address(out), out, scope, row, 0), command.implied_size,
                          element_at(scope, row), state);
    }
    const int size = step_->info->state_size;
    const int64_t at = shared_offset_of(out_of(scope, row)) + coord.team_rank / command.shuffled * size;
    claim(at, size, command.head.out);
    if (command.carries && current_program().round > 0) state += read_partial(block_->partials, at);
    block_->partials[at] = block_->partials[at + types_.links[command.head.type].implied_offset] = state;
  }

  /// Returns the size of the states that a block reduce of the given type combines.
  int state_size_of(int type) const {
    for (int stage = 0; stage < types_.stages.count; ++stage) {
      if (types_.links[stage].block_reduce == type) return types_.stages.infos[stage]->state_size;
    }
    throw std::logic_error("a command has an unknown type");
  }

  void run_block_reduce(const CommandScope* lanes, std::vector<Block>& cluster) {
    note(true, "block reduce");
    const Command& command = lanes->command;
    Program& program = current_program();
    const int size = state_size_of(command.head.type);
    Table<uint64_t> states(warp_size);
    for (int lane = 0; lane < warp_size; ++lane) {
      const ThreadCoord& coord = lanes[lane].coord;
      if (!coord.in_tile) continue;
      const int partials = coord.shared_offset(program.operand(lanes->slot(0).operand));
      for (int i = coord.team_rank; i == coord.team_rank || i < command.iterations; i += command.layout.team.count) {
        states[lane] += read_partial(block_->partials, partials + i * command.gap);
      }
    }
    warp_reduce(states, command.layout.team.count);
    for (int lane = 0; lane < warp_size; ++lane) {
      const CommandScope& scope = lanes[lane];
      if (!scope.coord.in_tile || scope.coord.team_rank != 0) continue;
      const int64_t out = out_of(scope, 0);
      if (command.writes == Writes::result) {
        store_result(command.head.out, out, command.size, element_at(scope), states[lane]);
        if (command.other == command.head.out) continue;
        store_result(command.other, scope.coord.address(program.operand(command.other)), command.size,
                     element_at(scope), states[lane]);
      } else if (command.writes == Writes::state) {
        require(out >= scratch_address && out + size <= scratch_address + static_cast<int64_t>(plan_->partial_bytes),
                "a partial is stored outside the scratch memory");
        require(split_partials_.emplace(out, states[lane]).second, "two blocks store the same partial");
      } else {
        claim(shared_offset_of(out), size, command.head.out);
        for (Block& block : cluster) block.partials[shared_offset_of(out)] = states[lane];
      }
    }
  }

  void run_copy(const CommandScope& scope) {
    note(true, "copy");
    const Command& command = scope.command;
    const CommandSlot& slot = scope.slot(0);
    const int first = scope.coord.shared_offset(current_program().operand(slot.operand));
    for (int row = 0; row < rows_of(scope); ++row) {
      for (int i = scope.coord.team_rank; i < scope.length; i += command.layout.team.count) {
        const int64_t element = element_at(scope, row, i);
        uint64_t value = 0;
        std::memcpy(&value, shared_memory() + first + row * slot.outer_pitch + i * slot.inner_pitch, command.size);
        require(value == contents(address_of(slot.operand, element), command.size), "a copy reads the wrong element");
        Expected& expected = expected_[producer_.at(slot.operand)];
        store_result(command.head.out, out_of(scope, row) + i * command.out_inner_stride, command.size, element,
                     expected.states[(*expected.result)[element]]);
      }
    }
  }

  // The merge kernel.

  void run_merge(const Step& step, const MergeLaunch& merge, int64_t blocks) {
    Table<int64_t>& result_of = index_within(geometry_.kept_by(step));
    int64_t element = 0;
    for (int64_t result = 0; result < detail::min(merge.results, blocks * tuning::merge_threads / merge.team_size);
         ++result) {
      while (result_of[element] != result) ++element;
      uint64_t state = 0;
      for (int i = 0; i < merge.splits; ++i) {
        state += read_partial(split_partials_, merge.partials + (result * merge.result_pitch + i * merge.split_pitch) *
                                                                    step.info->state_size);
      }
      int64_t address = merge.origin;
      int64_t rest = result;
      for (int d = 0; d < merge.rank; rest /= merge.extents[d++]) address += rest % merge.extents[d] * merge.strides[d];
      store_result(step.target, address, merge.size, element, state);
    }
  }

  /// What a step should do, and what it has done so far.
  struct Expected {
    /// For each element, its index in the step's own iteration space, and the index of its result.
    Table<int64_t>* domain = nullptr;
    Table<int64_t>* result = nullptr;
    Table<uint64_t> states;
    Table<int> visits;
    Table<int> writes;
    /// A step has no command if another step's implies its result.
    bool has_command = false;
  };

  const Pass& pass_;
  const Geometry geometry_;
  const Schedule schedule_;
  const CommandTypes& types_;
  const RowRunner* runners_;
  const LaunchPlan* plan_ = nullptr;
  ProgramBuffer buffer_{};

  Table<int64_t> offsets_[max_tile_operands];
  std::map<DimSet, Table<int64_t>> indices_;
  /// For each allocation, the range of addresses that loads may read.
  std::map<int64_t, std::pair<int64_t, int64_t>> readable_;
  Expected expected_[max_tile_steps];
  /// The step that writes each operand, and the step of the command at each offset.
  std::map<int, int> producer_;
  std::map<int, int> step_at_;
  TileOperand numbering_{};
  int64_t numbering_grid_strides_[max_rank + 1] = {};
  /// The operand that has each byte of shared memory.
  Table<int> owners_;
  std::unordered_map<int64_t, uint64_t> split_partials_;

  Block* block_ = nullptr;
  int loading_ = none;
  const Step* step_ = nullptr;
  Expected* current_ = nullptr;
  int lane_ = 0;
  /// The states of the current warp, by outer iteration and lane.
  Table<Table<uint64_t>> states_;
};

/// Keeps only what the inner loop depends on, so that similar formulas share one Probe.
constexpr Outline slots_of(const Outline& outline) {
  return {.slots = outline.slots,
          .positions = outline.positions,
          .uniform = outline.uniform,
          .log_sizes = outline.log_sizes,
          .narrowest = outline.narrowest};
}

/// Throws std::logic_error if the launch that `gpu` would get for a pass is wrong.
template <class... Stages>
void check_launch(const Pass& pass, const DeviceProfile& gpu) {
  constexpr LaunchChecker::RowRunner runners[] = {&LaunchChecker::run_rows < slots_of(Stages::Formula::outline),
                                                  width_of < typename Stages::Formula,
                                                  Stages::reduces ? 8 : int{sizeof(typename Stages::value_type)} >,
                                                  Stages::reduces ? jam_factor_of<typename Stages::Formula> : 0 > ...};
  LaunchChecker(pass, gpu, command_types<Stages...>, runners).run();
}

}  // namespace tensorkit::detail::cuda::checking
