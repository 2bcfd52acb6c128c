#pragma once

// Connects one stage to the reverse sweep: the part of differentiation that depends on a formula's type.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/autodiff/backward.hpp>
#include <tensorkit/autodiff/lookup.hpp>
#include <tensorkit/autodiff/plain_backward.hpp>
#include <tensorkit/autodiff/plain_reads.hpp>
#include <tensorkit/autodiff/sweep.hpp>
#include <tensorkit/autodiff/windows.hpp>
#include <tensorkit/core/type_list.hpp>
#include <tensorkit/ir/restriction.hpp>
#include <tensorkit/ir/stage.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/lazy.hpp>

namespace tensorkit::detail {

/// The slots of a formula that hold values of type T.
template <class T, class Node>
inline constexpr std::uint32_t slots_of_type = 0;

template <class T, class Stored, class Declared, bool Uniform>
inline constexpr std::uint32_t slots_of_type<T, Slot<Stored, Declared, Uniform>> = std::is_same_v<T, Declared> ? 1 : 0;

template <class T, class Source, class Index>
inline constexpr std::uint32_t slots_of_type<T, Reindex<Source, Index>> = slots_of_type<T, Source>;

template <class T, class... Child>
inline constexpr std::uint32_t slots_of_type<T, Placement<Child...>> =
    (0U | ... | (slots_of_type<T, typename Child::type> << Child::slot));

template <class T, class U, class Op, class... Nodes>
inline constexpr std::uint32_t slots_of_type<T, Apply<U, Op, Nodes...>> =
    slots_of_type<T, typename Apply<U, Op, Nodes...>::Children>;

/// The distinct floating types among a formula's slots. Each gets its gradients from a stage of its own.
template <class Node>
struct FloatingSlotTypes : std::type_identity<TypeSet<>> {};

template <class Stored, Floating Declared, bool Uniform>
struct FloatingSlotTypes<Slot<Stored, Declared, Uniform>> : std::type_identity<TypeSet<Declared>> {};

template <class Source, class Index>
struct FloatingSlotTypes<Reindex<Source, Index>> : FloatingSlotTypes<Source> {};

template <class U, class Op, class... Nodes>
struct FloatingSlotTypes<Apply<U, Op, Nodes...>> : UnionOf<typename FloatingSlotTypes<Nodes>::type...> {};

/// Whether a formula only moves the elements of one slot, so that its cotangent is their gradient.
template <class F>
inline constexpr bool only_moves = is_slot<F>;

template <class Source, class Index>
inline constexpr bool only_moves<Reindex<Source, Index>> = only_moves<Source>;

/// Whether a formula is a plain sum of slots, as a residual connection is. Each of them then gets the cotangent itself.
template <class F>
inline constexpr bool only_adds = is_slot<F>;

template <class T, class Op, class... Nodes>
  requires requires { Op::passes_cotangent; }
inline constexpr bool only_adds<Apply<T, Op, Nodes...>> = (only_adds<Nodes> && ...);

/// The stage types that differentiate one formula, and its Reindex nodes.
struct BackwardInfo {
  const StageInfo* backward = nullptr;
  /// Whether `backward` is the formula of the cotangent, and not a Backward.
  bool is_cotangent = false;
  /// The slots of the formula that `backward` does not read.
  std::uint32_t unread = 0;
  const Reindexings* shifts = nullptr;
  /// These are set only for a formula with lookups, so that other programs compile nothing for them.
  LookupStages lookup_stages{};
  decltype(&LookupGradient::push) push_lookup = nullptr;
};

/// Slots that read the same elements of the same stage, and so share one gradient.
struct SlotGroup {
  int first;
  std::uint32_t members;
  /// For slots that are read at computed addresses: where they are read, unless that is in windows.
  std::optional<std::vector<PlainRead>> reads;
};

[[gnu::cold]] inline std::vector<SlotGroup> group_slots(const FormulaData& x, int count, std::uint32_t wanted,
                                                        const Reindexings* shifts) {
  std::vector<SlotGroup> groups;
  for (int s = 0; s < count; ++s) {
    const Binding& slot = x.slots[s];
    if (!contains(wanted, s) || !is_tracked(slot)) continue;
    SlotGroup own{s, 1U << s, std::nullopt};
    if (slot.addressed) own.reads = PlainReads::of(x, count, s, *shifts, PlainReads::OnWindows::give_up);
    for (SlotGroup& group : groups) {
      const Binding& other = x.slots[group.first];
      const bool reads_alike = slot.addressed ? own.reads && own.reads == group.reads : slot.Access::operator==(other);
      if (reads_alike && other.owner == slot.owner) group.members |= std::exchange(own.members, 0);
    }
    if (own.members != 0) groups.push_back(std::move(own));
  }
  return groups;
}

/// Sends on the gradient of each read of one slot. `whole` has the formula's slots, and `params` its parameters.
[[gnu::cold]] inline void push_reads(const Reading& whole, const Param* params, int slot,
                                     const std::vector<PlainRead>& reads, const BackwardInfo& info,
                                     Restriction& restriction, ReverseSweep& sweep) {
  for (const PlainRead& read : reads) {
    const Reading part = whole.part(read.box.within(Box::around(whole.domain)));
    const bool is_whole = part.domain == whole.domain && !read.lookups.empty();
    const Binding gradient = is_whole ? part.gradient : restriction.of(part.gradient, part.domain);
    if (read.lookups.empty()) {
      sweep.add({read.view, part.slots[static_cast<std::size_t>(slot)].owner}, gradient, part.domain);
    } else {
      const FormulaData x{part.domain, part.slots.data(), params};
      info.push_lookup(info.lookup_stages, *info.shifts, x, slot, read, gradient, sweep);
    }
  }
}

/// The same for a slot that is read in windows. Only the slot itself and its indices say which reads coincide.
[[gnu::cold]] inline void push_windows(Reading whole, const Param* params, int slot, const BackwardInfo& info,
                                       Restriction& restriction, ReverseSweep& sweep) {
  const auto count = static_cast<int>(whole.slots.size());
  const std::uint32_t telling = info.shifts->indices_for(1U << slot) | 1U << slot;
  for (int s = 0; s < count; ++s) {
    if (!contains(telling, s)) whole.slots[static_cast<std::size_t>(s)].strides = zero_strides(whole.domain);
  }
  const Plumbing& plumbing = whole.slots[static_cast<std::size_t>(slot)].stage()->pullback->plumbing;
  for (const Reading& part : sweep.fold_windows(plumbing, whole)) {
    const FormulaData x{part.domain, part.slots.data(), params};
    const auto reads = PlainReads::of(x, count, slot, *info.shifts, PlainReads::OnWindows::go_on);
    if (reads) push_reads(part, params, slot, *reads, info, restriction, sweep);
  }
}

/// Makes one Backward stage for each distinct view among the `wanted` slots of `x`, and sends it on.
[[gnu::cold]] inline void push_slots(const FormulaData& x, const Outline& x_outline, const FormulaData& cotangent,
                                     const Outline& cotangent_outline, std::uint32_t wanted, const BackwardInfo& info,
                                     ReverseSweep& sweep) {
  const BindingList x_slots(x.slots, x.slots + x_outline.slots);
  BindingList slots;
  ParamList params;
  if (!info.is_cotangent) {
    slots = x_slots;
    for (int s = 0; s < x_outline.slots; ++s) {
      if (!contains(info.unread, s)) continue;
      Binding& nothing = slots[static_cast<std::size_t>(s)] = {};
      nothing.strides = zero_strides(x.shape);
    }
    params.resize(1);
    params.insert(params.end(), x.params, x.params + x_outline.params);
  }
  slots.insert(slots.end(), cotangent.slots, cotangent.slots + cotangent_outline.slots);
  params.insert(params.end(), cotangent.params, cotangent.params + cotangent_outline.params);
  const std::vector<SlotGroup> groups = group_slots(x, x_outline.slots, wanted, info.shifts);

  // The parts of a `cat` each need their own part of the cotangent, which can then be computed part by part too.
  std::int64_t elements = 0;
  for (const SlotGroup& group : groups) {
    if (group.reads) {
      for (const PlainRead& read : *group.reads) elements += read.box.shape().numel();
    } else {
      elements += x.shape.numel();
    }
  }
  Restriction restriction(elements <= x.shape.numel() ? Restriction::Through::to_pieces : Restriction::Through::copies);

  for (const SlotGroup& group : groups) {
    const Binding& slot = x.slots[group.first];
    if (!info.is_cotangent) write_params(params.data(), group.members);
    const Binding gradient = sweep.stage(info.backward, x.shape, slots, 0, params.data());
    if (!slot.addressed) {
      sweep.add(slot, gradient, x.shape);
    } else if (group.reads) {
      push_reads({x.shape, gradient, x_slots}, x.params, group.first, *group.reads, info, restriction, sweep);
    } else {
      push_windows({x.shape, gradient, x_slots}, x.params, group.first, info, restriction, sweep);
    }
  }
}

/// Carries G, the cotangent of the expression X, to X's tracked slots of type T.
template <class T, class X, class G>
struct SlotGradients {
  using F = typename FormulaOf<X>::Self;
  static constexpr std::uint32_t wanted = Parts<X>::tracked & slots_of_type<T, F>;
  static constexpr std::uint32_t reindexed = wanted & F::outline.positions;
  static constexpr std::uint32_t looked_up = wanted & reindexings_of<F>.looked_up();
  using Gradient =
      MapStage<typename std::conditional_t<only_moves<F> || only_adds<F>,
                                           typename FormulaOf<G>::template As<typename Plain<T>::type>,
                                           Backward<typename Plain<T>::type, typename Pruned<F, wanted>::type::Self,
                                                    wanted, typename FormulaOf<G>::Self>>::Self>;
  using Keys = MapStage<LookupKeys<typename F::Self, looked_up>>;
  using Stages = std::conditional_t<wanted == 0, TypeSet<>,
                                    Union<TypeSet<typename Gradient::Self>, typename PlumbingOf<Compute<T>>::Stages,
                                          std::conditional_t<looked_up == 0, TypeSet<>, TypeSet<typename Keys::Self>>>>;

  static void push([[maybe_unused]] const X& x, [[maybe_unused]] const G& cotangent,
                   [[maybe_unused]] ReverseSweep& sweep) {
    if constexpr (only_adds<F> && wanted != 0) {
      const FormulaData data = data_of(cotangent);
      const BindingList slots(data.slots, data.slots + FormulaOf<G>::outline.slots);
      const Binding gradient = sweep.stage(&stage_info<Gradient>, x.shape(), slots, 0, data.params);
      for (int s = 0; s < F::outline.slots; ++s) {
        if (contains(wanted, s)) sweep.add(data_of(x).slots[s], gradient, x.shape());
      }
    } else if constexpr (wanted != 0) {
      BackwardInfo info{&stage_info<Gradient>, only_moves<F>, Pruned<F, wanted>::unread};
      if constexpr (reindexed != 0) info.shifts = &reindexings_of<F>;
      if constexpr (looked_up != 0) {
        info.lookup_stages = {&stage_info<Keys>, &table_sum_info<T, typename X::backend_type>, &copy_stages<T>,
                              reindexings_of<F>.indices_for(looked_up)};
        info.push_lookup = &LookupGradient::push;
      }
      push_slots(data_of(x), F::outline, data_of(cotangent), FormulaOf<G>::outline, wanted, info, sweep);
    }
  }
};

template <class X, class G, class Types>
struct AllSlotGradientsOf;

template <class X, class G, class... Ts>
struct AllSlotGradientsOf<X, G, TypeSet<Ts...>> {
  using Stages = Union<StagesOf<G>, typename SlotGradients<Ts, X, G>::Stages...>;

  static void push([[maybe_unused]] const X& x, [[maybe_unused]] const G& cotangent,
                   [[maybe_unused]] ReverseSweep& sweep) {
    (SlotGradients<Ts, X, G>::push(x, cotangent, sweep), ...);
  }
};

template <class Value, class X, class Rule>
class RulePullback : public Pullback {
  using T = typename Value::value_type;
  using Cotangent = ResultOf<T, typename Value::backend_type, TypeSet<>, Parts<Value>::from_reductions>;

  static auto cotangent_of_x(const Rule& rule, const Cotangent& cotangent, const X& x) {
    return typed_as<typename X::value_type>("grad", rule(cotangent)).expand(x.shape());
  }

  using G = decltype(cotangent_of_x(std::declval<Rule>(), std::declval<Cotangent>(), std::declval<X>()));
  using Gradients = AllSlotGradientsOf<X, G, typename FloatingSlotTypes<typename FormulaOf<X>::Self>::type::Self>;

 public:
  using Stages = typename Gradients::Stages;

  RulePullback(const Shape& shape, const X& x, const Rule& rule)
      : Pullback(PlumbingOf<Compute<T>>::infos), shape_(shape), x_(x), rule_(rule) {
    for (int s = 0; s < FormulaOf<X>::outline.slots; ++s) {
      const Binding& slot = data_of(x).slots[s];
      if (contains(Parts<X>::tracked, s) && is_tracked(slot)) sources.push_back(slot.stage());
    }
  }

  bool is_variable() const override { return false; }

  void push(const Binding& cotangent, ReverseSweep& sweep) const override {
    Gradients::push(x_, cotangent_of_x(rule_, bind_slot<Cotangent>(cotangent, shape_, x_.backend()), x_), sweep);
  }

 private:
  Shape shape_;
  X x_;
  Rule rule_;
};

/// A Var need not depend on a variable, and then there is no pullback and no copy.
[[gnu::noinline]] inline Binding tracked_slot(const StageInfo& copy, const FormulaData& value, int size,
                                              std::shared_ptr<const Pullback> pullback) {
  if (!pullback || (pullback->sources.empty() && !pullback->is_variable())) return value.slots[0];
  auto node = make_stage_node("copy", copy, value);
  node->result_size = size;
  node->pullback = std::move(pullback);
  return bind_result(std::move(node), value.shape);
}

/// A tracked copy of `value`, which is one slot. The plan reads past the copy.
template <class Stages, class Value>
auto tracked_copy(const Value& value, std::shared_ptr<const Pullback> pullback) {
  using F = typename FormulaOf<Value>::Self;
  using Copy = MapStage<std::conditional_t<(F::outline.narrowest < 4), F, Slot<Compute<typename Value::value_type>>>>;
  using Result = LazyOf<F, typename Value::backend_type, Union<StagesOf<Value>, TypeSet<Copy>, Stages>, 1,
                        Parts<Value>::from_reductions>;
  return bind_slot<Result>(tracked_slot(stage_info<Copy>, data_of(value), F::outline.narrowest, std::move(pullback)),
                           value.shape(), value.backend());
}

template <class Value, class X, class Rule>
auto attach_pullback(const Value& value, const X& x, const Rule& rule) {
  using Attached = RulePullback<Value, X, Rule>;
  return tracked_copy<Union<StagesOf<X>, typename Attached::Stages>>(
      value,
      reads_a_variable(data_of(x), Parts<X>::tracked) ? std::make_shared<Attached>(value.shape(), x, rule) : nullptr);
}

template <class First, class Second>
class TwoPullbacks : public Pullback {
 public:
  template <class Value, class X, class XRule, class Y, class YRule>
  TwoPullbacks(const Value& value, const X& x, const XRule& to_x, const Y& y, const YRule& to_y)
      : Pullback(PlumbingOf<Compute<typename Value::value_type>>::infos),
        first_(value.shape(), x, to_x),
        second_(value.shape(), y, to_y) {
    sources = first_.sources;
    sources.append(second_.sources.begin(), second_.sources.end());
  }

  bool is_variable() const override { return false; }

  void push(const Binding& cotangent, ReverseSweep& sweep) const override {
    first_.push(cotangent, sweep);
    second_.push(cotangent, sweep);
  }

 private:
  First first_;
  Second second_;
};

/// `with_pullback` for a value of two operands.
template <class Value, class X, class XRule, class Y, class YRule>
auto with_pullbacks(const Value& value, const X& x, const XRule& to_x, const Y& y, const YRule& to_y) {
  if constexpr (Tracked<X> && Tracked<Y>) {
    using First = RulePullback<Value, X, XRule>;
    using Second = RulePullback<Value, Y, YRule>;
    return tracked_copy<Union<StagesOf<X>, StagesOf<Y>, typename First::Stages, typename Second::Stages>>(
        value, std::make_shared<TwoPullbacks<First, Second>>(value, x, to_x, y, to_y));
  } else if constexpr (Tracked<X>) {
    return with_pullback(value, x, to_x);
  } else {
    return with_pullback(value, y, to_y);
  }
}

}  // namespace tensorkit::detail
