#pragma once

// The arguments that ops on images share.

#include <concepts>
#include <cstdint>
#include <initializer_list>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit {

/// One integer for all spatial dimensions, or a braced list or a range with one for each.
class PerDim {
 public:
  PerDim() = default;
  PerDim(std::integral auto number) : list_{number} {}
  PerDim(std::initializer_list<detail::Extent> numbers) : list_(numbers) {}
  template <detail::IntegerRange R>
  PerDim(const R& numbers) : list_(numbers) {}

  bool empty() const { return list_.empty(); }

  /// The number for dimension `d` of `count`, which must be at least `least`.
  std::int64_t get(const char* op, const char* name, int d, int count, std::int64_t least) const {
    if (list_.size() != 1 && list_.size() != count)
      detail::fail<ValueError>(op, name, " ", list_, " does not fit ", count, " spatial dimensions");
    const std::int64_t number = list_[list_.size() == 1 ? 0 : d];
    if (number < least || number > most)
      detail::fail<ValueError>(op, name, " must be from ", least, " to ", most, ", not ", number);
    return number;
  }

 private:
  /// So that no product of two overflows.
  static constexpr std::int64_t most = (std::int64_t{1} << 31) - 1;

  Shape list_;
};

namespace detail {

/// Throws unless `shape` is [channels, ...] or [batch, channels, ...], with `count` spatial dimensions.
inline void require_images(const char* op, const Shape& shape, int count) {
  if (shape.size() != count + 1 && shape.size() != count + 2)
    fail<ShapeError>(op, "the input must have rank ", count + 1, " or ", count + 2, ", not shape ", shape);
}

}  // namespace detail
}  // namespace tensorkit
