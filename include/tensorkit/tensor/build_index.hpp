#pragma once

// Building the nodes that index and check.

#include <cstdint>
#include <type_traits>
#include <utility>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/ir/reindex.hpp>
#include <tensorkit/plan/prices.hpp>
#include <tensorkit/tensor/build.hpp>

namespace tensorkit::detail {

template <class E>
concept IsLarge = FormulaOf<E>::outline.slots > max_formula_slots / 2 ||
                  FormulaOf<E>::outline.params > (max_formula_params - max_formula_slots) / 2;

/// `index` as int64. Evaluating it reports any that is not below `extent`.
template <class I>
auto checked(const char* op, const I& index, std::int64_t extent, IndexUse use) {
  static_assert(Integer<typename I::value_type>, "indices and classes must be integers");
  const auto wide = cut_if<IsLarge<I>>(op, typed_as<std::int64_t>(op, index));
  auto result = compose<Checked<typename FormulaOf<decltype(wide)>::Self>>(op, wide);
  write_params(Internals::bound(result).params, IndexBound{extent, static_cast<std::int64_t>(use)});
  return result;
}

/// The same for an index that is about to be broadcast: it is checked once, not once for each element.
template <class I>
auto checked_once(const char* op, const I& index, std::int64_t extent, IndexUse use) {
  return map_stage<true>(op, checked(op, index, extent, use), index.shape());
}

/// `x` with values of T. Evaluating it, or its gradient, reports any value that fails the requirement.
template <class T, Requirement R, class E>
auto checked_values(const char* op, const E& x) {
  return apply<T>(op, CheckValue<R>{}, computed_as<T>(op, x, x.backend()));
}

/// `e` with dimension `dim` read at `index`, an int64 expression that broadcasts against the other dimensions.
template <class E, class I>
auto reindexed(const char* op, const E& e, int dim, const I& index) {
  constexpr Outline both = FormulaOf<E>::outline + FormulaOf<I>::outline;
  constexpr bool too_large = both.slots > max_formula_slots || both.params + both.slots >= max_formula_params;
  auto source = cut_if < too_large && IsLarge < E >> (op, e);
  const auto& at = cut_if < too_large && IsLarge < I >> (op, index);
  using F =
      Reindex<typename FormulaOf<decltype(source)>::Self, typename FormulaOf<std::remove_cvref_t<decltype(at)>>::Self>;

  auto& bound = Internals::bound(source);
  std::int64_t params[F::source_param] = {bound.shape[dim]};
  for (int s = 0; s < F::source_slots; ++s) {
    Binding& slot = bound.slots[s];
    params[1 + s] = std::exchange(slot.strides[dim], 0);
    slot.reach.add(params[1 + s], bound.shape[dim]);
    if (bound.shape[dim] == 0) slot.version = any_version;  // it reads nothing
    slot.addressed = slot.source != Access::Source::position;
  }
  bound.shape[dim] = 1;
  auto result = compose<F>(op, source, at);
  write_params(Internals::bound(result).params, params);
  return result;
}

/// The result of a lookup. If it is differentiated it becomes a stage, which its mentions share. Their cotangents are
/// then added up first, and the table's gradient takes one sum by key and not one for each mention.
template <class E>
auto shared_if_tracked(const char* op, const E& e) {
  return cut_if<Tracked<E>>(op, e);
}

template <class E>
concept IsWorthStoring =
    is_costly_to_move(FormulaOf<E>::outline, PartsOf<E>::tracked) && Floating<typename E::value_type> &&
    FormulaOf<E>::outline.slots > 0 && !FormulaOf<E>::outline.has_effects && !PartsOf<E>::from_reductions;

/// `move(parts...)`, which shows the elements of the parts at other places, as `cat`, `pad` and `roll` do.
///
/// A formula under a Reindex node shares nothing with its other mentions, nor with its gradient, and `cat` computes all
/// its parts for each element. So a costly part becomes a stage, which is stored. Only where that might not fit in
/// memory does it stay a formula. With a gradient it never does, since its cotangent may be stored in any case.
template <class Move, class... Es>
auto moved(const char* op, const Move& move, const Es&... parts) {
  if constexpr (!(IsWorthStoring<Es> || ...)) {
    return move(parts...);
  } else if constexpr (((IsWorthStoring<Es> && Tracked<Es>) || ...)) {
    return move(cut_if<IsWorthStoring<Es>>(op, parts)...);
  } else {
    const bool is_too_large =
        ((IsWorthStoring<Es> && outgrows_its_slots(data_of(lazy(op, parts)), FormulaOf<Es>::outline.slots)) || ...);
    return either(
        is_too_large, [&] { return shared(op, move(parts...)); },
        [&] { return shared(op, move(cut_if<IsWorthStoring<Es>>(op, parts)...)); });
  }
}

}  // namespace tensorkit::detail
