#pragma once

// A convolution as an engine gets it. It relates three row-major arrays, and each can be computed from the other two:
// the output itself, or the gradient of the input or of the weight from that of the output.

#include <cstdint>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/sliding.hpp>

namespace tensorkit::detail {

enum class ConvolutionPart : std::uint8_t { input, weight, output };

struct ConvolutionProblem {
  std::int64_t batch;
  std::int64_t groups;
  /// The channels of one group.
  std::int64_t inputs;
  std::int64_t outputs;
  Sliding rows;
  Sliding columns;
  std::int64_t allows_tf32;

  Shape shape_of(ConvolutionPart part) const {
    if (part == ConvolutionPart::input) return {batch, groups * inputs, rows.extent, columns.extent};
    if (part == ConvolutionPart::weight) return {groups * outputs, inputs, rows.size, columns.size};
    return {batch, groups * outputs, rows.count, columns.count};
  }
};

struct ConvolutionArrays {
  void* input;
  void* weight;
  void* output;
};

/// A back end overloads this for the types that its library takes. False means that nothing was done.
template <class T, class B>
bool convolved_by_library(const B& /*backend*/, const ConvolutionProblem& /*problem*/, ConvolutionPart /*wanted*/,
                          const ConvolutionArrays& /*arrays*/) {
  return false;
}

}  // namespace tensorkit::detail
