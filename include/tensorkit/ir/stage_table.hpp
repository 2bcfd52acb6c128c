#pragma once

#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// The stage types that a kernel was compiled for.
struct StageTable {
  const StageInfo* const* infos;
  int count;

  /// The index of the type of `step`, which is anything that has a stage's `info` and `op`.
  template <class Step>
  int index_of(const Step& step) const {
    for (int type = 0; type < count; ++type) {
      if (infos[type] == step.info) return type;
    }
    // A shared library that hides its symbols has infos of its own.
    for (int type = 0; type < count; ++type) {
      if (infos[type]->type && step.info->type && *infos[type]->type == *step.info->type) return type;
    }
    fail<Error>(step.op, "the expression was built in a shared library that hides its symbols; evaluate it there");
  }
};

template <class... Stages>
inline constexpr const StageInfo* stage_infos[] = {&stage_info<Stages>...};

template <class... Stages>
inline constexpr StageTable stage_table{stage_infos<Stages...>, sizeof...(Stages)};

}  // namespace tensorkit::detail
