#pragma once

#include <tensorkit/core/error.hpp>
#include <tensorkit/ir/stage.hpp>

namespace tensorkit::detail {

/// A shared library that hides its symbols has infos of its own.
inline bool are_one_type(const StageInfo& a, const StageInfo& b) {
  return &a == &b ||
         (a.outline.slots == b.outline.slots && a.params == b.params && a.type && b.type && *a.type == *b.type);
}

/// The stage types that a kernel was compiled for.
struct StageTable {
  const StageInfo* const* infos;
  int count;

  /// The index of a type, or `count` if it is absent.
  int find(const StageInfo& info) const {
    for (int type = 0; type < count; ++type) {
      if (infos[type] == &info) return type;
    }
    int type = 0;
    while (type < count && !are_one_type(*infos[type], info)) ++type;
    return type;
  }

  /// The index of the type of `step`, which is anything that has a stage's `info` and `op`.
  template <class Step>
  int index_of(const Step& step) const {
    if (const int type = find(*step.info); type < count) return type;
    fail<Error>(step.op, "the expression was built in a shared library that hides its symbols; evaluate it there");
  }
};

template <class... Stages>
inline constexpr const StageInfo* stage_infos[] = {&stage_info<Stages>...};

template <class... Stages>
inline constexpr StageTable stage_table{stage_infos<Stages...>, sizeof...(Stages)};

}  // namespace tensorkit::detail
