#pragma once

// Runs a pass's steps over one tile. Whatever is not contiguous is first copied into cache so that it is.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <tensorkit/backend/cpu/box.hpp>
#include <tensorkit/backend/cpu/map_loop.hpp>
#include <tensorkit/backend/cpu/memory.hpp>
#include <tensorkit/backend/cpu/reduce_loops.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/plan/tiling.hpp>

namespace tensorkit::detail {

/// The compiled code of one step.
struct StepCode {
  MapLoop map;
  ReduceLoops reduce;
};

inline std::int64_t slot_size(const StageInfo& info, int slot) {
  return std::int64_t{1} << (info.outline.log_sizes >> (2 * slot) & 3);
}

/// Pads `count` elements to a pack with copies of the first, so that spare lanes hold no bad index.
inline std::byte* fill_pack(std::byte* pack, const std::byte* elements, std::int64_t count, std::int64_t size) {
  with_size(size, [&](auto bytes) {
    SignedOf<bytes> repeated[max_register_bytes / bytes];
    std::memcpy(repeated, elements, bytes);
    for (auto& element : repeated) element = repeated[0];
    std::memcpy(pack, repeated, sizeof(repeated));
  });
  if (count > 1) std::memcpy(pack, elements, static_cast<std::size_t>(count * size));
  return pack;
}

/// The tail goes through the same code as the rest, as a last pack that overlaps the one before. It is computed
/// first, because the output may be an input.
inline void evaluate_run(MapLoop loop, const Run& run, std::int64_t length, std::int64_t lanes, std::byte* out,
                         std::int64_t size, std::byte* spare) {
  const std::int64_t body = length & -lanes;
  const std::int64_t last_pack = greater(length - lanes, 0);
  if (body < length) loop(&run, last_pack, last_pack + lanes, spare);
  if (body > 0) loop(&run, 0, body, out);
  if (body < length) {
    std::memcpy(out + body * size, spare + (body - last_pack) * size, static_cast<std::size_t>((length - body) * size));
  }
}

class TileRunner {
 public:
  TileRunner(const Pass& pass, const StepCode* code, int register_bytes)
      : pass_(pass), code_(code), register_bytes_(register_bytes) {}

  /// Chooses the tile at `index` in the grid of `full` tiles.
  void move_to(const Tile& full, const std::int64_t (&index)[axis_count]) {
    for (int a = 0; a < axis_count; ++a) {
      origin_[a] = index[a] * full.extent[a];
      tile_.extent[a] = lesser(full.extent[a], pass_.axes[a].extent - origin_[a]);
    }
  }

  /// Runs every step. One that reduces the streamed axis only adds to `states[step]`.
  void run(std::byte* const* states) {
    Scratch scratch;
    for (int o = 0; o < pass_.operands.size(); ++o) {
      const PassOperand& operand = pass_.operands[o];
      if (operand.is_read && operand.place != PassOperand::Place::on_chip) boxes_[o] = open(operand, scratch);
    }
    InlineVector<Box, max_steps> held_back;
    for (int s = 0; s < pass_.steps.size(); ++s) {
      const Step& step = pass_.steps[s];
      held_back.push_back({});
      if (pass_.streams(step)) {
        fold(s, states[s]);
        continue;
      }
      const Box result = step.reduced_axis == none ? map(s, scratch) : reduce(s, scratch);
      if (step.on_chip != none) boxes_[step.on_chip] = result;
      if (step.target != none && !writes_directly(step)) held_back.back() = result;
    }
    for (int s = 0; s < pass_.steps.size(); ++s) {
      if (held_back[s].data) write_target(pass_.steps[s], held_back[s]);
    }
    fault_.throw_if_set();
  }

  std::int64_t results(const Step& step) const { return tile_.numel(step.result_axes()); }

  /// Writes the results of a step that reduces the streamed axis.
  void finish_stream(int s, const std::byte* states) {
    Scratch scratch;
    write_target(pass_.steps[s], finish(s, states, scratch));
  }

 private:
  [[gnu::noinline]] Box buffer(AxisSet axes, std::int64_t size, Scratch& scratch) const {
    return dense_box(scratch.take(tile_.numel(axes) * size), tile_, axes, size);
  }

  /// A regular operand where it lies in memory.
  Box in_place(const PassOperand& operand) const {
    Box box;
    std::int64_t first = operand.origin;
    for (int a = 0; a < axis_count; ++a) {
      first += origin_[a] * operand.step[a];
      box.stride[a] = operand.step[a] * operand.size;
    }
    box.data = reinterpret_cast<std::byte*>(first * operand.size);
    return box;
  }

  /// Calls `visit(place in box, address or position, count, stride)` for each evenly strided line of an operand.
  template <class Visit>
  void for_each_line(const PassOperand& operand, const Box& box, const Visit& visit) const {
    const Tile tile = restricted(tile_, operand.varies);
    int inner = axis_count - 1;
    while (inner > 0 && tile.extent[inner] == 1) --inner;
    const Axis& axis = pass_.axes[inner];
    const bool irregular = contains(operand.irregular, inner);
    const std::int64_t period = irregular ? pass_.extents[axis.first_dim + axis.dim_count - 1] : end;
    const Tile lines = restricted(tile, first_members(inner));
    for (std::int64_t i = 0; i < lines.extent[0]; ++i) {
      for (std::int64_t j = 0; j < lines.extent[1]; ++j) {
        const std::int64_t index[axis_count] = {i, j, 0};
        std::int64_t first = operand.origin;
        for (int a = 0; a < axis_count; ++a) first += a == inner ? 0 : pass_.offset(operand, a, origin_[a] + index[a]);
        for (std::int64_t k = 0, count = 0; k < tile.extent[inner]; k += count) {
          const std::int64_t at = origin_[inner] + k;
          count = lesser(tile.extent[inner] - k, irregular ? period - at % period : period);
          visit(box.at(i, j) + k * box.stride[inner], first + pass_.offset(operand, inner, at), count,
                operand.step[inner]);
        }
      }
    }
  }

  Box open(const PassOperand& operand, Scratch& scratch) const {
    const bool is_position = operand.place == PassOperand::Place::position;
    if (!is_position && operand.irregular == 0) return in_place(operand);
    const std::int64_t size = is_position ? 8 : operand.size;
    const Box box = buffer(operand.varies, size, scratch);
    for_each_line(operand, box, [&](std::byte* to, std::int64_t from, std::int64_t count, std::int64_t stride) {
      if (!is_position)
        return copy_line(to, size, reinterpret_cast<std::byte*>(from * size), stride * size, count, size);
      for (std::int64_t i = 0; i < count; ++i) reinterpret_cast<std::int64_t*>(to)[i] = from + i * stride;
    });
    return box;
  }

  bool writes_directly(const Step& step) const {
    return step.reduced_axis == none && step.on_chip == none && !step.overwrites_input &&
           pass_.operands[step.target].irregular == 0;
  }

  /// `result` is dense.
  [[gnu::noinline]] void write_target(const Step& step, const Box& result) const {
    const PassOperand& target = pass_.operands[step.target];
    const std::int64_t size = target.size;
    if (target.irregular == 0) {
      const Box box = in_place(target);
      return copy_box(box, result, box, restricted(tile_, step.result_axes()), size);
    }
    for_each_line(target, result, [&](std::byte* from, std::int64_t to, std::int64_t count, std::int64_t stride) {
      copy_line(reinterpret_cast<std::byte*>(to * size), stride * size, from, size, count, size);
    });
  }

  Box map(int s, Scratch& scratch) {
    const Step& step = pass_.steps[s];
    const Box result = step.target != none && writes_directly(step) ? in_place(pass_.operands[step.target])
                                                                    : buffer(step.axes, step.result_size, scratch);
    evaluate(s, result, step.result_size);
    return result;
  }

  Box reduce(int s, Scratch& scratch) {
    const Step& step = pass_.steps[s];
    std::byte* states = scratch.take(results(step) * step.info->state_size);
    code_[s].reduce.reset(reducer_of(step), states, results(step));
    fold(s, states);
    return finish(s, states, scratch);
  }

  [[gnu::noinline]] Box finish(int s, const std::byte* states, Scratch& scratch) const {
    const Step& step = pass_.steps[s];
    const Box result = buffer(step.result_axes(), step.result_size, scratch);
    code_[s].reduce.finish(reducer_of(step), states, results(step), pass_.axes[step.reduced_axis].extent, result.data,
                           step.result_size < step.info->result_size);
    return result;
  }

  const Box& slot_box(const Step& step, int slot) const { return boxes_[pass_.slots[step.first_slot + slot]]; }

  /// The innermost axes, as many as make one long run or cost nothing to join.
  AxisSet choose_run(const Step& step, const Tile& tile, const Box& out, std::int64_t out_size) const {
    AxisSet run = 1U << (axis_count - 1);
    for (int a = axis_count - 2; a >= 0; --a) {
      const AxisSet longer = run | 1U << a;
      bool free = out.is_dense(tile, longer, out_size);
      for (int s = 0; free && s < step.info->outline.slots; ++s) {
        const Box& box = slot_box(step, s);
        free = (box.varies(tile) & longer) == 0 || box.is_dense(tile, longer, slot_size(*step.info, s));
      }
      if (!free && tile.numel(run) >= cpu_tuning::short_run) break;
      run = longer;
    }
    return run;
  }

  /// Computes a step's formula over the tile.
  void evaluate(int index, const Box& out, std::int64_t out_size) {
    const Step& step = pass_.steps[index];
    const int slot_count = step.info->outline.slots;
    const Tile tile = restricted(tile_, step.axes);
    const AxisSet run_axes = choose_run(step, tile, out, out_size);
    const std::int64_t length = tile.numel(run_axes);
    const std::int64_t lanes = lanes_of(step.info->outline, register_bytes_);
    Scratch scratch;
    InlineVector<Box, 32> boxes;
    for (int s = 0; s < slot_count; ++s) {
      const Box& box = slot_box(step, s);
      boxes.push_back(box);
      if ((box.varies(tile) & run_axes) == 0 || box.is_dense(tile, run_axes, slot_size(*step.info, s))) continue;
      int twin = 0;
      while (&slot_box(step, twin) != &box) ++twin;
      const AxisSet axes = (box.varies(tile) | run_axes) & step.axes;
      boxes[s] = twin < s ? boxes[twin] : buffer(axes, slot_size(*step.info, s), scratch);
      if (twin == s) copy_box(boxes[s], box, box, restricted(tile, axes), slot_size(*step.info, s));
    }
    const Box lines_out = out.is_dense(tile, run_axes, out_size) ? out : buffer(step.axes, out_size, scratch);

    std::byte* const spare = scratch.take((slot_count + 1) * max_register_bytes);
    RunSlot slots[32];
    const Run run{slots, step.words, &fault_, out_size < step.info->value_size};
    const Tile lines = restricted(tile, ~run_axes);
    for (std::int64_t i = 0; i < lines.extent[0]; ++i) {
      for (std::int64_t j = 0; j < lines.extent[1]; ++j) {
        for (int s = 0; s < slot_count; ++s) {
          const bool uniform = (boxes[s].varies(tile) & run_axes) == 0;
          slots[s] = {boxes[s].at(i, j), -1};
          if (!uniform && length >= lanes) continue;
          slots[s] = {fill_pack(spare + (s + 1) * max_register_bytes, slots[s].data, uniform ? 1 : length,
                                slot_size(*step.info, s)),
                      0};
        }
        evaluate_run(code_[index].map, run, length, lanes, lines_out.at(i, j), out_size, spare);
      }
    }
    if (lines_out.data != out.data) copy_box(out, lines_out, out, tile, out_size);
  }

  /// Combines the tile's values into states that are dense over the step's kept axes.
  void fold(int s, std::byte* states) {
    const Step& step = pass_.steps[s];
    const Tile tile = restricted(tile_, step.axes);
    if (tile.numel() == 0) return;
    const std::int64_t size = step.info->value_size;
    Scratch scratch;
    const bool as_stored = step.info->reads_one_slot && slot_size(*step.info, 0) == size;
    Box values = as_stored ? slot_box(step, 0) : buffer(step.axes, size, scratch);
    if (!as_stored) evaluate(s, values, size);

    const int reduced = step.reduced_axis;
    const int outer = reduced == 0 ? 1 : 0;
    const int inner = reduced == 2 ? 1 : 2;
    const AxisSet kept = 1U << outer | 1U << inner;
    const std::int64_t length = tile.extent[reduced];
    const bool has_wide_rows = tile.extent[inner] >= 16 && values.stride[inner] == size;
    const bool by_rows = !has_wide_rows && (length >= cpu_tuning::short_run || tile.numel(kept) < 16);
    const bool is_laid_out = by_rows ? values.is_dense(tile, 1U << reduced, size) : has_wide_rows;
    if (!is_laid_out) {
      Box laid_out = dense_box(scratch.take(tile.numel() * size), tile, kept, by_rows ? length * size : size);
      laid_out.stride[reduced] = by_rows ? size : tile.numel(kept) * size;
      copy_box(laid_out, values, values, tile, size);
      values = laid_out;
    }
    const bool is_one_matrix = values.stride[outer] == values.stride[inner] * tile.extent[inner];
    const std::int64_t width = is_one_matrix ? tile.numel(kept) : tile.extent[inner];
    const std::int64_t stretch = by_rows ? cpu_tuning::max_serial_columns : cpu_tuning::max_serial_rows;
    for (std::int64_t i = 0; i * width < tile.numel(kept); ++i) {
      for (std::int64_t done = 0; done < length; done += stretch) {
        const std::int64_t count = lesser(stretch, length - done);
        const Fold matrix{.reducer = reducer_of(step),
                          .values = values.data + i * values.stride[outer] + done * values.stride[reduced],
                          .rows = by_rows ? width : count,
                          .pitch = values.stride[by_rows ? inner : reduced],
                          .columns = by_rows ? count : width,
                          .first_index = origin_[reduced] + done,
                          .states = states + i * width * step.info->state_size};
        (by_rows ? code_[s].reduce.fold_rows : code_[s].reduce.fold_columns)(&matrix);
      }
    }
  }

  const Pass& pass_;
  const StepCode* code_;
  int register_bytes_;
  std::int64_t origin_[axis_count] = {};
  Tile tile_;
  IndexFault fault_;
  // Left uninitialised.
  union {
    Box boxes_[max_operands];  // NOLINT(readability-identifier-naming): private, through the union
  };
};

}  // namespace tensorkit::detail
