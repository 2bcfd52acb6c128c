#pragma once

// The launches of the merge kernel that follow a pass, of which each split reduction has one.

#include <cstdint>

#include <tensorkit/backend/cuda/plan/geometry.hpp>
#include <tensorkit/backend/cuda/plan/program.hpp>
#include <tensorkit/backend/cuda/plan/tuning.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

class Merges {
 public:
  /// Adds the merge of step `s`, whose partials are an array [result][split] at `offset` in the scratch memory.
  void add_by_result(const Pass& pass, int s, std::int64_t offset, std::int64_t splits) {
    MergeLaunch& merge = add(pass, s, offset, splits);
    merge.result_pitch = splits;
    merge.split_pitch = 1;
    merge.width = 1;
    choose_team(merge);
  }

  /// The same for an array [split][result], whose rows are `pitch` states apart.
  void add_by_split(const Pass& pass, int s, std::int64_t offset, std::int64_t splits, std::int64_t pitch) {
    MergeLaunch& merge = add(pass, s, offset, splits);
    merge.result_pitch = 1;
    merge.split_pitch = pitch;
    merge.width = merge.results >= tuning::many_results ? warp_size : merge.results >= 8 ? 8 : 1;
    choose_team(merge);
  }

  /// Calls `visit(step, parameters, blocks)` for each launch. `partials` is the address of the scratch memory.
  template <class Visit>
  void for_each(const Pass& pass, std::int64_t partials, const Visit& visit) const {
    for (const Merge& merge : merges_) {
      const Step& step = pass.steps[merge.step];
      MergeLaunch parameters = merge.parameters;
      parameters.partials += partials;
      parameters.origin = pass.operands[step.target].origin * step.result_size;
      for (int w = 0; w < step.info->params - step.info->outline.params; ++w)
        parameters.reducer[w] = reducer_of(step)[w];
      visit(step, parameters, divide_up(parameters.results, tuning::merge_threads / parameters.team_size));
    }
  }

 private:
  struct Merge {
    int step;
    MergeLaunch parameters;
  };

  MergeLaunch& add(const Pass& pass, int s, std::int64_t offset, std::int64_t splits) {
    const Step& step = pass.steps[s];
    MergeLaunch& merge = merges_[merges_.push_back({s, {}})].parameters;
    merge.partials = offset;
    merge.results = product_over(pass.extents, step.dims & ~step.reduced);
    merge.length = product_over(pass.extents, step.reduced);
    for (int d = pass.extents.size() - 1; d >= 0; --d) {
      if (!contains(step.dims & ~step.reduced, d)) continue;
      merge.extents[merge.rank] = pass.extents[d];
      merge.strides[merge.rank++] = pass.operands[step.target].strides[d] * step.result_size;
    }
    merge.splits = static_cast<int>(splits);
    merge.size = step.result_size;
    return merge;
  }

  static void choose_team(MergeLaunch& merge) {
    // Many results keep the device busy by themselves, so each thread may then combine more partials.
    const std::int64_t serial = tuning::serial_partials * (merge.results > tuning::few_partials / 4 ? 4 : 1);
    const int in_warp = warp_size / merge.width;
    merge.team_size = merge.splits <= serial             ? 1
                      : merge.splits <= serial * in_warp ? in_warp
                                                         : tuning::merge_threads / merge.width;
  }

  InlineVector<Merge, 2> merges_;
};

}  // namespace tensorkit::detail::cuda
