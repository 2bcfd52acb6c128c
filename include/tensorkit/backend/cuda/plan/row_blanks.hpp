#pragma once

// A program of the row kernel as it is cached. Addresses and scalars differ from call to call, so it leaves them out
// and lists where they go.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <tensorkit/backend/cuda/plan/merge_plan.hpp>
#include <tensorkit/backend/cuda/plan/row_program.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail::cuda {

struct RowProgram {
  struct Blank {
    enum class Kind : std::uint8_t { address, position, partials, formula, reducer };

    Kind kind;
    int at;
    /// An operand, a step, or an offset in the partial results.
    std::int64_t subject;
  };

  RowGrid grid{};
  InlineVector<std::byte, 1> bytes;
  InlineVector<Blank, 16> blanks;
  Merges merges;

  /// Writes the program for a pass to `program`. `partials` is the address of the scratch memory.
  void fill(std::byte* program, const Pass& pass, std::int64_t partials, Fault* fault) const {
    std::memcpy(program, bytes.begin(), static_cast<std::size_t>(bytes.size()));
    std::memcpy(program + offsetof(RowGrid, fault), static_cast<const void*>(&fault), sizeof(Fault*));
    for (const Blank& blank : blanks) {
      const auto index = static_cast<int>(blank.subject);
      if (blank.kind >= Blank::Kind::formula) {
        const Step& step = pass.steps[index];
        const int first = blank.kind == Blank::Kind::reducer ? step.info->outline.params : 0;
        std::memcpy(program + blank.at, step.params + first,
                    static_cast<std::size_t>(step.info->params - first) * sizeof(Param));
        continue;
      }
      // A fetch has left the distance from its operand here.
      std::int64_t origin = 0;
      std::memcpy(&origin, program + blank.at, sizeof(origin));
      origin += blank.kind == Blank::Kind::partials  ? partials + blank.subject
                : blank.kind == Blank::Kind::address ? pass.operands[index].origin * pass.operands[index].size
                                                     : pass.operands[index].origin;
      std::memcpy(program + blank.at, &origin, sizeof(origin));
    }
  }
};

}  // namespace tensorkit::detail::cuda
