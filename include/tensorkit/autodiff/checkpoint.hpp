#pragma once

// Activation checkpointing. The values inside a function are not kept for its gradient, but computed again.
//
// The function is called once. When the sweep reaches its result, an inner sweep differentiates the function alone, and
// the stages of those gradients are then rewritten to read copies of the forward stages. The copies start from gates,
// which give the arguments but also read the cotangent. So the plan can neither merge them with the originals, nor run
// them before the gradient needs them.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/autodiff/sweep.hpp>
#include <tensorkit/autodiff/var.hpp>
#include <tensorkit/core/hash.hpp>
#include <tensorkit/ir/op.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace tensorkit {
namespace detail {

struct Gate : PointwiseOp {
  template <class V>
  __attribute__((host, device)) V operator()(V x, V /*awaited*/) const {
    return x;
  }
};

/// Replaces some stages, and copies those that depend on them.
class Substitution {
 public:
  /// With a null replacement the stage stays, and so does all behind it.
  void replace(const StageNode* stage, std::shared_ptr<const StageNode> replacement) {
    if (is_known(stage)) return;
    index_.insert(bits_of_address(stage), static_cast<int>(replacements_.size()));
    replacements_.push_back(std::move(replacement));
  }

  /// The search keeps a stack of its own, since a graph may be deeper than a thread's stack.
  [[gnu::cold]] Binding applied_to(Binding root) {
    for (StageList stack(1, root.stage()); !stack.empty();) {
      const StageNode& stage = *stack.back();
      const int depth = stack.size();
      if (!is_known(&stage)) {
        for (const StageNode* source : sources_of(stage)) {
          if (!is_known(source)) stack.push_back(source);
        }
        if (stack.size() > depth) continue;
        replace(&stage, rewritten(stage));
      }
      stack.pop_back();
    }
    redirect(root);
    return root;
  }

 private:
  bool is_known(const StageNode* stage) const { return index_.contains(bits_of_address(stage)); }

  const std::shared_ptr<const StageNode>& replacement_of(const StageNode* stage) const {
    return replacements_[static_cast<std::size_t>(index_.find(bits_of_address(stage)))];
  }

  static StageList sources_of(const StageNode& stage) {
    StageList sources;
    for (const Binding& slot : stage.slots) {
      if (slot.source == Access::Source::stage) sources.push_back(slot.stage());
    }
    if (stage.online_form) sources.push_back(stage.online_form.get());
    return sources;
  }

  void redirect(Binding& slot) const {
    if (slot.source == Access::Source::stage && replacement_of(slot.stage())) slot.owner = replacement_of(slot.stage());
  }

  /// Null if no source has changed.
  std::shared_ptr<const StageNode> rewritten(const StageNode& stage) const {
    bool has_changed = false;
    for (const StageNode* source : sources_of(stage)) has_changed |= replacement_of(source) != nullptr;
    if (!has_changed) return nullptr;
    auto node = copy_of(stage);
    node->pullback = nullptr;
    for (Binding& slot : node->slots) redirect(slot);
    if (stage.online_form && replacement_of(stage.online_form.get()))
      node->online_form = replacement_of(stage.online_form.get());
    return node;
  }

  IndexTable index_;
  std::vector<std::shared_ptr<const StageNode>> replacements_;
};

template <class E>
concept IsGated = Expression<E> && Floating<typename E::value_type>;

/// An argument as the function gets it. A floating expression becomes a stage that nothing else reads.
template <class X>
decltype(auto) checkpoint_argument(const X& x) {
  if constexpr (IsGated<X>) {
    using T = typename X::value_type;
    using B = typename X::backend_type;
    const Var<T, B> given = x;
    const auto same = [](const FixedVar<T, B>& cotangent) { return std::array{cotangent}; };
    const Binding own =
        var_stage(*data_of(given).slots, x.shape(), copy_stages<T>, only_kernel_set<B>(BoundaryStages<T>{}), nullptr);
    if (is_tracked(*data_of(given).slots)) {
      new_stage_of(own).pullback =
          std::make_shared<OperandsPullback<T, B, 1, decltype(same)>>(x.shape(), std::array{given}, same);
    }
    return bind_slot<Var<T, B>>(own, x.shape(), given.backend());
  } else {
    return x;
  }
}

template <class T, class B, class... Arguments>
class CheckpointPullback : public Pullback {
 public:
  /// The function's own pullbacks are those from `first` on.
  CheckpointPullback(const Var<T, B>& result, std::uint64_t first, std::tuple<Arguments...> arguments)
      : Pullback(PlumbingOf<Compute<T>>::infos), result_(result), first_(first), arguments_(std::move(arguments)) {
    sources = ReverseSweep("checkpoint", first).leaves_behind(*data_of(result).slots);
  }

  bool is_variable() const override { return false; }

  void push(const Binding& cotangent, ReverseSweep& sweep) const override {
    const Shape& shape = result_.shape();
    const Binding stored = in_memory("grad", cotangent, shape, copy_stages<T>);
    ReverseSweep inner("checkpoint", first_);
    inner.run(*data_of(result_).slots, inner.stage(&stage_info<CopyOfStored<T>>, shape, BindingList(1, stored)), shape);
    sweep.adopt_kernel_sets(inner);

    Binding first_element = stored;
    first_element.strides = {};
    const auto awaited = bind_slot<FixedVar<T, B>>(first_element, {}, result_.backend());
    Substitution again;
    if (stored.source == Access::Source::stage) again.replace(stored.stage(), nullptr);
    std::apply([&](const auto&... x) { (again.replace(data_of(x).slots->stage(), gate(x, awaited)), ...); },
               arguments_);
    for (const StageNode* source : sources) again.replace(source, nullptr);
    for (const StageNode* source : sources) {
      if (const Binding* total = inner.cotangent_of(source)) sweep.accumulate(*source, again.applied_to(*total));
    }
  }

 private:
  template <class X>
  static std::shared_ptr<const StageNode> gate(const X& x, const FixedVar<T, B>& awaited) {
    const X gated = pointwise_in<typename X::value_type>("checkpoint", Gate{}, detached(x), awaited);
    return std::static_pointer_cast<const StageNode>(data_of(gated).slots->owner);
  }

  Var<T, B> result_;
  std::uint64_t first_;
  std::tuple<Arguments...> arguments_;
};

template <class X>
auto gated_among(const X& x) {
  if constexpr (IsGated<X>) {
    return std::tuple{x};
  } else {
    return std::tuple{};
  }
}

template <class T, class B, class... Arguments>
Var<T, B> checkpointed(const Var<T, B>& y, std::uint64_t first, const std::tuple<Arguments...>& arguments) {
  if (!is_tracked(*data_of(y).slots) || y.numel() == 0) return y;
  const Binding slot = var_stage(*data_of(y).slots, y.shape(), copy_stages<T>, only_kernel_set<B>(BoundaryStages<T>{}),
                                 std::make_shared<CheckpointPullback<T, B, Arguments...>>(y, first, arguments));
  return bind_slot<Var<T, B>>(slot, y.shape(), y.backend());
}

}  // namespace detail

/// `f(xs...)` as a Var, whose gradient computes again whatever depends on the floating expressions among `xs`. Those
/// reach `f` as Vars, and other arguments as they are.
template <class Function, class... Xs>
  requires(detail::IsGated<Xs> || ...)
auto checkpoint(Function&& f, const Xs&... xs) {
  const auto call = [&](const auto&... arguments) {
    const std::uint64_t first = detail::Pullback::next_order();
    const auto y = f(arguments...);
    static_assert(detail::IsGated<std::remove_const_t<decltype(y)>>, "checkpoint's function must give floating values");
    using Y = decltype(y);
    return detail::checkpointed<typename Y::value_type, typename Y::backend_type>(
        y, first, std::tuple_cat(detail::gated_among(arguments)...));
  };
  return call(detail::checkpoint_argument(xs)...);
}

}  // namespace tensorkit

#pragma GCC diagnostic pop
