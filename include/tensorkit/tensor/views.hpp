#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <vector>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/tensor/concepts.hpp>

namespace tensorkit {
namespace detail {

/// Defined in tensor/transfer.hpp.
template <class E>
std::vector<typename E::value_type> read_values(const E& e);

}  // namespace detail

/// The members that tensors and expressions share. Views of a tensor share its memory; those of an expression stay
/// lazy. Negative dimensions and indices count from the end.
template <class Self>
class ExpressionMembers : public detail::ExpressionBase {
 public:
  int dim() const { return extents().size(); }
  std::int64_t numel() const { return extents().numel(); }
  std::int64_t size(detail::Extent d) const { return extents()[detail::existing_dim("size", d, dim())]; }

  /// The elements in row-major order, on the host. Waits for them.
  auto to_vector() const { return detail::read_values(self()); }

  /// The only element. Waits for it.
  auto item() const {
    if (numel() != 1) detail::fail<ShapeError>("item", "shape ", extents(), " has ", numel(), " elements, not 1");
    return static_cast<typename Self::value_type>(to_vector()[0]);
  }

  explicit operator bool() const {
    static_assert(detail::never<Self>,
                  "a tensor is not a condition: use item(), any(e).item(), all(e).item() or defined()");
    return false;
  }

  Self select(detail::Extent d, detail::Extent index) const {
    return self().viewed(detail::select_map(extents(), d, index.value));
  }
  Self operator[](std::integral auto index) const { return select(0, index); }

  Self narrow(detail::Extent d, detail::Extent start, detail::Extent length) const {
    return self().viewed(detail::narrow_map(extents(), d, start.value, length.value));
  }

  /// Python's `start:stop:step`, whose bounds are clipped to the dimension.
  Self slice(detail::Extent d, detail::Extent start, detail::Extent stop = end, detail::Extent step = 1) const {
    return self().viewed(detail::slice_map(extents(), d, start.value, stop.value, step.value));
  }

  Self transpose(detail::Extent a, detail::Extent b) const {
    return self().viewed(detail::transpose_map(extents(), a, b));
  }
  Self permute(const Shape& order) const { return self().viewed(detail::permute_map(extents(), order)); }

  Self squeeze() const { return self().viewed(detail::squeeze_map(extents(), ~0U)); }
  Self squeeze(const Shape& dims) const {
    return self().viewed(detail::squeeze_map(extents(), detail::to_dim_set("squeeze", dims, dim())));
  }
  Self squeeze(std::integral auto d) const { return squeeze(Shape{d}); }
  Self unsqueeze(detail::Extent d) const { return self().viewed(detail::unsqueeze_map(extents(), d)); }

  /// Repeats dimensions of extent 1 without copying. -1 keeps an extent.
  Self expand(const Shape& shape) const { return self().viewed(detail::expand_map("expand", extents(), shape)); }

  /// A view with negative strides, where PyTorch would copy.
  Self flip(const Shape& dims) const { return self().viewed(detail::flip_map(extents(), dims)); }
  Self flip(std::integral auto d) const { return flip(Shape{d}); }

  /// Windows of `length` elements, every `step`, along a new last dimension.
  Self unfold(detail::Extent d, detail::Extent length, detail::Extent step) const {
    return self().viewed(detail::unfold_map(extents(), d, length.value, step.value));
  }

  auto flatten(detail::Extent start_dim = 0, detail::Extent end_dim = -1) const {
    return self().reshape(detail::flattened_shape(extents(), start_dim, end_dim));
  }

 private:
  friend Self;
  ExpressionMembers() = default;

  const Self& self() const { return static_cast<const Self&>(*this); }
  const Shape& extents() const { return self().shape(); }
};

}  // namespace tensorkit
