#pragma once

#include <cstdint>

#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

/// The shape and strides of an array, in a form that can travel among a stage's parameters.
template <int Rank>
struct ArrayLayout {
  std::int64_t extent[Rank];
  std::int64_t stride[Rank];

  static ArrayLayout of(const Shape& shape, const Shape& strides) {
    ArrayLayout layout{};
    for (int d = 0; d < Rank; ++d) {
      layout.extent[d] = shape[d];
      layout.stride[d] = strides[d];
    }
    return layout;
  }

  Shape shape() const { return listed(extent); }
  Shape strides() const { return listed(stride); }

 private:
  static Shape listed(const std::int64_t (&numbers)[Rank]) {
    Shape list;
    for (const std::int64_t number : numbers) list.push_back(number);
    return list;
  }
};

}  // namespace tensorkit::detail
