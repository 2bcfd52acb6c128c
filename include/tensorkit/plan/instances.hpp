#pragma once

// One pass that is to run several times, on different tensors of the same layout.

#include <cstdint>

#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail {

/// A back end may define `template <class... Stages> static void run_instances(const B&, std::span<const Instances>)`,
/// which runs every instance of every pass. None writes what another reads or writes, so any order will do.
struct Instances {
  const Pass* pass;
  std::int64_t count;
  /// For each instance, the origin of each operand.
  const std::int64_t* origins;

  const std::int64_t* origins_of(std::int64_t instance) const { return origins + instance * pass->operands.size(); }

  /// Makes `copy`, which is a copy of the pass, one of the instances.
  void locate(Pass& copy, std::int64_t instance) const {
    const std::int64_t* origin = origins_of(instance);
    for (PassOperand& operand : copy.operands) operand.origin = *origin++;
  }
};

}  // namespace tensorkit::detail
