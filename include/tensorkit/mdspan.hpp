#pragma once

// Views between tensors and mdspan, without copies. This goes by the standard's interface and includes no
// implementation, so it serves std::mdspan, cuda::std::mdspan and the reference implementation alike.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <tensorkit/tensorkit.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {

/// An mdspan of plain elements behind a pointer, in a layout that has strides.
template <class M>
concept StridedMdspan =
    Element<typename M::value_type> && std::same_as<typename M::data_handle_type, typename M::element_type*> &&
    std::same_as<typename M::reference, typename M::element_type&> && M::is_always_strided() &&
    M::rank() <= std::size_t{max_rank};

namespace detail {

/// What a layout_stride is converted from. Its constructor from plain strides is stricter: each must step over the
/// whole of the next smaller dimension, which those of every other column of a matrix of odd width do not.
struct UniqueStrides {
  template <class Extents>
  struct mapping {  // NOLINT(readability-identifier-naming): the standard's name
    using extents_type = Extents;
    using index_type = typename Extents::index_type;
    using layout_type = UniqueStrides;

    Extents sizes;
    index_type steps[max_rank];

    static constexpr bool is_always_unique() { return true; }
    static constexpr bool is_always_strided() { return true; }
    static constexpr bool is_always_exhaustive() { return false; }

    __attribute__((host, device)) constexpr const Extents& extents() const { return sizes; }
    __attribute__((host, device)) constexpr index_type stride(std::size_t d) const { return steps[d]; }

    template <class... Indices>
    __attribute__((host, device)) constexpr index_type operator()(Indices... indices) const {
      [[maybe_unused]] std::size_t d = 0;
      index_type offset = 0;
      ((offset += static_cast<index_type>(static_cast<index_type>(indices) * steps[d++])), ...);
      return offset;
    }

    __attribute__((host, device)) constexpr index_type required_span_size() const {
      index_type size = 1;
      for (std::size_t d = 0; d != Extents::rank(); ++d) {
        if (sizes.extent(d) == 0) return 0;
        size += static_cast<index_type>((sizes.extent(d) - 1) * steps[d]);
      }
      return size;
    }
  };
};

/// Strides that are never used are replaced, since a layout_stride wants all to be positive and none to fall within the
/// steps of another dimension.
template <class Index>
Shape mdspan_strides(const Shape& shape, const Shape& given) {
  Shape strides = row_major_strides(shape);
  const bool is_plain = shape.numel() == 0 || is_row_major(shape, given);
  std::int64_t last = 0;
  for (int d = 0; d < shape.size(); ++d) {
    if (!is_plain) strides[d] = shape[d] > 1 ? given[d] : 1;
    last += max(shape[d] - 1, 0) * strides[d];
    if (!std::in_range<Index>(shape[d]) || (strides[d] > 0 && !std::in_range<Index>(max(strides[d], last + 1)))) {
      fail<ShapeError>("to_mdspan", "shape ", shape, " with strides ", given, " is too large for the index type");
    }
  }
  for (const std::int64_t stride : strides) {
    if (stride <= 0 || (shape.numel() > 0 && may_overlap_itself(shape, strides))) {
      fail<ValueError>("to_mdspan", "shape ", shape, " with strides ", given,
                       " runs backwards or repeats elements, which an mdspan cannot");
    }
  }
  return strides;
}

}  // namespace detail

/// A tensor over the elements of `view`, which `backend` must be able to address. The memory stays the caller's to keep
/// alive.
template <StridedMdspan M, Backend B = Cpu>
Tensor<typename M::element_type, B> from_mdspan(const M& view, const B& backend = {}) {
  Shape shape;
  Shape strides;
  if constexpr (M::rank() > 0) {
    for (std::size_t d = 0; d < M::rank(); ++d) {
      shape.push_back(detail::Extent(view.extent(d)).value);
      strides.push_back(detail::Extent(view.stride(d)).value);
    }
  }
  // A strided layout need not start at its handle.
  const auto origin = [&]<std::size_t... D>(std::index_sequence<D...>) {
    return view.empty() ? 0 : view.mapping()(static_cast<typename M::index_type>(0 * D)...);
  }(std::make_index_sequence<M::rank()>{});
  return from_blob(view.data_handle() + origin, shape, strides, backend);
}

/// The tensor as an mdspan of type M, which does not keep the memory alive. The rank, any static extents and the layout
/// must fit; layout_stride takes all but flipped, expanded and overlapping views.
template <StridedMdspan M, class T, class B>
  requires detail::OneOf<typename M::element_type, T, const T>
M to_mdspan(const Tensor<T, B>& tensor) {
  constexpr const char* op = "to_mdspan";
  using Index = typename M::index_type;
  using Extents = typename M::extents_type;
  using Mapping = typename M::mapping_type;
  constexpr std::size_t rank = M::rank();

  if (!tensor.defined()) detail::fail<ValueError>(op, "the tensor is not defined");
  const Shape& shape = tensor.shape();
  if (std::cmp_not_equal(shape.size(), rank)) detail::fail<ShapeError>(op, "shape ", shape, " is not of rank ", rank);
  for (std::size_t d = 0; d != rank; ++d) {
    // Not a comparison with dynamic_extent, which the libcu++ of CUDA 12.4 cuts to the index type.
    const bool is_dynamic = Extents().extent(d) == 0 && M::static_extent(d) != 0;
    if (!is_dynamic && std::cmp_not_equal(M::static_extent(d), shape[d])) {
      detail::fail<ShapeError>(op, "dimension ", d, " of shape ", shape, " is not ", M::static_extent(d));
    }
  }
  const Shape strides = detail::mdspan_strides<Index>(shape, tensor.strides());

  const Mapping mapping = [&]<std::size_t... D>(std::index_sequence<D...>) {
    const Extents extents = Extents(static_cast<Index>(shape[D])...);
    if constexpr (std::constructible_from<Mapping, Extents>) {
      return Mapping(extents);
    } else {
      return Mapping(detail::UniqueStrides::mapping<Extents>{extents, {static_cast<Index>(strides[D])...}});
    }
  }(std::make_index_sequence<rank>{});
  if constexpr (rank > 0) {
    for (std::size_t d = 0; d < rank; ++d) {
      if (shape[d] > 1 && shape.numel() > 0 && std::cmp_not_equal(mapping.stride(d), strides[d])) {
        detail::fail<ValueError>(op, "shape ", shape, " with strides ", tensor.strides(),
                                 " does not have that layout: use layout_stride");
      }
    }
  }
  return M(tensor.data(), mapping);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
