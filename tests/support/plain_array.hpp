#pragma once

// Arrays that plain loops fill, as the reference for views, indexing and reductions.

#include <cstddef>
#include <cstdint>
#include <functional>

#include "support/testing.hpp"

namespace testing {

struct PlainArray {
  tk::Shape shape;
  Values values;  // row-major

  /// Element `index` is `element(index)`.
  static PlainArray of(const tk::Shape& shape, const std::function<double(tk::Shape)>& element) {
    PlainArray array{shape, {}};
    for (std::int64_t flat = 0; flat < shape.numel(); ++flat) {
      tk::Shape index = shape;
      std::int64_t rest = flat;
      for (int d = shape.size() - 1; d >= 0; rest /= shape[d--]) index[d] = rest % shape[d];
      array.values.push_back(element(index));
    }
    return array;
  }

  static PlainArray random(const tk::Shape& shape, std::uint64_t seed = 0) {
    return {shape, noise(shape.numel(), seed)};
  }

  double operator[](const tk::Shape& index) const {
    std::int64_t flat = 0;
    for (int d = 0; d < shape.size(); ++d) flat = flat * shape[d] + index[d];
    return values.at(static_cast<std::size_t>(flat));
  }

  template <class T = float>
  Tensor<T> tensor() const {
    return make<T>(values, shape);
  }

  void check(const tk::Shape& actual_shape, const Values& actual, Tolerance tolerance) const {
    CHECK(to_string(actual_shape) == to_string(shape));
    check_values(actual, values, tolerance);
  }
};

/// Compares shape and values.
template <tk::Expression E>
void check_array(const E& e, const PlainArray& expected, Tolerance tolerance = exact) {
  expected.check(e.shape(), values_of(e), tolerance);
}

}  // namespace testing
