#pragma once

// Lazy indexing. An index out of range touches no memory, and is an IndexError: at once on the CPU, and at the
// stream's next wait on CUDA.

#include <cstddef>
#include <cstdint>
#include <utility>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/reindex.hpp>
#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/build_index.hpp>
#include <tensorkit/tensor/evaluate.hpp>

namespace tensorkit {
namespace detail {

/// `first`, `first + 1`, ... along `dim` of a shape of the given rank.
template <class B>
auto counting(int rank, int dim, std::int64_t count, std::int64_t first, const B& backend) {
  Shape line;
  for (int d = 0; d < rank; ++d) line.push_back(d == dim ? count : 1);
  return positions(line, row_major_strides(line), first, backend);
}

/// As in PyTorch, indexing takes a 0-d tensor for a vector of one element.
template <class E>
auto at_least_1d(const char* op, const E& e) {
  return e.dim() == 0 ? lazy(op, e).unsqueeze(0) : lazy(op, e);
}

template <class E>
auto rolled(const char* op, const E& e, std::int64_t shift, Extent dim) {
  const int d = existing_dim(op, dim, e.dim());
  const std::int64_t extent = e.shape()[d];
  const auto unshifted = counting(e.dim(), d, extent, extent == 0 ? 0 : -(shift % extent), e.backend());
  return reindexed(op, e, d,
                   pointwise(op, PadIndex{{}, extent, static_cast<std::int64_t>(PadMode::circular)}, unshifted));
}

template <std::size_t I, std::size_t N, class E>
auto rolled_from(const E& e, const Extent (&shifts)[N], const Extent (&dims)[N]) {
  if constexpr (I == N) {
    return e;
  } else {
    return rolled_from<I + 1>(rolled("roll", e, shifts[I].value, dims[I]), shifts, dims);
  }
}

/// Pads dimension `I / 2` from the end and those before it. `inside` is the mask of the dimensions done so far.
template <std::size_t I, std::size_t N, class E, class Inside, class S>
auto padded_from(const E& e, const Inside& inside, const Extent (&pads)[N], PadMode mode, S value) {
  if constexpr (I == N) {
    return where(inside, e, value);
  } else {
    const int d = e.dim() - 1 - static_cast<int>(I / 2);
    const std::int64_t extent = e.shape()[d];
    const std::int64_t before = pads[I].value;
    const std::int64_t after = pads[I + 1].value;
    // Only the circular mode cuts before it pads, as in PyTorch.
    const auto cut = [&](std::int64_t amount) { return mode == PadMode::circular ? -min(max(amount, -extent), 0) : 0; };
    const std::int64_t kept = extent - cut(before) - cut(after);
    const std::int64_t most = mode == PadMode::reflect ? kept - 1 : mode == PadMode::circular || kept == 0 ? kept : end;
    const std::int64_t huge = std::int64_t{1} << 60;
    if (max(before, after) > (mode == PadMode::constant ? huge : min(most, huge)) || min(before, after) < -extent ||
        extent + before + after < 0) {
      fail<ShapeError>("pad", "dimension ", d, " of extent ", extent, " cannot be padded by ", before, " and ", after,
                       " in this mode");
    }
    const std::int64_t total = extent + before + after;
    const auto index = pointwise("pad", PadIndex{{}, kept, static_cast<std::int64_t>(mode)},
                                 counting(e.dim(), d, total, -before - cut(before), e.backend()));
    // Only the constant mode has an outside. The test does not use the index, so that kernels can drop its branches.
    const bool has_outside = mode == PadMode::constant;
    const auto still_inside =
        apply<bool>("pad", Within{}, counting(e.dim(), d, total, has_outside ? -before : 0, e.backend()),
                    constant<std::int64_t>(has_outside ? kept : total, e.backend()), inside);
    return padded_from<I + 2>(reindexed("pad", e.narrow(d, cut(before), kept), d, index), still_inside, pads, mode,
                              value);
  }
}

/// The elements of `e` at `indices` along `dim`, which are known to be in range, and those indices.
template <class E, class I>
auto with_values(const char* op, const E& e, int dim, const I& indices) {
  auto values = reindexed(op, at_least_1d(op, e), dim, at_least_1d(op, indices)).view(indices.shape());
  return ValuesAndIndices<decltype(values), I>{values, indices};
}

}  // namespace detail

/// 0, 1, ..., n - 1, without memory.
template <Element T = std::int64_t, Backend B = Cpu>
auto iota(detail::Extent n, const B& backend = {}) {
  detail::check_shape("iota", {n.value});
  return cast<T>(detail::counting(1, 0, n.value, 0, backend));
}

/// `e` with the index along `dim` taken from `index`, whose shape the result has.
template <Expression E, Expression I>
auto gather(const E& e, detail::Extent dim, const I& index) {
  using namespace detail;
  constexpr const char* op = "gather";
  backend_of(e, index);
  const int d = wrap_dim(op, dim, e.dim());
  auto source = at_least_1d(op, e);
  const auto at = at_least_1d(op, index);
  for (int other = 0; other < source.dim(); ++other) {
    if (at.dim() != source.dim() || (other != d && at.size(other) > source.size(other))) {
      fail<ShapeError>(op, "an index of shape ", index.shape(), " does not fit shape ", e.shape(), " along dimension ",
                       d);
    }
    if (other != d) source = source.narrow(other, 0, at.size(other));
  }
  return shared_if_tracked(
      op, reindexed(op, source, d, checked(op, at, source.size(d), IndexUse::gather)).view(index.shape()));
}

/// The slices of `e` along `dim` that a 1-d `index` lists.
template <Expression E, Expression I>
auto index_select(const E& e, detail::Extent dim, const I& index) {
  using namespace detail;
  constexpr const char* op = "index_select";
  backend_of(e, index);
  const int d = wrap_dim(op, dim, e.dim());
  if (index.dim() > 1) fail<ShapeError>(op, "the index must be 1-d, not of shape ", index.shape());
  if (e.dim() == 0 && index.numel() != 1) fail<ShapeError>(op, "a 0-d tensor takes one index, not ", index.numel());
  const auto source = at_least_1d(op, e);
  const auto at = checked_once(op, index, source.size(d), IndexUse::index_select);
  const auto result =
      reindexed(op, source, d, at.view(counting(source.dim(), d, index.numel(), 0, e.backend()).shape()));
  return shared_if_tracked(op, e.dim() == 0 ? result[0] : result);
}

/// The row of a 2-d `weight` for each element of `indices`, along a new last dimension.
template <Expression I, Expression W>
auto embedding(const I& indices, const W& weight) {
  using namespace detail;
  constexpr const char* op = "embedding";
  backend_of(indices, weight);
  if (weight.dim() != 2) fail<ShapeError>(op, "the weight must be 2-d, not of shape ", weight.shape());
  const auto rows = checked_once(op, indices, weight.size(0), IndexUse::embedding).unsqueeze(-1);
  Shape table = weight.shape();
  for (; table.size() < rows.dim(); table.push_back(weight.size(1))) table[table.size() - 1] = 1;
  const auto found = reindexed(op, lazy(op, weight).view(table), 0, rows);
  return shared_if_tracked(op, indices.dim() == 0 ? found[0] : found);
}

/// int64 zeros and ones, along a new last dimension.
template <Expression E>
auto one_hot(const E& classes, detail::Extent num_classes) {
  if (num_classes.value <= 0)
    detail::fail<ValueError>("one_hot", "num_classes must be positive, not ", num_classes.value);
  const auto checked = detail::checked_once("one_hot", classes, num_classes.value, detail::IndexUse::one_hot);
  return cast<std::int64_t>(checked.unsqueeze(-1) == iota(num_classes, classes.backend()));
}

/// Moves elements `shift` places on along `dim`; those that leave come back at the start.
template <Expression E, Integer Shift, Integer Dim>
auto roll(const E& e, Shift shift, Dim dim) {
  return detail::moved(
      "roll", [&](const auto& source) { return detail::rolled("roll", source, detail::Extent(shift).value, dim); }, e);
}

/// Along each of several dimensions.
template <Expression E, std::size_t N>
auto roll(const E& e, const detail::Extent (&shifts)[N], const detail::Extent (&dims)[N]) {
  return detail::moved("roll", [&](const auto& source) { return detail::rolled_from<0>(source, shifts, dims); }, e);
}

/// Rolls the elements in row-major order.
template <Expression E>
auto roll(const E& e, detail::Extent shift) {
  return roll(detail::lazy("roll", e).flatten(), shift.value, 0).reshape(e.shape());
}

/// `pads` gives the amounts before and after the last dimension, then the one before it, and so on. A negative amount
/// cuts.
template <Expression E, std::size_t N, Scalar S = int>
auto pad(const E& e, const detail::Extent (&pads)[N], PadMode mode = PadMode::constant, S value = 0) {
  static_assert(N % 2 == 0, "pad takes two amounts for each dimension");
  if (N / 2 > static_cast<std::size_t>(e.dim()))
    detail::fail<ShapeError>("pad", N, " amounts are too many for shape ", e.shape());
  const auto everywhere = detail::constant<bool>(true, detail::place_of_results(e.backend()));
  const auto filling = detail::stored_scalar<typename E::value_type>("pad", value);
  return detail::moved(
      "pad", [&](const auto& source) { return detail::padded_from<0>(source, everywhere, pads, mode, filling); }, e);
}

}  // namespace tensorkit
