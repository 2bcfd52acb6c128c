#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <limits>
#include <string>
#include <type_traits>

#include <tensorkit/core/error.hpp>

namespace tensorkit {

inline constexpr int max_rank = 8;

namespace detail {

/// Any integer, so that `{n, 3}` may mix types.
struct Extent {
  template <std::integral I>
  constexpr Extent(I integer) : value(static_cast<std::int64_t>(integer)) {
    if constexpr (std::is_unsigned_v<I>) {
      if (value < 0) fail<ValueError>("Shape", integer, " does not fit in 63 bits");
    }
  }
  std::int64_t value;
};

template <class R>
concept IntegerRange = requires(const R& range) {
  requires std::integral<std::remove_cvref_t<decltype(*std::begin(range))>>;
  std::end(range);
};

}  // namespace detail

/// Up to `max_rank` integers: the extents of a tensor, its strides, or a list of dimensions.
class Shape {
 public:
  using value_type = std::int64_t;

  constexpr Shape() = default;
  [[gnu::noinline]] Shape(std::initializer_list<detail::Extent> extents) {
    for (const detail::Extent extent : extents) push_back(extent.value);
  }
  template <detail::IntegerRange R>
  Shape(const R& extents) {
    for (const detail::Extent extent : extents) push_back(extent.value);
  }

  constexpr int size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr const std::int64_t* begin() const { return values_; }
  constexpr const std::int64_t* end() const { return values_ + size_; }
  constexpr std::int64_t& operator[](std::integral auto i) { return values_[i]; }
  constexpr std::int64_t operator[](std::integral auto i) const { return values_[i]; }

  /// The product of the extents.
  constexpr std::int64_t numel() const {
    std::int64_t product = 1;
    for (const std::int64_t extent : *this) product *= extent;
    return product;
  }

  void push_back(std::int64_t value) {
    if (size_ == max_rank) detail::fail<ShapeError>("Shape", "a rank above ", max_rank, " is not supported");
    values_[size_++] = value;
  }

  friend constexpr bool operator==(const Shape& a, const Shape& b) {
    bool same = a.size_ == b.size_;
    for (int d = 0; same && d < a.size_; ++d) same = a.values_[d] == b.values_[d];
    return same;
  }

 private:
  std::int64_t values_[max_rank] = {};
  int size_ = 0;
};

/// As in "[2, 3]".
[[gnu::cold]] inline std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (int d = 0; d < shape.size(); ++d) {
    if (d > 0) text += ", ";
    text += std::to_string(shape[d]);
  }
  return text += ']';
}

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Shape& shape) {
  return stream << to_string(shape).c_str();
}

namespace detail {

/// Bit d stands for dimension d.
using DimSet = unsigned;

constexpr bool contains(unsigned set, int member) { return ((set >> member) & 1U) != 0; }
constexpr unsigned first_members(int count) { return (1U << count) - 1; }
constexpr std::int64_t abs(std::int64_t value) { return value < 0 ? -value : value; }
constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t multiple) { return divide_up(a, multiple) * multiple; }
constexpr std::int64_t min(std::int64_t a, std::int64_t b) { return a < b ? a : b; }
constexpr std::int64_t max(std::int64_t a, std::int64_t b) { return a < b ? b : a; }

/// Refuses negative extents, and shapes so large that a count of bytes could overflow.
[[gnu::noinline]] inline void check_shape(const char* op, const Shape& shape) {
  std::int64_t bytes = sizeof(double);
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail<ShapeError>(op, "shape ", shape, " has a negative extent");
    if (__builtin_mul_overflow(bytes, max(extent, 1), &bytes)) {
      fail<ShapeError>(op, "shape ", shape, " is too large: its size in bytes overflows");
    }
  }
}

/// `dim` counted from the front. As in PyTorch, rank 0 accepts 0 and -1.
inline int wrap_dim(const char* op, Extent dim, int rank) {
  const std::int64_t count = max(rank, 1);
  if (dim.value < -count || dim.value >= count) {
    fail<IndexError>(op, "dimension ", dim.value, " is out of range for rank ", rank);
  }
  return static_cast<int>(dim.value < 0 ? dim.value + count : dim.value);
}

/// For a `dim` from wrap_dim: a 0-d tensor stands for a vector of one element.
inline std::int64_t extent_along(const Shape& shape, int dim) { return shape.empty() ? 1 : shape[dim]; }

/// Like wrap_dim, for ops that need the dimension to exist.
inline int existing_dim(const char* op, Extent dim, int rank) {
  if (rank == 0) fail<IndexError>(op, "dimension ", dim.value, " is out of range for rank 0");
  return wrap_dim(op, dim, rank);
}

[[gnu::noinline]] inline DimSet to_dim_set(const char* op, const Shape& dims, int rank) {
  DimSet set = 0;
  for (const std::int64_t dim : dims) {
    const int d = wrap_dim(op, dim, rank);
    if (contains(set, d)) fail<ValueError>(op, "dimension ", d, " appears twice in ", dims);
    set |= 1U << d;
  }
  return set & first_members(rank);
}

/// Sorts `items` by `keys[item]`. It is an insertion sort, which is stable and suits a handful of dimensions.
[[gnu::noinline]] inline void sort_by_keys(int* items, int count, const std::int64_t* keys) {
  for (int i = 1; i < count; ++i) {
    const int item = items[i];
    int at = i;
    for (; at > 0 && keys[item] < keys[items[at - 1]]; --at) items[at] = items[at - 1];
    items[at] = item;
  }
}

[[gnu::noinline]] inline Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  std::int64_t stride = 1;
  for (int d = shape.size() - 1; d >= 0; --d) {
    strides[d] = stride;
    stride *= max(shape[d], 1);
  }
  return strides;
}

/// `shape` with the given dimensions set to 1, or left out.
[[gnu::noinline]] inline Shape reduced_shape(const Shape& shape, DimSet reduced, bool keep) {
  Shape result;
  for (int d = 0; d < shape.size(); ++d) {
    if (keep || !contains(reduced, d)) result.push_back(contains(reduced, d) ? 1 : shape[d]);
  }
  return result;
}

[[gnu::noinline]] inline Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b) {
  if (a == b) return a;
  Shape result = a.size() >= b.size() ? a : b;
  for (int d = 0; d < result.size(); ++d) {
    const int back = result.size() - d;
    const std::int64_t from_a = back <= a.size() ? a[a.size() - back] : 1;
    const std::int64_t from_b = back <= b.size() ? b[b.size() - back] : 1;
    if (from_a != from_b && from_a != 1 && from_b != 1) {
      fail<ShapeError>(op, "shapes ", a, " and ", b, " do not broadcast (dimension ", d, ": ", from_a, " against ",
                       from_b, ")");
    }
    result[d] = from_a == 1 ? from_b : from_a;
  }
  check_shape(op, result);
  return result;
}

}  // namespace detail
}  // namespace tensorkit
