#pragma once

// One pass that is to run several times, on different tensors of the same layout.

#include <cstdint>

#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail {

/// A back end may define `run_instances(backend, std::span<const Instances>, TypeSet<Stages...>)`, which runs every
/// instance of every pass. None writes what another reads or writes, so any order will do.
struct Instances {
  const Pass* pass;
  std::int64_t count;
  /// For each instance, the origin of each operand.
  const std::int64_t* origins;

  const std::int64_t* origins_of(std::int64_t instance) const { return origins + instance * pass->operands.size(); }

  /// Calls `run(pass)` for each instance.
  template <class Run>
  void for_each(const Run& run) const {
    Pass instance = *pass;
    const std::int64_t* origin = origins;
    for (std::int64_t i = 0; i < count; ++i) {
      for (PassOperand& operand : instance.operands) operand.origin = *origin++;
      run(instance);
    }
  }
};

}  // namespace tensorkit::detail
