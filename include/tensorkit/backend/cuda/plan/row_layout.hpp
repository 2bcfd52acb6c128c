#pragma once

// One way to share the tiles of a pass among the threads of the row kernel, and all that follows from it: the grid, the
// addresses in shared memory, and the threads that each reduction joins.

#include <bit>
#include <cstdint>

#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/row_code.hpp>
#include <tensorkit/backend/cuda/plan/row_program.hpp>
#include <tensorkit/backend/cuda/plan/row_registers.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>

namespace tensorkit::detail::cuda {

/// The free choices. All counts but `fragments` are powers of two.
struct RowChoice {
  /// A team's threads along the row and across rows.
  int along = 1;
  int across = 1;
  int fragments = 1;
  int cluster = 1;
  int threads = warp_size;
  bool is_striped = false;
};

/// The threads that a reduction joins: within each `span` consecutive threads, those that are a multiple of `low`
/// apart.
struct RowJoin {
  int low;
  int span;
};

class RowLayout : public RowChoice {
 public:
  using Pool = RowValue::Pool;

  const RowCode& code;
  /// Whether the tile's second dimension is the contiguous one, so that neighbouring threads take neighbouring rows.
  const bool is_transposed;

  RowLayout(const RowCode& ordered, const RowRegisters& registers, const RowChoice& choice)
      : RowChoice(choice),
        code(ordered),
        is_transposed(ordered.axes.across == ordered.graph.pass.extents.size() - 1),
        program_bytes_(registers.program_bytes()),
        pass_(ordered.graph.pass),
        registers_(registers) {}

  int team_size() const { return along * across; }
  /// The distance between the indices of threads that are neighbours along the row, and across rows.
  int pitch_along() const { return is_transposed ? across : 1; }
  int pitch_across() const { return is_transposed ? 1 : along; }
  int followers() const { return (along - 1) * pitch_along() & (warp_size - 1); }
  int gap() const { return is_striped ? along : 1; }
  /// The distance between a thread's fragments.
  int increment() const { return code.axes.loops_over_rows ? across : along * code.lanes; }

  std::int64_t tile_length(int dim) const {
    const int one = dim == code.axes.row ? along * code.lanes : dim == code.axes.across ? across : 1;
    return std::int64_t{one} * (dim == code.axes.loop_dim() ? fragments : 1);
  }

  std::int64_t tiles_along(int dim) const {
    return cluster > 1 && dim == code.axes.loop_dim() ? cluster : divide_up(pass_.extents[dim], tile_length(dim));
  }

  std::int64_t tiles_over(DimSet dims) const {
    std::int64_t count = 1;
    for (int d = 0; d < pass_.extents.size(); ++d) count *= contains(dims, d) ? tiles_along(d) : 1;
    return count;
  }

  RowJoin join_of(const Step& step) const {
    if ((step.reduced & code.axes.across_dims()) != 0) return {1, team_size()};
    return {pitch_along(), pitch_along() * along};
  }

  /// Whether a reduction that is finished within the tile needs a barrier.
  bool crosses_warps(const Step& step) const { return cluster > 1 || join_of(step).span > warp_size; }

  /// The number of states that the warps of a block or cluster leave for each other.
  int block_partials(const Step& step) const { return cluster * threads / warp_size * join_of(step).low; }

  int block_partial_bytes(const Step& step) const {
    return static_cast<int>(round_up(std::int64_t{block_partials(step)} * state_bytes(step.info->state_size), 32));
  }

  /// The number of parts into which a team divides a reduction that outlasts the tile.
  int parts_in_team(const Step& step) const {
    if (!code.axes.sums_columns(step)) return static_cast<int>(divide_up(join_of(step).span, warp_size));
    return (step.reduced & code.axes.across_dims()) != 0 ? across : 1;
  }

  /// The number of partial results for each result, if `carriers` teams share the dimension that they move along.
  std::int64_t splits(const Step& step, std::int64_t carriers) const {
    return parts_in_team(step) * tiles_over(step.reduced & ~code.moving_dims()) * carriers;
  }

  /// The bytes of one such partial result for all results, which stay aligned for vector stores.
  std::int64_t split_bytes(const Step& step) const {
    const std::int64_t results = product_over(pass_.extents, step.dims & ~step.reduced);
    return (results < 4 ? results : round_up(results, 4)) * step.info->state_size;
  }

  /// Shared memory has the program, the registers that warps share, each warp's own, and then the block partials.
  [[gnu::cold]] RowRegister register_of(const RowValue& value) const {
    const int pitch = has_fragments(value.pool) ? fragment_bytes(value.pool) : 0;
    if (is_shared(value.pool))
      return {program_bytes_ + value.index * row_chunk_pitch, (along - 1) * chunk_bytes, pitch, 0};
    const int base = program_bytes_ + shared_bytes() + start_in_warp(value.pool);
    if (!value.is_uniform()) return {base + value.index * row_chunk_pitch, -chunk_bytes, pitch, 0};
    // The chunks of the threads that follow are unused, so other uniform values fill them.
    const int within = value.index % uniform_per_page() * pitch_along() * chunk_bytes;
    return {base + value.index / uniform_per_page() * page_bytes() + within, ~followers() * chunk_bytes, pitch, 0};
  }

  int shared_bytes() const { return is_shared(Pool::invariant) ? bytes_of(Pool::invariant) : 0; }
  int warp_bytes() const { return start_in_warp(static_cast<Pool>(RowValue::pool_count)); }
  int partials_at() const { return program_bytes_ + shared_bytes() + threads / warp_size * warp_bytes(); }

 private:
  int uniform_per_page() const { return followers() / pitch_along() + 1; }
  int page_bytes() const { return registers_.uniform_chunks() * row_chunk_pitch; }

  bool has_fragments(Pool pool) const {
    return pool == Pool::fragments || pool == Pool::uniform_fragments ||
           (pool == Pool::invariant && !code.axes.loops_over_rows);
  }

  /// Teams that have the same columns share the values that depend only on those.
  bool is_shared(Pool pool) const {
    return pool == Pool::invariant && !is_transposed && along <= warp_size && tiles_along(code.axes.row) == 1;
  }

  /// The bytes that a pool takes for one fragment of each thread of a warp.
  int fragment_bytes(Pool pool) const {
    if (pool > Pool::uniform_fragments) return registers_.chunks(pool) * row_chunk_pitch;
    return static_cast<int>(divide_up(registers_.chunks(pool), uniform_per_page())) * page_bytes();
  }

  int bytes_of(Pool pool) const { return fragment_bytes(pool) * (has_fragments(pool) ? fragments : 1); }

  int start_in_warp(Pool end) const {
    int bytes = 0;
    for (int p = 0; p < static_cast<int>(end); ++p)
      bytes += is_shared(static_cast<Pool>(p)) ? 0 : bytes_of(static_cast<Pool>(p));
    return bytes;
  }

  int program_bytes_;
  const Pass& pass_;
  const RowRegisters& registers_;
};

}  // namespace tensorkit::detail::cuda
