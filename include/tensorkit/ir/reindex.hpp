#pragma once

// The formula nodes behind lazy indexing: a formula evaluated at an index that another formula computes.

#include <cstdint>
#include <type_traits>

#include <tensorkit/core/element.hpp>
#include <tensorkit/ir/fault.hpp>
#include <tensorkit/ir/formula.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit {

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

}  // namespace tensorkit

namespace tensorkit::detail {

/// Brings an index that has left its dimension back into it, as a PadMode says.
struct PadIndex : PointwiseOp {
  std::int64_t extent;
  std::int64_t mode;

  __attribute__((host, device)) bool variant() const { return static_cast<PadMode>(mode) == PadMode::constant; }

  template <class V>
  __attribute__((host, device)) V operator()(V i) const {
    const V last(extent - 1);
    switch (static_cast<PadMode>(mode)) {
      case PadMode::reflect: return last - math::abs(last - math::abs(i));
      case PadMode::replicate: return math::minimum(math::maximum(i, V(0)), last);
      case PadMode::circular: return math::select(i < V(0), i + V(extent), math::select(i > last, i - V(extent), i));
      default: return i;
    }
  }
};

struct ReportOutside {
  IndexBound bound;
  Fault* fault;

  __attribute__((host, device)) std::int64_t operator()(std::int64_t index, bool active) const {
    if (active && (index < 0 || index >= bound.extent)) *fault = Fault::of(index, bound);
    return index;
  }
};

/// An index, which is reported if it is out of range. Its IndexBound comes before its parameters.
template <class Index, class T = std::int64_t>
struct Checked {
  using Self = Checked;
  using value_type = T;
  template <class U>
  using As = Checked<Index, U>;
  static constexpr Outline outline = Outline{.params = 2, .can_fault = true} + Index::outline;

  template <int S, int W, class Context>
  __attribute__((host, device)) static auto evaluate(const Context& context) {
    return Context::apply(ReportOutside{object_at<IndexBound>(context.params + W), context.fault},
                          Index::template evaluate<S, W + 2>(context), context.active());
  }
};

/// Reads the element at an address that is given in elements.
template <class Stored>
struct Fetch {
  __attribute__((host, device)) Compute<Stored> operator()(std::int64_t address, bool active) const {
    if (!active) return {};
    return static_cast<Compute<Stored>>(*reinterpret_cast<const Stored*>(address * std::int64_t{sizeof(Stored)}));
  }
};

struct Advance : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V position, V index, V stride) const {
    return math::fma(index, stride, position);
  }
};

struct Within : PointwiseOp {
  template <class V, class M>
  __attribute__((host, device)) M operator()(V index, V extent, M active) const {
    return active && math::convert<std::uint64_t>(index) < math::convert<std::uint64_t>(extent);
  }
};

/// The slots that a back end has already fetched at their indices, and that its context reads like any other.
template <class Context>
inline constexpr std::uint32_t preloaded_by = 0;

template <class Context>
  requires requires { Context::preloaded; }
inline constexpr std::uint32_t preloaded_by<Context> = Context::preloaded;

/// The context of a reindexed formula, whose slots begin at `First` and hold addresses rather than elements.
template <class Outer, int First>
struct Shifted : Outer::Lanes {
  using Lanes = typename Outer::Lanes;
  static constexpr std::uint32_t preloaded = preloaded_by<Outer>;
  static constexpr bool is_shifted = true;
  static constexpr bool can_fetch = true;

  /// A gradient keeps nested contexts in one object. If that pointed into itself, it could not be held in registers.
  std::conditional_t<requires { Outer::is_shifted; }, const Outer, const Outer&> outer;
  const Param* params;
  Fault* fault;
  const Param* strides;
  typename Lanes::template Value<std::int64_t> index;
  typename Lanes::template Value<bool> inside;

  __attribute__((host, device)) auto active() const { return inside; }

  template <int S>
  __attribute__((host, device)) auto position() const {
    return Lanes::apply(Advance{}, outer.template position<S>(), index,
                        Lanes::splat(object_at<std::int64_t>(strides + (S - First))));
  }

  template <class Stored, int S>
  __attribute__((host, device)) auto read() const {
    if constexpr ((preloaded >> S & 1) != 0) {
      return outer.template read<Stored, S>();
    } else {
      return fetch<Stored, S>(position<S>(), inside);
    }
  }

  /// A back end's context that has this member too, to read the elements in its own way, sets `can_fetch`.
  template <class Stored, int S, class Addresses, class Active>
  __attribute__((host, device)) auto fetch(const Addresses& addresses, const Active& are_active) const {
    if constexpr (requires { Outer::can_fetch; }) {
      return outer.template fetch<Stored, S>(addresses, are_active);
    } else {
      return Lanes::apply(Fetch<Stored>{}, addresses, are_active);
    }
  }
};

/// `Source` moved by `Index` along one of its dimensions. Where that leaves the dimension no memory is touched, and
/// the value means nothing. The parameters are: the extent, a stride for each of the source's slots, the source's, the
/// index's.
template <class Source, class Index>
struct Reindex {
  using Self = Reindex;
  using value_type = typename Source::value_type;
  template <class U>
  using As = Reindex<typename Source::template As<U>, Index>;
  using SourceNode = Source;
  static constexpr int source_slots = Source::outline.slots;
  static constexpr int source_param = 1 + source_slots;
  static constexpr int index_param = source_param + Source::outline.params;
  static constexpr Outline outline = Outline{.slots = source_slots,
                                             .params = index_param,
                                             .positions = (1U << source_slots) - 1,
                                             .log_sizes = (1ULL << (2 * source_slots)) - 1,
                                             .widest = 8,
                                             .cost = Source::outline.cost,
                                             .can_fault = Source::outline.can_fault,
                                             .fetches = true} +
                                     Index::outline;

  template <int S, int W, class Context>
  __attribute__((host, device)) static Shifted<Context, S> shift(const Context& context) {
    const auto index = Index::template evaluate<S + source_slots, W + index_param>(context);
    const auto extent = Context::splat(object_at<std::int64_t>(context.params + W));
    const auto inside = Context::apply(Within{}, index, extent, context.active());
    return {{}, context, context.params, context.fault, context.params + W + 1, index, inside};
  }

  template <int S, int W, class Context>
  __attribute__((host, device)) static auto evaluate(const Context& context) {
    return Source::template evaluate<S, W + source_param>(shift<S, W>(context));
  }
};

}  // namespace tensorkit::detail

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
