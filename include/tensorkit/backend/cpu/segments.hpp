#pragma once

// Runs a formula with indices, or with masks from `iota`, at the speed of plain views.
//
// The general microkernel computes a 64-bit address and a bounds check for each lane, which also halves its lanes. But
// along most of a row, `cat`, `pad`, `roll` and a lookup of rows read plain views, and their masks do not change. So a
// row is cut into such segments, and each goes to the microkernel of the formula's plain form (plain_form.hpp). A row
// of `roll(x, 1, -1)` has two:
//
//   [0, 1)   x[n - 1]              too short for a pack, so the general microkernel takes it
//   [1, n)   x[0] ... x[n - 2]     a plain copy
//
// Rows that are cut alike form a band, whose segments take one call each. The places where a formula has one plain form
// are convex, so it is enough to follow the two ends of each segment down the rows. A segment of a few
// elements, such as the first above, is then a column of the band, and runs down that instead. Rows that are one
// segment each, as in a `cat` along the first dimension, are joined into one if they follow each other in memory.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>

#include <tensorkit/backend/cpu/copy_microkernels.hpp>
#include <tensorkit/backend/cpu/map_microkernel.hpp>
#include <tensorkit/backend/cpu/microkernel.hpp>
#include <tensorkit/backend/cpu/plain_form.hpp>
#include <tensorkit/backend/cpu/tuning.hpp>
#include <tensorkit/ir/formula.hpp>

namespace tensorkit::detail::cpu {

/// What runs the segments of one formula.
struct SegmentCode {
  void (*describe)(const SegmentContext& context, Segment& segment);
  Microkernel general;
  Microkernel plain;
  const Outline& general_outline;
  const Outline& plain_outline;
  /// Whether the plain form only passes one slot on.
  bool is_copy;
};

using GatherBuffer = std::byte[tuning::gathered_elements * 8];
static_assert(4 * (tuning::gathered_elements + 3) + Draw::overrun <= sizeof(GatherBuffer));

/// Maps rows as the general microkernel does. Their positions must be linear, and they must not be updated in place.
/// `args.size` is the size of an output element.
class SegmentedMap {
 public:
  /// `params` and `buffers` have room for the parameters and slots of the plain form.
  // NOLINTNEXTLINE(*-member-init): `describe` writes the arrays before they are read
  SegmentedMap(const SegmentCode& code, const MicrokernelArgs& args, const std::int64_t* starts, TileState* tile_state,
               Param* params, GatherBuffer* buffers)
      : code_(code), args_(args), starts_(starts), tile_state_(tile_state), buffers_(buffers) {
    along_.params = down_.params = params;
  }

  [[gnu::noinline]] void run() {
    // Both searches back off, so that a formula with no bands or no long segments loses little.
    std::int64_t single_rows = 0;
    std::int64_t patience = 1;
    for (std::int64_t row = 0; row < args_.rows;) {
      const std::int64_t rows = single_rows-- > 0 ? 1 : rows_of_band(row);
      if (single_rows < 0) single_rows = (patience = rows == 1 ? 4 * patience : 1) / 8;
      if (const std::int64_t joined = rows == 1 ? 0 : run_joined(row); joined > 0) {
        row += joined;
        continue;
      }
      if (rows == 1 && row + tuning::rows_ahead < args_.rows) prefetch(row + tuning::rows_ahead);
      std::int64_t window = general_lanes_;
      for (std::int64_t i = 0; i < args_.length;) {
        describe(along_, row, i, args_.inner_stride, args_.length - i);
        const std::int64_t length = next_length(i, window);
        if (along_.length >= plain_lanes_) {
          run_plain(row, rows, i, length);
        } else if (!is_narrow(length) || !ran_columns(row, rows, i, length)) {
          run_general(row, rows, i, length);
        }
        i += length;
      }
      row += rows;
    }
  }

 private:
  /// Describes the plain form from element `i` of a row on, in the direction of `strides`, for at most `most` elements.
  void describe(Segment& segment, std::int64_t row, std::int64_t i, const std::int64_t* strides, std::int64_t most) {
    segment.length = most;
    segment.listed = 0;
    const std::int64_t most_listed = &segment == &along_ ? min(most, tuning::gathered_elements) : 0;
    code_.describe({{}, args_.params, nullptr, args_, starts_, row, i, strides, most_listed}, segment);
  }

  /// The elements from `i` on that the next call takes, once they have been described.
  std::int64_t next_length(std::int64_t i, std::int64_t& window) const {
    if (along_.length >= plain_lanes_) return window = general_lanes_, along_.length;
    // Short segments in a row, which double the window, are rarely an edge after the second.
    const bool is_edge = window <= 2 * general_lanes_ && along_.length <= tuning::max_edge_columns;
    const std::int64_t least = std::exchange(window, min(2 * window, args_.length));
    return is_edge ? along_.length : min(max(least, along_.length), args_.length - i);
  }

  /// The number of rows from `row` on over which each long segment keeps its plain form.
  std::int64_t rows_of_band(std::int64_t row) {
    std::int64_t rows = min(args_.rows - row, tuning::gathered_elements);  // so that a column fits in a buffer
    std::int64_t window = general_lanes_;
    for (std::int64_t i = 0; i < args_.length && rows > 1; i += next_length(i, window)) {
      describe(along_, row, i, args_.inner_stride, args_.length - i);
      if (along_.length >= min(plain_lanes_, args_.length)) rows = rows_alike(row, rows, i);
    }
    return rows;
  }

  /// How many of `most` rows have the segment that has been described from element `i` on.
  std::int64_t rows_alike(std::int64_t row, std::int64_t most, std::int64_t i) {
    for (const std::int64_t at : {i + along_.length - 1, i}) {
      describe(down_, row, at, args_.outer_stride, most);
      most = down_.length;
    }
    return most;
  }

  /// Runs as one row all those from `row` on that are one segment each, and that follow each other in every array.
  /// Returns their number.
  std::int64_t run_joined(std::int64_t row) {
    const std::int64_t length = args_.length;
    if (outputs_ > 1 || args_.outer_stride[code_.general_outline.slots] != length * args_.size) return 0;
    describe(along_, row, 0, args_.inner_stride, length);
    if (along_.length < length || strided_slots() != 0) return 0;
    const std::int64_t rows = rows_alike(row, args_.rows - row, 0);
    if (rows == 1 || rows * length < plain_lanes_) return 0;
    for (int s = 0; s < code_.plain_outline.slots; ++s) {
      if (down_.strides[s] != length * along_.strides[s]) return 0;
    }
    run_plain(row, 1, 0, rows * length);
    return rows;
  }

  bool is_narrow(std::int64_t length) const {
    return length <= tuning::max_edge_columns || args_.length < plain_lanes_;
  }

  /// Looked-up rows lie anywhere, so neither the hardware nor the tile's program prefetches them.
  void prefetch(std::int64_t row) {
    describe(along_, row, 0, args_.inner_stride, args_.length);
    for (int s = 0; s < code_.plain_outline.slots; ++s) {
      if (contains(along_.drawn | along_.listed, s)) continue;
      const std::int64_t bytes = min(along_.length * along_.strides[s], tuning::prefetched_row_bytes);
      for (std::int64_t b = 0; b < bytes; b += tuning::cache_line_bytes)
        __builtin_prefetch(bytes_at(along_.starts[s] + b));
    }
  }

  std::int64_t stride_of(int array) const {
    return array == code_.general_outline.slots ? args_.size : args_.inner_stride[array];
  }

  std::int64_t start_of(int array, std::int64_t row, std::int64_t i) const {
    return starts_[array] + row * args_.outer_stride[array] + i * stride_of(array);
  }

  void run_general(std::int64_t row, std::int64_t rows, std::int64_t i, std::int64_t length) const {
    const bool is_short = args_.length < general_lanes_;
    MicrokernelArgs args = args_;
    args.rows = is_short ? 1 : rows;
    args.length = is_short ? args_.length : max(length, general_lanes_);
    args.non_temporal = false;
    for (std::int64_t r = row; r < row + rows; r += args.rows) {
      std::int64_t starts[max_arrays];
      for (int a = 0; a < code_.general_outline.slots + outputs_; ++a)
        starts[a] = start_of(a, r, max(i + length - args.length, 0));
      is_short ? map_with_buffered_tail(code_.general, args, starts, tile_state_, code_.general_outline, args_.size)
               : code_.general(&args, starts, tile_state_);
    }
  }

  /// Runs `count` columns of a band into a buffer, and copies each to the output. False if one has no plain form.
  bool ran_columns(std::int64_t row, std::int64_t rows, std::int64_t i, std::int64_t count) {
    if (rows < plain_lanes_ || outputs_ > 1) return false;
    const int output = code_.plain_outline.slots;
    const int target = code_.general_outline.slots;
    for (int a = 0; a <= output; ++a) down_.strides[a] = 0;
    for (std::int64_t column = i; column < i + count; ++column) {
      describe(along_, row, column, args_.outer_stride, rows);
      if (along_.length < rows) return false;
      along_.starts[output] = address_of(buffers_[output]);
      along_.strides[output] = args_.size;
      run_gathered({.length = rows, .params = along_.params, .narrow = args_.narrow}, strided_slots(), 0, 0);
      const std::int64_t strides[] = {args_.outer_stride[target], args_.size};
      const std::int64_t ends[] = {start_of(target, row, column), along_.starts[output]};
      const MicrokernelArgs copy{.length = rows, .inner_stride = strides, .outer_stride = strides};
      copy_microkernels(args_.size).elements(&copy, ends, tile_state_);
    }
    return true;
  }

  /// The inputs that are neither contiguous nor constant along the segment.
  std::uint32_t strided_slots() const {
    std::uint32_t strided = along_.drawn | along_.listed;
    for (int s = 0; s < code_.plain_outline.slots; ++s) {
      if (along_.strides[s] != 0 && along_.strides[s] != slot_size(code_.plain_outline, s)) strided |= 1U << s;
    }
    return strided;
  }

  /// Strided inputs go through buffers, a part at a time.
  void run_plain(std::int64_t row, std::int64_t rows, std::int64_t i, std::int64_t length) {
    const int output = code_.plain_outline.slots;
    if (rows > 1) describe(down_, row, i, args_.outer_stride, rows);
    const std::uint32_t strided = strided_slots();
    const std::int64_t bytes = length * args_.size;
    bool is_constant = outputs_ == 1 && bytes >= tuning::min_memcpy_bytes;
    for (int s = 0; s < output; ++s) {
      if (rows == 1) down_.strides[s] = 0;
      is_constant &= along_.strides[s] == 0;
    }
    for (int k = 0; k < outputs_; ++k) {
      along_.starts[output + k] = start_of(code_.general_outline.slots + k, row, i);
      along_.strides[output + k] = stride_of(code_.general_outline.slots + k);
      down_.strides[output + k] = args_.outer_stride[code_.general_outline.slots + k];
    }
    MicrokernelArgs args = args_;
    args.params = along_.params;
    const bool is_whole_lines = (along_.starts[output] | down_.strides[output] | bytes) % tuning::cache_line_bytes == 0;
    args.non_temporal &= bytes >= (is_whole_lines ? tuning::min_non_temporal_row_bytes
                                                  : tuning::min_unaligned_non_temporal_segment_bytes);
    if (strided == 0 && code_.is_copy && along_.strides[0] == args_.size && !args.non_temporal &&
        bytes >= tuning::min_memcpy_bytes) {
      return copy_to_output(along_.starts[0], args_.size, down_.strides[0], rows, length);
    }
    if (strided == 0) {
      is_constant &= !args.non_temporal;
      args.length = is_constant ? plain_lanes_ : length;
      args.rows = rows;
      args.inner_stride = along_.strides;
      args.outer_stride = down_.strides;
      code_.plain(&args, along_.starts, tile_state_);
      if (is_constant) copy_to_output(along_.starts[output], 0, down_.strides[output], rows, length);
      return;
    }
    // Equal parts leave no short remainder, and the last may overlap the one before.
    args.length = divide_up(length, divide_up(length, tuning::gathered_elements));
    for (std::int64_t r = 0; r < rows; r += args.rows) {
      args.rows = min(tuning::gathered_elements / args.length, rows - r);
      for (std::int64_t k = 0; k < length; k += args.length)
        run_gathered(args, strided, r, min(k, length - args.length));
    }
  }

  /// Copies rows to the segment's output. With an `inner` stride of 0, each is filled with its first element.
  void copy_to_output(std::int64_t from, std::int64_t inner, std::int64_t outer, std::int64_t rows,
                      std::int64_t length) const {
    const int output = code_.plain_outline.slots;
    const std::int64_t along[] = {args_.size, inner};
    const std::int64_t down[] = {down_.strides[output], outer};
    const std::int64_t ends[] = {along_.starts[output], from};
    const MicrokernelArgs copy{
        .length = length * args_.size, .rows = rows, .inner_stride = along, .outer_stride = down, .size = args_.size};
    copy_microkernels(args_.size).rows(&copy, ends, tile_state_);
  }

  /// Runs the part of a segment that starts `r` rows down and `k` elements along.
  void run_gathered(MicrokernelArgs args, std::uint32_t strided, std::int64_t r, std::int64_t k) const {
    std::int64_t starts[max_arrays];
    std::int64_t inner[max_arrays];
    std::int64_t outer[max_arrays];
    for (int a = 0; a < code_.plain_outline.slots + outputs_; ++a) {
      inner[a] = along_.strides[a];
      outer[a] = down_.strides[a];
      starts[a] = along_.starts[a] + r * outer[a] + k * inner[a];
      if (a >= code_.plain_outline.slots || !contains(strided, a)) continue;
      const std::int64_t size = slot_size(code_.plain_outline, a);
      // A formula has a slot for each mention of a tensor, and those share a buffer.
      int same = 0;
      while (!(contains(strided, same) && is_same_view(same, a))) ++same;
      if (same == a && contains(along_.drawn, a)) {
        const Draw& draw = along_.draws[a];
        for (std::int64_t row = 0; row < args.rows; ++row) {
          draw.write(draw, static_cast<std::uint64_t>(starts[a] + row * outer[a]), args.length,
                     buffers_[a] + size * row * args.length);
        }
      } else if (same == a && contains(along_.listed, a)) {
        (size == 1   ? look_up<1>
         : size == 2 ? look_up<2>
         : size == 4 ? look_up<4>
                     : look_up<8>)(buffers_[a], starts[a], inner[a], outer[a], along_.lookups[a].list + k,
                                   along_.lookups[a].bytes, args);
      } else if (same == a) {
        const std::int64_t along[] = {size, inner[a]};
        const std::int64_t down[] = {size * args.length, outer[a]};
        const std::int64_t ends[] = {address_of(buffers_[a]), starts[a]};
        const MicrokernelArgs copy{
            .length = args.length, .rows = args.rows, .inner_stride = along, .outer_stride = down};
        copy_microkernels(size).elements(&copy, ends, tile_state_);
      }
      starts[a] = address_of(buffers_[same]);
      inner[a] = size;
      outer[a] = size * args.length;
    }
    args.inner_stride = inner;
    args.outer_stride = outer;
    code_.plain(&args, starts, tile_state_);
  }

  bool is_same_view(int a, int b) const {
    return a == b || (along_.starts[a] == along_.starts[b] && along_.strides[a] == along_.strides[b] &&
                      down_.strides[a] == down_.strides[b] && !contains(along_.drawn | along_.listed, a) &&
                      !contains(along_.drawn | along_.listed, b) &&
                      slot_size(code_.plain_outline, a) == slot_size(code_.plain_outline, b));
  }

  /// Two rows at a time share the arithmetic of their addresses.
  template <std::size_t Size>
  static void look_up(std::byte* to, std::int64_t from, std::int64_t inner, std::int64_t outer,
                      const std::int64_t* list, std::int64_t bytes, const MicrokernelArgs& args) {
    const std::int64_t length = args.length;
    const std::int64_t rows = args.rows;
    const std::int64_t gap = length * std::int64_t{Size};
    for (std::int64_t r = 0; r < rows; r += 2) {
      const std::int64_t below = r + 1 < rows ? 1 : 0;
      const std::int64_t row = from + r * outer;
      for (std::int64_t i = 0; i < length; ++i) {
        const std::int64_t address = row + i * inner + list[i] * bytes;
        std::memcpy(to + r * gap + i * std::int64_t{Size}, bytes_at(address), Size);
        std::memcpy(to + (r + below) * gap + i * std::int64_t{Size}, bytes_at(address + below * outer), Size);
      }
    }
  }

  const SegmentCode& code_;
  const MicrokernelArgs& args_;
  const std::int64_t* starts_;
  TileState* tile_state_;
  GatherBuffer* buffers_;
  int outputs_ = args_.sinks ? 2 : 1;
  std::int64_t general_lanes_ = lanes_of(code_.general_outline, register_bytes());
  std::int64_t plain_lanes_ = lanes_of(code_.plain_outline, register_bytes());
  /// The current segment, along its row and down its band.
  Segment along_;
  Segment down_;
};

template <class F>
[[gnu::flatten]] void describe_segment([[maybe_unused]] const SegmentContext& context,
                                       [[maybe_unused]] Segment& segment) {
#if !defined(__CUDA_ARCH__)  // where a formula's calls to the context, which is host code, would be refused
  PlainForm<F>::template describe<0, 0, 0, 0>(context, segment);
#endif
}

template <class F>
void segments_microkernel(const MicrokernelArgs* args, const std::int64_t* starts, TileState* tile_state) {
  using Plain = typename PlainForm<F>::type::Self;
  const SegmentCode code{&describe_segment<F>,
                         compiled_microkernel<MapMicrokernel<F>>(),
                         compiled_microkernel<MapMicrokernel<Plain>>(),
                         F::outline,
                         Plain::outline,
                         is_slot<Plain>};
  Param params[Plain::outline.params + 1];
  alignas(max_register_bytes) GatherBuffer buffers[Plain::outline.slots + 1];
  SegmentedMap(code, *args, starts, tile_state, params, buffers).run();
}

}  // namespace tensorkit::detail::cpu
