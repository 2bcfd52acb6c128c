#pragma once

// Lays a step's formula over a tile. Its loop takes only contiguous rows, so whatever lies otherwise is copied first.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>

#include <tensorkit/backend/cpu/map_loop.hpp>
#include <tensorkit/backend/cpu/nest.hpp>
#include <tensorkit/backend/cpu/tile_builder.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cpu {

class MapPlanner : public TileBuilder {
 public:
  using TileBuilder::TileBuilder;

 protected:
  /// Computes a step's formula over `box`, in rows of as many inner dimensions as is cheapest.
  [[gnu::cold]] void add_map(int index, const Box& box, const Shape* origin, const View& out, std::int64_t out_size) {
    constexpr std::int64_t longest_copied_row = 256;
    const std::int64_t lanes = lanes_of(outline_of(index), register_bytes());
    const std::int64_t count = box.extents.numel();
    DimSet best = ~0U;
    double least = -1;
    DimSet along = 0;
    std::int64_t length = 1;
    for (const std::int64_t d : box.order) {
      if (box.extents[d] == 1) continue;
      const bool is_long = length >= longest_copied_row;
      along |= 1U << d;
      length *= box.extents[d];
      if (length < lanes || (length == count && least < 0)) continue;
      const double cycles = map_rows(index, box, along, origin, out, out_size, false);
      if (least >= 0 && cycles >= least) {
        if (is_long) break;
        continue;
      }
      least = cycles;
      best = along;
    }
    map_rows(index, box, best, origin, out, out_size, true);
  }

  /// Whether the part of step `s` from a slot and a word on has the operands of the whole formula of `source`.
  [[gnu::cold]] bool repeats(int s, int slot, int word, int source) const {
    const Step& x = pass_.steps[s];
    const Step& y = pass_.steps[source];
    const Outline& outline = y.info->outline;
    return x.axes == y.axes &&
           std::memcmp(pass_.slots.begin() + x.first_slot + slot, pass_.slots.begin() + y.first_slot,
                       static_cast<std::size_t>(outline.slots)) == 0 &&
           std::memcmp(x.words + word, y.words, sizeof(Word) * static_cast<std::size_t>(outline.words)) == 0;
  }

  /// Offers the values of step `source` to the later steps that repeat its formula. Returns them, if any does.
  [[gnu::cold]] const View* keep_for_reuse(int source) {
    const Step& step = pass_.steps[source];
    const View* values = nullptr;
    for (int s = source + 1; s < pass_.steps.size(); ++s) {
      const Reuse& reuse = code_[s].reuse;
      if (!reuse.map || reuse.part != code_[source].map || !repeats(s, reuse.slot, reuse.word, source)) continue;
      if (!values) values = new (scratch_.take(sizeof(View))) View(buffer(box_of(step.axes), step.info->value_size));
      reused_[s] = {values, step.info->outline.slots};
    }
    return values;
  }

 private:
  struct Kept {
    const View* values = nullptr;
    int slots = 0;
  };

  const Outline& outline_of(int s) const {
    return reused_[s].values ? *code_[s].reuse.outline : pass_.steps[s].info->outline;
  }

  [[gnu::cold]] View slot_view(int s, int slot) const {
    const int within = slot - code_[s].reuse.slot;
    if (within < 0 || within >= reused_[s].slots) return views_[pass_.slots[pass_.steps[s].first_slot + slot]];
    return within == 0 ? *reused_[s].values : View{.offset = reused_[s].values->offset};
  }

  /// The cycles of a map over `box` whose rows are the dimensions `along`. If `commit`, it is also added.
  [[gnu::cold]] double map_rows(int index, const Box& box, DimSet along, const Shape* origin, const View& out,
                                std::int64_t out_size, bool commit) {
    namespace cost = tuning::cycles;
    const Step& step = pass_.steps[index];
    const Outline& outline = outline_of(index);
    const Box row = box.within(along);
    const std::int64_t length = row.extents.numel();
    const std::int64_t lanes = lanes_of(outline, register_bytes());
    double cycles = 0;
    auto* const views = reinterpret_cast<View*>(scratch_.take((outline.slots + 1) * std::int64_t{sizeof(View)}));
    for (int s = 0; s < outline.slots; ++s) {
      const std::uint8_t* operands = &pass_.slots[step.first_slot];
      View& view = *new (views + s) View(moved(slot_view(index, s), origin));
      const std::int64_t size = slot_size(outline, s);
      if (contains(outline.positions, s) || row.varies(view) == 0 || row.is_even(view, size)) continue;
      if (!commit && std::memchr(operands, operands[s], static_cast<std::size_t>(s))) continue;
      stage(view, box.within(box.varies(view) | along), size, cycles, commit);
    }
    const bool bypass = may_bypass(out) && length * out_size >= tuning::min_streamed_run_bytes;
    const bool can_stream =
        bypass && lanes * out_size >= 16 &&
        (length * out_size >= tuning::min_ragged_run_bytes || (length % lanes == 0 && starts_lines(out, along)));
    const bool is_direct = row.is_even(out, out_size) && (!bypass || can_stream) &&
                           (length % lanes == 0 || length < lanes || !is_updated(out));
    new (views + outline.slots) View(is_direct ? out : commit ? passing_buffer(box, out_size) : box.dense(0, out_size));

    Nest& nest = Nest::make(scratch_, views, outline.slots + 1);
    nest.move_level(0, 0);
    nest.extent(0) = length;
    nest.add_levels(box.within(~along), views);
    nest.lengthen_sweep();
    const auto packs = static_cast<double>(divide_up(length, lanes));
    const double pack_cycles = cost::map_pack + (step.info->reads_one_slot ? 0 : cost::map_slot * outline.slots);
    cycles += nest.finish(reused_[index].values ? code_[index].reuse.map : code_[index].map,
                          cost::row + outline.slots + packs * pack_cycles, packs)
                  .cycles;
    if (!commit) {
      return cycles +
             (is_direct ? 0 : CopyPlanner(scratch_, out, views[outline.slots], box, out_size).cheapest(false).cycles);
    }

    for (int s = 0; s < outline.slots; ++s) nest.stride(0, s) = row.varies(views[s]) == 0 ? 0 : slot_size(outline, s);
    if (outline.positions != 0) add_positions(nest, outline, views, row, lanes);
    nest.sweep.words = step.words;
    nest.sweep.size = out_size;
    nest.sweep.narrow = out_size < step.info->value_size;
    nest.sweep.bypass = is_direct && bypass;
    if (nest.sweep.bypass) bypassed_ |= std::uint64_t{1} << out.base;
    if (length < lanes) nest.with_care = &outline;
    program_.body.append(nest);
    if (!is_direct) program_.body.append(write(out, views[outline.slots], box, out_size));
    return cycles;
  }

  /// Whether, in every tile, each row of an output starts a cache line.
  [[gnu::cold]] bool starts_lines(const View& out, DimSet along) const {
    const PassOperand& operand = pass_.operands[out.base];
    std::int64_t starts = operand.origin * operand.size;
    for (int d = 0; d < pass_.extents.size(); ++d) {
      if (schedule_.grid[d] > 1) starts |= out.stride[d] * schedule_.tile[d];
      if (!contains(along, d) && tile_.extents[d] > 1) starts |= out.stride[d];
    }
    return starts % tuning::cache_line_bytes == 0;
  }

  /// Positions that rise evenly along a row need only one pack of offsets.
  [[gnu::cold]] void add_positions(Nest& nest, const Outline& outline, const View* views, const Box& row,
                                   std::int64_t lanes) {
    auto* const tables =
        reinterpret_cast<PositionTable*>(scratch_.take(outline.slots * std::int64_t{sizeof(PositionTable)}));
    nest.sweep.table = tables;
    const std::int64_t length = row.extents.numel();
    for (int s = 0; s < outline.slots; ++s) {
      if (!contains(outline.positions, s)) continue;
      const auto offset_of = [&](std::int64_t i) {
        std::int64_t offset = 0;
        for (const std::int64_t d : row.order) {
          offset += i % row.extents[d] * views[s].stride[d];
          i /= row.extents[d];
        }
        return offset;
      };
      const bool is_even = row.is_even(views[s], offset_of(1));
      const std::int64_t count = is_even ? lanes : greater(length, lanes);
      auto* const offsets = reinterpret_cast<std::int64_t*>(scratch_.take(8 * count));
      for (std::int64_t i = 0; i < count; ++i) offsets[i] = i < length ? offset_of(i) : 0;
      tables[s] = {offsets, is_even ? 0 : -1};
      nest.stride(0, s) = is_even ? offset_of(1) : 0;
    }
  }

  Kept reused_[max_steps];
};

}  // namespace tensorkit::detail::cpu
