#pragma once

// The parameter of the direct kernel, and which evaluations have that kernel.
//
// The kernel interprets nothing. It runs through the types of stage of its evaluation once, in order, and each has a
// record at a fixed place in the parameter, so that instructions take its fields as operands. A pass can therefore hold
// each type once.
//
// Each choice that is left to run time costs a branch for each fragment, so the kernel is compiled twice. In one a
// fragment is an aligned vector. In the other it is one element, which suits any strides.

#include <bit>
#include <cstddef>
#include <cstdint>

#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/row_types.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/ir/stage_table.hpp>

namespace tensorkit::detail::cuda {

/// Besides the dimension that lanes run along, a row may have a second, and a pass this many that count rows.
inline constexpr int direct_outer_rank = 3;

/// Shared memory begins with the two mbarriers of a block in a cluster.
inline constexpr int direct_mailbox_bytes = 16;

/// A team of threads takes one part of one row. The fragments of a row are numbered, and a team's threads take turns.
struct alignas(8) DirectGrid {
  Guard guard;
  Fault* fault;
  unsigned rows;
  int log_team_size;
  /// If rows are strided, the teams of this many neighbouring rows are interleaved, so that their accesses coalesce.
  int log_width;
  /// The parts of each row, which are the blocks of a cluster if there is one.
  int parts;
  Divider by_parts;
  int cluster;
  int extents[direct_outer_rank - 1];
  Divider by_extents[direct_outer_rank - 1];
  /// The extent of the row's second dimension, and the fragments along the first in a part and in all.
  int lines;
  int part_fragments;
  int fragments;
  /// The number of values that each reduction folds.
  int length;
  /// Where each warp's values begin in shared memory, and their size.
  int values_at;
  int warp_bytes;
};

/// A slot or a target.
struct alignas(8) DirectOperand {
  /// A tensor that is `unread` has not been read by an earlier stage, and so is prefetched. One that is `repeated` has
  /// one value for a whole line, which is spread over a fragment on chip, at the offset `pitch`.
  enum class Mode : int { absent, on_chip, memory, unread, repeated, partials };  // NOLINT(*-enum-size)

  /// An address, a position, or an offset among a warp's values.
  std::int64_t origin;
  /// The distances in elements between neighbouring fragments, lines and rows.
  int step;
  int line_stride;
  int strides[direct_outer_rank];
  Mode mode;
  /// The distances between a thread's fragments and between lanes, which for memory are in bytes.
  int pitch;
  int lane_stride;
};

/// A Reindex node's Extension, in 32 bits.
struct DirectShift {
  int slope[2];
  int offset[2];
};

/// A stage. It is followed by a DirectOperand for each slot, a DirectShift for each Reindex node, and the parameters.
struct alignas(8) DirectStep {
  /// A step over rows has one value for each, as a reduction's result has.
  enum class Domain : int { absent, elements, rows };  // NOLINT(*-enum-size)

  Domain domain;
  /// Whether the target has the result's own 16-bit type.
  int narrows;
  /// The offset of the result among a warp's values, or `none`.
  int on_chip;
  /// The distance between the fragments of a result over elements. One over rows fills all lanes if this is not 0.
  int pitch;
  /// For a reduction that crosses warps: the offset of their states, and the number of its barrier.
  int buffer;
  int barrier;
  DirectOperand target;
};

constexpr int shift_count(const StageInfo& info) {
  return info.structure.reindexings ? info.structure.reindexings->count : 0;
}

/// The kernel follows the index of a lookup only if that is not itself read at an index.
constexpr bool suits_direct_kernel(const StageInfo& info) {
  for (int n = 0; n < shift_count(info); ++n) {
    const Reindexing& node = info.structure.reindexings->of[n];
    if (node.index == Reindexing::Index::slot && (info.outline.positions >> node.index_slot & 1) != 0) return false;
  }
  return suits_row_kernel(info);
}

constexpr int direct_shifts_at(const StageInfo& info) {
  return static_cast<int>(sizeof(DirectStep) + sizeof(DirectOperand) * static_cast<std::size_t>(info.outline.slots));
}

constexpr int direct_params_at(const StageInfo& info) {
  return direct_shifts_at(info) + static_cast<int>(sizeof(DirectShift)) * shift_count(info);
}

constexpr int direct_record_bytes(const StageInfo& info) {
  return suits_direct_kernel(info) ? direct_params_at(info) + static_cast<int>(sizeof(Param)) * info.params : 0;
}

template <int Bytes>
struct DirectLaunch {
  DirectGrid grid;
  alignas(8) std::byte records[Bytes + 8];
};

inline constexpr int max_direct_record_bytes = 3800;

template <class... Stages>
inline constexpr int direct_record_bytes_of = (direct_record_bytes(describe_stage<Stages>()) + ...);

/// An evaluation of many types seldom has each only once in a pass, so its direct kernel would rarely run. Nor would
/// that of a copy, which every `assign` compiles in case its output overlaps an input.
template <class... Stages>
inline constexpr bool has_direct_kernel =
    sizeof...(Stages) <= tuning::max_direct_stages && direct_record_bytes_of<Stages...> > 0 &&
    ((Stages::reduces || !is_slot<typename Stages::Formula>) || ...) &&
    direct_record_bytes_of<Stages...> <= max_direct_record_bytes;

/// A formula holds a fragment of each slot in registers, so one of wide values needs short fragments.
constexpr bool needs_short_fragments(const StageInfo& info) { return info.value_size == 8 && info.cost > 8; }

template <class... Stages>
inline constexpr int direct_lanes_of =
    (needs_short_fragments(describe_stage<Stages>()) || ...) ? 4 : lanes_of<Stages...>;

/// The most threads of a block, which sets the registers of a kernel with fragments of N lanes.
template <int N, class... Stages>
inline constexpr int direct_threads_of =
    ((registers_for_a_lane(describe_stage<Stages>()) * N > tuning::formula_registers) || ...)
        ? tuning::max_direct_threads / 2
        : tuning::max_direct_threads;

/// The bytes from one thread's values on chip to its neighbour's.
template <int N>
inline constexpr int direct_thread_pitch = N > 1 ? chunk_bytes : 8;

struct DirectTypes {
  StageTable stages;
  int lanes;
  /// For the kernel of elements, and for that of vectors.
  int max_threads[2];
};

template <class... Stages>
inline constexpr DirectTypes direct_types{
    stage_table<Stages...>,
    direct_lanes_of<Stages...>,
    {direct_threads_of<1, Stages...>, direct_threads_of<direct_lanes_of<Stages...>, Stages...>}};

}  // namespace tensorkit::detail::cuda
