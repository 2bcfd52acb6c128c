#pragma once

// Builds the loop nests that compute one step's formula over a tile.
//
// The map microkernel needs each input slot to be contiguous or constant along a row, so any other input is first
// copied to a dense buffer. The choice to make is how many inner dimensions form a row. Longer rows have less overhead,
// but need more copies. To add a bias of 3 elements to an n x 3 array, for example, it is cheapest to repeat the bias
// into a buffer once and to treat the tile as a single row. A cost model compares the choices.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>

#include <tensorkit/backend/cpu/loop_nest.hpp>
#include <tensorkit/backend/cpu/map_microkernel.hpp>
#include <tensorkit/backend/cpu/tile_builder.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

class MapPlanner : public TileBuilder {
 public:
  using TileBuilder::TileBuilder;

 protected:
  /// Adds the loop nests that compute the formula of step `index` over `space` into `out`. `origin` is where the space
  /// starts in the tile, or null for the tile's own start.
  [[gnu::cold]] void add_map(int index, const IterationSpace& space, const Shape* origin, const StridedArray& out,
                             std::int64_t out_size) {
    constexpr std::int64_t longest_copied_row = 256;
    const std::int64_t lanes = lanes_of(outline_of(index), register_bytes());
    const std::int64_t count = space.extents.numel();
    DimSet best = ~0U;
    double least = -1;
    DimSet row_dims = 0;
    std::int64_t length = 1;
    for (const std::int64_t d : space.order) {
      if (space.extents[d] == 1) continue;
      const bool is_long = length >= longest_copied_row;
      row_dims |= 1U << d;
      length *= space.extents[d];
      if (length == count && least < 0) continue;
      if (length < lanes && !has_whole_rows(index, space, row_dims)) continue;
      const double cycles = map_rows(index, space, row_dims, origin, out, out_size, false);
      if (least >= 0 && cycles >= least) {
        if (is_long) break;
        continue;
      }
      least = cycles;
      best = row_dims;
    }
    map_rows(index, space, best, origin, out, out_size, true);
  }

  /// Whether step `s`, from the given slot and parameter on, has the same inputs and parameters as all of step
  /// `source`. The first `skipped` parameters may differ.
  [[gnu::cold]] bool repeats(int s, int slot, int param, int source, int skipped = 0) const {
    const Step& x = pass_.steps[s];
    const Step& y = pass_.steps[source];
    const Outline& outline = y.info->outline;
    return x.axes == y.axes &&
           std::memcmp(pass_.slots.begin() + x.first_slot + slot, pass_.slots.begin() + y.first_slot,
                       static_cast<std::size_t>(outline.slots)) == 0 &&
           std::memcmp(x.params + param + skipped, y.params + skipped,
                       sizeof(Param) * static_cast<std::size_t>(outline.params - skipped)) == 0;
  }

  /// If later steps contain the formula of step `source`, allocates a buffer for its values and makes those steps read
  /// it. Returns the buffer, or null.
  [[gnu::cold]] const StridedArray* keep_for_reuse(int source) {
    const Step& step = pass_.steps[source];
    const StridedArray* values = nullptr;
    for (int s = source + 1; s < pass_.steps.size(); ++s) {
      const Reuse& reuse = code_[s].reuse;
      if (!reuse.map || reuse.part != code_[source].map || !repeats(s, reuse.slot, reuse.param, source)) continue;
      if (!values)
        values =
            new (scratch_.take(sizeof(StridedArray))) StridedArray(buffer(space_of(step.axes), step.info->value_size));
      reused_[s] = {values, step.info->outline.slots};
    }
    return values;
  }

  /// Makes step `leader` also compute the later steps that differentiate the same formula for other slots. Each of
  /// those gets a buffer, which is noted in `computed_`.
  [[gnu::cold]] void join_gradients(int leader) {
    const Step& step = pass_.steps[leader];
    const std::uint32_t all = step.info->structure.gradient_slots;
    const IterationSpace space = space_of(step.axes);
    // A row that is shorter than a pack goes through a buffer that has room for one output.
    if (std::popcount(all) < 2 || space.extents.numel() < register_bytes()) return;
    std::uint32_t taken = object_at<std::uint32_t>(step.params);
    GradientSink*& sinks = sinks_[leader];
    for (int s = leader + 1; s < pass_.steps.size(); ++s) {
      if (pass_.steps[s].info != step.info || computed_[s] != not_computed || !repeats(s, 0, 0, leader, 1)) continue;
      const std::uint32_t chosen = all & object_at<std::uint32_t>(pass_.steps[s].params);
      if (chosen == 0 || (chosen & taken) != 0) continue;
      taken |= chosen;
      if (!sinks) sinks = new (scratch_.take(sizeof(GradientSink) * max_arrays)) GradientSink[max_arrays];
      computed_[s] = result_buffer(space, step.info->value_size).offset;
      for (std::uint32_t left = chosen; left != 0; left &= left - 1) {
        sinks[std::popcount(all & first_members(std::countr_zero(left)))] = {true, left != chosen, computed_[s]};
      }
    }
  }

  static constexpr std::int64_t not_computed = -1;
  /// For each step that an earlier one has computed, the offset of its buffer.
  InlineVector<std::int64_t, 16> computed_{pass_.steps.size(), not_computed};

 private:
  /// The buffered values of a common subexpression, and the number of slots that they replace in a step's formula.
  struct ReusedValues {
    const StridedArray* values = nullptr;
    int slots = 0;
  };

  const Outline& outline_of(int s) const {
    return reused_[s].values ? *code_[s].reuse.outline : pass_.steps[s].info->outline;
  }

  /// Returns the array that step `s` reads in a slot. Of the slots of a reused subexpression, the first gets the
  /// buffered values, and the others are never read.
  [[gnu::cold]] StridedArray slot_array(int s, int slot) const {
    const int within = slot - code_[s].reuse.slot;
    if (within < 0 || within >= reused_[s].slots) return arrays_[pass_.slots[pass_.steps[s].first_slot + slot]];
    return within == 0 ? *reused_[s].values : StridedArray{.base = buffers_base, .offset = reused_[s].values->offset};
  }

  /// Returns the estimated cycles of a map whose rows consist of `row_dims`. With `commit`, it also adds the map to the
  /// program.
  [[gnu::cold]] double map_rows(int index, const IterationSpace& space, DimSet row_dims, const Shape* origin,
                                const StridedArray& out, std::int64_t out_size, bool commit) {
    namespace cost = tuning::cycles;
    const Step& step = pass_.steps[index];
    const Outline& outline = outline_of(index);
    const IterationSpace row = space.within(row_dims);
    const std::int64_t length = row.extents.numel();
    const std::int64_t lanes = lanes_of(outline, register_bytes());
    const auto is_repeated = [&](int slot) {
      const std::uint8_t* operands = &pass_.slots[step.first_slot];
      return std::memchr(operands, operands[slot], static_cast<std::size_t>(slot)) != nullptr;
    };
    // Copy each input that is neither contiguous nor constant along a row.
    double cycles = 0;
    StridedArray arrays[max_arrays];
    for (int s = 0; s < outline.slots; ++s) {
      StridedArray& array = arrays[s] = shifted(slot_array(index, s), origin);
      const std::int64_t size = slot_size(outline, s);
      if (contains(outline.positions, s) || row.varying_dims(array) == 0 || row.has_constant_stride(array, size))
        continue;
      if (!commit && is_repeated(s)) continue;
      make_dense(array, space.within(space.varying_dims(array) | row_dims), size, cycles, commit);
    }
    const bool has_bands = has_whole_rows(index, space, row_dims);
    bool is_segmented =
        has_bands || (code_[index].by_segments && !reused_[index].values && suits_segments(outline, length));
    for (int s = 0; s < outline.slots; ++s)
      is_segmented &= !contains(outline.positions, s) || is_linear(row, arrays[s]);
    // Decide whether the microkernel writes the output itself, or a buffer that is then copied. It cannot update a row
    // with a tail in place, since the tail's pack overlaps the one before.
    const bool non_temporal = allows_non_temporal(out) && length * out_size >= tuning::min_non_temporal_row_bytes;
    const bool can_store_non_temporal = non_temporal && lanes * out_size >= 16 &&
                                        (length * out_size >= tuning::min_unaligned_non_temporal_row_bytes ||
                                         (length % lanes == 0 && rows_start_cache_lines(out, row_dims)));
    const bool is_direct = row.has_constant_stride(out, out_size) && (!non_temporal || can_store_non_temporal) &&
                           (((length % lanes == 0 || length < lanes) && !is_segmented) || !is_updated_in_place(out));
    arrays[outline.slots] = is_direct ? out : commit ? transient_buffer(space, out_size) : space.dense(0, out_size);
    arrays[outline.slots + 1] = space.dense(0, step.info->value_size);

    LoopNest& nest = LoopNest::make(scratch_, arrays, outline.slots + (sinks_[index] ? 2 : 1));
    nest.move_level(0, 0);
    nest.extent(0) = length;
    nest.add_levels(space.within(~row_dims), arrays);
    nest.lengthen_outer_loop();
    // The plain form of a formula mostly has twice the lanes.
    const auto packs = static_cast<double>(divide_up(length, is_segmented ? 2 * lanes : lanes));
    const int positions = code_[index].by_segments ? std::popcount(outline.positions) : 0;
    const double pack_cycles = cost::map_pack + cost::map_instruction * outline.cost +
                               (step.info->reads_one_slot ? 0 : cost::map_slot * outline.slots) +
                               (is_segmented ? 0 : cost::position_in_pack * positions);
    double row_cycles = cost::row + outline.slots + (is_segmented ? cost::position_in_segments * positions : 0);
    // Elements that a formula fetches are copied one at a time, unless they are neighbours over whole packs. Segments
    // copy each view only once.
    const bool has_broken_packs =
        !is_segmented && (length <= 1 || row.extents[innermost_dim(row)] < tuning::min_segmented_row);
    for (int s = 0; s < outline.slots; ++s) {
      if (!contains(outline.positions, s) || !pass_.operand(step, s).is_address || (is_segmented && is_repeated(s)))
        continue;
      if (has_broken_packs || abs(first_step(row, arrays[s])) > 1)
        row_cycles += static_cast<double>(length) * cost::strided_fetch;
    }
    const Microkernel microkernel = is_segmented            ? code_[index].by_segments
                                    : reused_[index].values ? code_[index].reuse.map
                                                            : code_[index].map;
    const bool joins_rows = has_bands && nest.stride(1, outline.slots) == length * out_size;
    const double whole_packs = joins_rows ? static_cast<double>(length) / static_cast<double>(2 * lanes) : packs;
    cycles += nest.finish(microkernel, (joins_rows ? 0 : row_cycles) + whole_packs * pack_cycles, whole_packs).cycles;
    if (!commit) {
      return cycles + (is_direct
                           ? 0
                           : CopyPlanner(scratch_, out, arrays[outline.slots], space, out_size).cheapest(false).cycles);
    }

    for (int s = 0; s < outline.slots; ++s)
      nest.stride(0, s) = row.varying_dims(arrays[s]) == 0 ? 0 : slot_size(outline, s);
    if (outline.positions != 0) add_positions(nest, outline, arrays, row, lanes);
    if (sinks_[index]) nest.stride(0, outline.slots + 1) = step.info->value_size;
    nest.args.sinks = sinks_[index];
    nest.args.params = step.params;
    nest.args.size = out_size;
    nest.args.narrow = out_size < step.info->value_size;
    nest.args.non_temporal = is_direct && non_temporal;
    if (nest.args.non_temporal) non_temporal_outputs_.insert(out.base);
    if (length < lanes && !is_segmented) nest.buffered_tail = &outline;
    program_.body.append(nest);
    if (!is_direct) program_.body.append(write(out, arrays[outline.slots], space, out_size));
    return cycles;
  }

  static bool suits_segments(const Outline& outline, std::int64_t length) {
    return length >= tuning::min_segmented_row &&
           (outline.fetches || length * (outline.cost + tuning::work_of_moving) >= tuning::min_masked_row_work);
  }

  /// Whether step `index` fetches whole contiguous rows, at places that follow from their positions alone, as `cat`
  /// along an outer dimension does. Many rows then form one segment, however short each is.
  [[gnu::cold]] bool has_whole_rows(int index, const IterationSpace& space, DimSet row_dims) const {
    const Step& step = pass_.steps[index];
    const Outline& outline = step.info->outline;
    const IterationSpace row = space.within(row_dims);
    if (!code_[index].by_segments || !outline.fetches || reused_[index].values || sinks_[index]) return false;
    for (int s = 0; s < outline.slots; ++s) {
      const StridedArray array = slot_array(index, s);
      // An input in memory may hold indices.
      const bool suits = !contains(outline.positions, s)     ? space.varying_dims(array) == 0
                         : pass_.operand(step, s).is_address ? row.has_constant_stride(array, 1)
                                                             : row.varying_dims(array) == 0;
      if (!suits) return false;
    }
    return space.extents.numel() >= row.extents.numel() * tuning::min_segmented_row;
  }

  /// Whether each row of an output starts a cache line, in every tile.
  [[gnu::cold]] bool rows_start_cache_lines(const StridedArray& out, DimSet row_dims) const {
    const PassOperand& operand = pass_.operands[out.base];
    std::int64_t starts = operand.origin * operand.size;
    for (int d = 0; d < pass_.extents.size(); ++d) {
      if (schedule_.grid[d] > 1) starts |= out.stride[d] * schedule_.tile[d];
      if (!contains(row_dims, d) && tile_.extents[d] > 1) starts |= out.stride[d];
    }
    return starts % tuning::cache_line_bytes == 0;
  }

  /// The dimension along which a row's first two elements lie, or `none` if it has only one.
  [[gnu::cold]] static std::int64_t innermost_dim(const IterationSpace& row) {
    for (const std::int64_t d : row.order) {
      if (row.extents[d] > 1) return d;
    }
    return none;
  }

  static std::int64_t first_step(const IterationSpace& row, const StridedArray& array) {
    const std::int64_t d = innermost_dim(row);
    return d == none ? 0 : array.stride[d];
  }

  static bool is_linear(const IterationSpace& row, const StridedArray& array) {
    return row.has_constant_stride(array, first_step(row, array));
  }

  /// Builds the offset tables of the slots that hold indices rather than elements. Indices that are linear along a row
  /// need only one pack of offsets, and any others need an offset for each element of the row.
  [[gnu::cold]] void add_positions(LoopNest& nest, const Outline& outline, const StridedArray* arrays,
                                   const IterationSpace& row, std::int64_t lanes) {
    auto* const tables =
        reinterpret_cast<PositionTable*>(scratch_.take(outline.slots * std::int64_t{sizeof(PositionTable)}));
    nest.args.table = tables;
    const std::int64_t length = row.extents.numel();
    for (int s = 0; s < outline.slots; ++s) {
      if (!contains(outline.positions, s)) continue;
      const bool is_linear = MapPlanner::is_linear(row, arrays[s]);
      const std::int64_t count = is_linear ? lanes : max(length, lanes);
      auto* const offsets = reinterpret_cast<std::int64_t*>(scratch_.take(8 * count));
      // Each dimension repeats the offsets of those inside it.
      std::int64_t known = 1;
      offsets[0] = 0;
      for (const std::int64_t d : row.order) {
        const std::int64_t stop = min(known * row.extents[d], count);
        for (std::int64_t i = known; i < stop; ++i) offsets[i] = offsets[i - known] + arrays[s].stride[d];
        known = max(known, stop);
      }
      while (known < count) offsets[known++] = 0;
      tables[s] = {offsets, is_linear ? 0 : -1};
      nest.stride(0, s) = is_linear ? first_step(row, arrays[s]) : 0;
    }
  }

  InlineVector<ReusedValues, 16> reused_{pass_.steps.size(), {}};
  InlineVector<GradientSink*, 16> sinks_{pass_.steps.size(), nullptr};
};

}  // namespace tensorkit::detail::cpu
