#pragma once

// The geometry that pooling and convolution share.

#include <cstdint>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

/// The windows along one dimension. All fields are 64 bits wide, so that it can travel among a stage's parameters.
struct Sliding {
  std::int64_t extent = 1;
  std::int64_t size = 1;
  std::int64_t step = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  std::int64_t count = 1;

  std::int64_t span() const { return (size - 1) * dilation + 1; }

  /// How far the last window reaches beyond the input. It is negative if no window has the last elements.
  std::int64_t overhang() const { return (count - 1) * step + span() - padding - extent; }

  /// Sets the count. With `keeps_partial`, a last window that starts before the padding at the end may run over that.
  void count_windows(const char* op, bool keeps_partial = false) {
    const std::int64_t room = extent + 2 * padding - span() + (keeps_partial ? step - 1 : 0);
    if (extent == 0 || room < 0) {
      fail<ShapeError>(op, "a window that spans ", span(), " does not fit an extent of ", extent, " with a padding of ",
                       padding);
    }
    count = room / step + 1;
    if (keeps_partial && (count - 1) * step >= extent + padding) --count;
  }

  /// `padded` with the windows along `dim`, and their elements along a new last dimension.
  template <class E>
  E windows_of(const E& padded, int dim) const {
    return padded.unfold(dim, span(), step).narrow(dim, 0, count).slice(-1, 0, span(), dilation);
  }
};

}  // namespace tensorkit::detail
