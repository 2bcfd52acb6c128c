#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/part_maps.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/core/view_map.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/tensor/member_ops.hpp>

namespace tensorkit {
namespace detail {

/// Defined in tensor/transfer.hpp.
template <class E>
std::vector<typename E::value_type> read_values(const E& e);

}  // namespace detail

/// The members that tensors and expressions share. Views of a tensor share its memory; those of an expression stay
/// lazy. Negative dimensions and indices count from the end.
template <class Self>
class ExpressionMembers : public detail::MemberOps<Self> {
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

  /// The op `index`, for one tensor of indices or a mask, or for a tuple or a braced list of those.
  template <class I>
    requires std::is_class_v<I>
  auto operator[](const I& indices) const {
    using detail::later::index;
    return index(self(), indices);
  }
  template <Expression I, std::size_t N>
  auto operator[](const I (&indices)[N]) const {
    using detail::later::index;
    return index(self(), indices);
  }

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

  /// The transpose of a matrix. A vector or a single value stays as it is.
  Self t() const {
    if (dim() > 2) detail::fail<ShapeError>("t", "shape ", extents(), " is no matrix: use transpose(a, b)");
    return transpose(0, -1);
  }

  Self movedim(const Shape& sources, const Shape& destinations) const {
    return self().viewed(detail::movedim_map(extents(), sources, destinations));
  }
  Self movedim(std::integral auto source, std::integral auto destination) const {
    return movedim(Shape{source}, Shape{destination});
  }

  /// Drops the two dimensions, and adds a last one. A positive offset is above the main diagonal.
  Self diagonal(detail::Extent offset = 0, detail::Extent dim1 = 0, detail::Extent dim2 = 1) const {
    return self().viewed(detail::diagonal_map(extents(), offset.value, dim1, dim2));
  }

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

  /// One size may be -1.
  Self unflatten(detail::Extent d, const Shape& sizes) const {
    return self().view(detail::unflattened_shape(extents(), d, sizes));
  }

  /// A std::vector of parts of the given lengths.
  auto split(const detail::Lengths& lengths, detail::Extent d = 0) const {
    detail::check_lengths(lengths, extents(), detail::existing_dim("split", d, dim()));
    std::vector<Self> parts;
    std::int64_t start = 0;
    for (const detail::Extent length : lengths.list) {
      parts.push_back(narrow(d, start, length));
      start += length.value;
    }
    return parts;
  }

  /// Of one length, but for the last.
  auto split(std::integral auto length, detail::Extent d = 0) const {
    const std::int64_t extent = extents()[detail::existing_dim("split", d, dim())];
    const std::int64_t step = detail::Extent(length).value;
    if (step < detail::min(extent, 1)) detail::fail<ValueError>("split", "the length must be positive, not ", step);
    std::vector<Self> parts{slice(d, 0, step)};
    for (std::int64_t start = step; start < extent; start += step) parts.push_back(slice(d, start, start + step));
    return parts;
  }

  /// At most `count` parts, as `split` gives them.
  auto chunk(detail::Extent count, detail::Extent d = 0) const {
    const std::int64_t extent = extents()[detail::existing_dim("chunk", d, dim())];
    if (count.value < 1) detail::fail<ValueError>("chunk", "the count must be positive, not ", count.value);
    if (extent == 0) return std::vector<Self>(static_cast<std::size_t>(count.value), self());
    return split((extent - 1) / count.value + 1, d);
  }

  /// A std::vector of each `select(d, i)`.
  auto unbind(detail::Extent d = 0) const {
    const std::int64_t extent = extents()[detail::existing_dim("unbind", d, dim())];
    std::vector<Self> parts;
    parts.reserve(static_cast<std::size_t>(extent));
    for (std::int64_t i = 0; i < extent; ++i) parts.push_back(select(d, i));
    return parts;
  }

 private:
  friend Self;
  ExpressionMembers() = default;

  const Self& self() const { return static_cast<const Self&>(*this); }
  const Shape& extents() const { return self().shape(); }
};

}  // namespace tensorkit
