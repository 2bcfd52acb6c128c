#pragma once

// Indexing the leading dimensions by tensors, which NumPy calls advanced indexing. Each tensor becomes a vector of
// keys, over the shape that they all broadcast to. A mask stands for the positions of its true elements, in the
// dimensions that it covers taken as one.

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include <tensorkit/ir/op.hpp>
#include <tensorkit/ops/concatenation.hpp>
#include <tensorkit/ops/indexing.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/build_index.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

template <class I>
concept Mask = Expression<I> && std::is_same_v<typename I::value_type, bool>;

/// ops/masking.hpp specialises this.
template <class M>
struct PositionsOfMask {
  static_assert(never<M>, "indexing by a mask needs #include <tensorkit/sort.hpp>");
};

/// An index that is too far below 0 stays as it is, so that the error shows it.
struct FromTheEnd : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V index, V extent) const {
    return math::select(index < V(0) && index >= -extent, math::add(index, extent), index);
  }
};

template <Expression I>
std::tuple<I> index_tuple(const I& index) {
  return {index};
}

template <Expression... Is>
std::tuple<Is...> index_tuple(const std::tuple<Is...>& indices) {
  return indices;
}

template <Expression I, std::size_t N>
auto index_tuple(const I (&indices)[N]) {
  return as_tuple(indices, std::make_index_sequence<N>{});
}

/// How some index tensors divide a shape.
class IndexedShape {
 public:
  IndexedShape(const char* op, const Shape& shape) : op_(op), shape_(shape) {}

  /// Takes the next index, and returns it as integers that count from the start.
  template <class I>
  auto take(const I& index) {
    const int first = covered_;
    covered_ += Mask<I> ? index.dim() : 1;
    if (covered_ > shape_.size()) fail<IndexError>(op_, "there are too many indices for shape ", shape_);
    const Shape part = reduced_shape(shape_, ~(first_members(covered_) - first_members(first)), false);
    extents_.push_back(part.numel());
    if constexpr (Mask<I>) {
      if (index.shape() != part)
        fail<ShapeError>(op_, "a mask of shape ", index.shape(), " does not fit shape ", shape_, " from dimension ",
                         first);
      return noted(PositionsOfMask<I>::of(op_, index));
    } else if constexpr (std::is_signed_v<typename I::value_type>) {
      static_assert(Integer<typename I::value_type>, "indices must be integers or bools");
      return noted(pointwise_in<std::int64_t>(op_, FromTheEnd{}, index, part.numel()));
    } else {
      return noted(index);
    }
  }

  /// For each index, the number of places that it chooses among.
  const Shape& extents() const { return extents_; }
  /// The shape that the indices broadcast to.
  const Shape& chosen() const { return chosen_; }

  /// `front`, followed by the dimensions that no index covers.
  Shape with_rest(Shape front) const {
    for (int d = covered_; d < shape_.size(); ++d) front.push_back(shape_[d]);
    return front;
  }

  /// One of the results of `take`, once all have been taken. Evaluating it reports any that is out of range.
  template <class K>
  auto keys(const K& taken, std::size_t number) const {
    return checked(op_, taken.expand(chosen_), extents_[number], IndexUse::index);
  }

 private:
  template <class K>
  K noted(const K& keys) {
    chosen_ = broadcast_shapes(op_, chosen_, keys.shape());
    return keys;
  }

  const char* op_;
  Shape shape_;
  int covered_ = 0;
  Shape extents_;
  Shape chosen_;
};

/// With `Stages`, each key is computed once for all the elements that it chooses. Otherwise the keys must be vectors.
template <bool Stages, std::size_t D = 0, class E, class... Ks>
auto looked_up_from(const E& e, const IndexedShape& shape, const std::tuple<Ks...>& taken) {
  if constexpr (D == sizeof...(Ks)) {
    return e;
  } else {
    const auto keys = shape.keys(std::get<D>(taken), D);
    const Shape column = counting(e.dim(), 0, keys.numel(), 0, e.backend()).shape();
    if constexpr (Stages) {
      return looked_up_from<true, D + 1>(reindexed("index", e, D, map_stage<true>("index", keys, column)), shape,
                                         taken);
    } else {
      return looked_up_from<false, D + 1>(reindexed("index", e, D, keys.view(column)), shape, taken);
    }
  }
}

template <class E, class... Is>
auto indexed(const E& e, const Is&... indices) {
  constexpr const char* op = "index";
  backend_of(e, indices...);
  IndexedShape shape(op, e.shape());
  const std::tuple<decltype(shape.take(indices))...> taken{shape.take(indices)...};  // Braces keep the order.
  const auto source = [&] {
    if constexpr ((Mask<Is> || ...)) {
      return lazy(op, e).reshape(shape.with_rest(shape.extents()));
    } else {
      return lazy(op, e);
    }
  }();
  const Shape result = shape.with_rest(shape.chosen());
  if constexpr (sizeof...(Is) == 1) {
    return shared_if_tracked(op, looked_up_from<true>(source, shape, taken)).view(result);
  } else {
    // The stages of all keys but the last would have to be stored.
    return either(
               result.size() == 1, [&] { return staged(op, looked_up_from<false>(source, shape, taken)); },
               [&] { return staged(op, looked_up_from<true>(source, shape, taken)); })
        .view(result);
  }
}

}  // namespace detail

/// One tensor of integers or bools, or a tuple or a braced list of those.
template <class I>
concept Indices = requires(const I& indices) { detail::index_tuple(indices); };

/// `e[indices]`. The tensors index the leading dimensions, and broadcast together. Negative indices count from the end.
/// A mask needs sort.hpp, and is read at once, since the result's shape depends on it.
template <Expression E, Indices I>
auto index(const E& e, const I& indices) {
  return std::apply([&](const auto&... each) { return detail::indexed(e, each...); }, detail::index_tuple(indices));
}

template <Expression E, Expression I, std::size_t N>
auto index(const E& e, const I (&indices)[N]) {
  return index(e, detail::index_tuple(indices));
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
