#pragma once

// A batch of matrix products as BLAS takes it: each operand row-major or column-major, and the result row-major.

#include <cstdint>
#include <optional>

#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

inline constexpr int max_batch_rank = max_rank - 2;

// These travel as a stage's parameters, which are compared as bytes: all their fields are 64 bits wide.

struct Matrices {
  /// From one row to the next, or from one column to the next if `is_transposed`.
  std::int64_t pitch = 0;
  std::int64_t is_transposed = 0;
  std::int64_t batch_strides[max_batch_rank] = {};

  std::int64_t offset(std::int64_t row, std::int64_t column) const {
    return is_transposed != 0 ? column * pitch + row : row * pitch + column;
  }

  /// Nothing if BLAS cannot read the last two dimensions where they lie.
  static std::optional<Matrices> of(const Shape& shape, const Shape& strides) {
    const int rank = shape.size();
    for (int d = 0; d < rank; ++d) {
      if (strides[d] < 0) return {};
    }
    for (const int transposed : {0, 1}) {
      const int outer = rank - 2 + transposed;
      const int inner = rank - 1 - transposed;
      const std::int64_t pitch = shape[outer] > 1 ? strides[outer] : max(shape[inner], 1);
      if ((shape[inner] <= 1 || strides[inner] == 1) && pitch >= max(shape[inner], 1))
        return Matrices{pitch, transposed};
    }
    return {};
  }
};

struct MatrixProduct {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  std::int64_t allows_tf32 = 0;
  Matrices a;
  Matrices b;
  /// From the innermost dimension out.
  std::int64_t batch[max_batch_rank] = {1, 1, 1, 1, 1, 1};

  /// Takes the operands' strides over the result's shape, and merges what dimensions it can.
  void set_batch(const Shape& shape, const Shape& a_strides, const Shape& b_strides) {
    int last = -1;
    for (int d = shape.size() - 3; d >= 0; --d) {
      if (shape[d] == 1) continue;
      if (last < 0 || a_strides[d] != a.batch_strides[last] * batch[last] ||
          b_strides[d] != b.batch_strides[last] * batch[last]) {
        ++last;
        a.batch_strides[last] = a_strides[d];
        b.batch_strides[last] = b_strides[d];
      }
      batch[last] *= shape[d];
    }
  }

  /// Calls `visit` with the offsets of a, b and the result for each index of the dimensions from `first_dim` out.
  template <class Visit>
  void for_each_in_batch(int first_dim, const Visit& visit) const {
    std::int64_t count = 1;
    std::int64_t size = rows * columns;
    for (int d = 0; d < max_batch_rank; ++d) (d < first_dim ? size : count) *= batch[d];
    for (std::int64_t i = 0; i < count && size > 0; ++i) {
      std::int64_t from_a = 0;
      std::int64_t from_b = 0;
      std::int64_t rest = i;
      for (int d = first_dim; d < max_batch_rank; rest /= batch[d++]) {
        from_a += rest % batch[d] * a.batch_strides[d];
        from_b += rest % batch[d] * b.batch_strides[d];
      }
      visit(from_a, from_b, i * size);
    }
  }
};

}  // namespace tensorkit::detail
