#pragma once

// What a slot remembers of the slices that were taken of its formula. tensor/sliced_values.hpp says why.

#include <cstdint>

#include <tensorkit/core/access.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

/// One slice along one dimension. A step of 0 stands for none.
struct Slicing {
  std::int32_t start = 0;
  /// The dimension's extent before it was sliced.
  std::int32_t extent = 0;
  /// The cost of the formula that was sliced. One that costs more was built on the slice afterwards.
  std::int16_t cost = 0;
  std::int8_t dim = 0;
  std::int8_t step = 0;

  bool operator==(const Slicing&) const = default;
};

[[gnu::noinline]] inline Hash hash_of_view(const Access& view, const Shape& shape) {
  Hash hash = mixed(0, static_cast<Hash>(view.origin));
  for (int d = 0; d < shape.size(); ++d)
    hash = mixed(mixed(hash, static_cast<Hash>(view.strides[d])), static_cast<Hash>(shape[d]));
  return hash;
}

/// A stack of the latest three slices that led to a view, as a stencil of three dimensions takes. It counts as empty
/// once the view has changed in any other way, so the code that changes views need not know of it.
class Slicings {
 public:
  Slicings() = default;

  Slicing latest(const Access& view, const Shape& shape) const {
    return stack_[0].step != 0 && view_ == hash_of_view(view, shape) ? stack_[0] : Slicing{};
  }

  /// Notes that `slicing` has turned one view into another. Both are given by their hashes.
  void push(const Slicing& slicing, Hash whole, Hash part) {
    *this = view_ == whole ? Slicings(slicing, stack_[0], stack_[1], part) : Slicings(slicing, {}, {}, part);
  }

  /// Notes that undoing the latest slice has given the view `whole`.
  void pop(Hash whole) { *this = Slicings(stack_[1], stack_[2], {}, whole); }

 private:
  Slicings(Slicing first, Slicing second, Slicing third, Hash view) : stack_{first, second, third}, view_(view) {}

  Slicing stack_[3];
  Hash view_ = 0;
};

}  // namespace tensorkit::detail
