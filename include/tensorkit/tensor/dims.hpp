#pragma once

// The arguments that say which dimensions a reduction runs over.

#include <cstdint>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit {

/// Whether reduced dimensions stay, with extent 1.
struct KeepDim {
  constexpr explicit KeepDim(bool keep) : value(keep) {}
  bool value;
};

inline constexpr KeepDim keepdim{true};

namespace detail {

inline constexpr KeepDim dropdim{false};

/// The dimensions of a reduction, once checked.
struct Over {
  DimSet dims = 0;
  bool keep = false;

  Over kept() const { return {dims, true}; }

  std::int64_t count(const Shape& shape) const { return reduced_shape(shape, ~dims, true).numel(); }
};

/// The first member of a struct of options, which keeps `{0}` from meaning it.
struct ByName {
  explicit ByName() = default;
};

struct AllDims {};
inline constexpr AllDims all_dims;

}  // namespace detail

/// The dimensions to reduce: `1`, `{0, 2}` or any range of integers. `keepdim` in their place means all of them, kept.
/// An empty range means all, as in PyTorch; a bare `{}` is more likely a slip, and does not compile.
class Dims {
 public:
  template <Integer I>
  Dims(I dim) : list_{dim} {}
  template <Integer I, Integer J, Integer... More>
  Dims(I first, J second, More... more) : list_{first, second, more...} {}
  template <detail::IntegerRange R>
  Dims(const R& range) : list_(range) {}
  Dims(KeepDim keep) : keep_(keep.value) {}
  Dims(detail::AllDims /*all*/) {}

 private:
  friend detail::Over resolve_dims(const Dims& dims, const char* op, int rank, KeepDim keep) {
    return {dims.list_.empty() ? detail::first_members(rank) : detail::to_dim_set(op, dims.list_, rank),
            keep.value || dims.keep_};
  }

  Shape list_;
  bool keep_ = false;
};

struct VarOptions {
  detail::ByName by_name = detail::ByName();
  /// Subtracted from the count: 1 for the unbiased estimate, 0 for the mean squared distance.
  double correction = 1;
};

}  // namespace tensorkit
