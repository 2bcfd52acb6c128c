#pragma once

// Sorts the instances of passes over a list of tensors into launches of the list kernel.

#include <cstdint>
#include <span>

#include <tensorkit/backend/cuda/plan/list_program.hpp>
#include <tensorkit/ir/stage_table.hpp>
#include <tensorkit/plan/instances.hpp>

namespace tensorkit::detail::cuda {

/// Calls `launch(parameter)` for each launch of the list kernel, and `run(pass)` for each instance that it cannot take.
template <class Launch, class Run>
void for_each_list_launch(std::span<const Instances> passes, const StageTable& types, const Launch& launch,
                          const Run& run) {
  ListLaunch parameter;  // NOLINT(*-member-init): only the records that are written are read
  parameter.entry_count = parameter.first_block[0] = 0;
  const auto flush = [&] {
    if (parameter.entry_count > 0) launch(parameter);
    parameter.entry_count = 0;
  };
  for (const Instances& instances : passes) {
    const ListEncoder encoder(*instances.pass, types);
    if (!encoder.is_suitable) {
      instances.for_each(run);
      continue;
    }
    if (parameter.entry_count > 0 && parameter.program != encoder.program) flush();
    parameter.program = encoder.program;
    for (std::int64_t i = 0; i < instances.count; ++i) {
      while (!encoder.append(parameter, instances.origins_of(i))) flush();
    }
  }
  flush();
}

}  // namespace tensorkit::detail::cuda
