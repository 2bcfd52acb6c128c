#pragma once

// Var: an expression that has forgotten its formula's type, and kept its gradient.
//
// Converting an expression compiles the kernels of its stages and of their gradients, there and then. What is left is
// one slot, whose stage points to those kernels (plan/kernel_sets.hpp). The stages and their pullbacks stay the only
// tape, and nothing is computed until something that reads the Var is evaluated.

#include <array>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

#include <tensorkit/autodiff/pullback.hpp>
#include <tensorkit/autodiff/sweep.hpp>
#include <tensorkit/ir/copies.hpp>
#include <tensorkit/tensor/build.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/run.hpp>

namespace tensorkit {

/// An expression with values of T on back end B, to which any other converts. See docs/training.md.
template <Element T, class B = Cpu>
using Var = Lazy<detail::Slot<T>, B, detail::TypeSet<detail::OfVar>, (Floating<T> ? 1 : 0), false>;

namespace detail {

/// The stages that carry values of T and their cotangents into and out of a Var.
template <class T>
using BoundaryStages = Union<TypeSet<CopyOfStored<T>, CopyOfComputed<T>>,
                             std::conditional_t<Floating<T>, typename PlumbingOf<Compute<T>>::Stages, TypeSet<>>>;

/// A Var that no gradient passes through, and that compiles none.
template <class T, class B>
using FixedVar = LazyOf<Slot<T>, B, TypeSet<OfVar>>;

/// Sends the cotangent of a Var into its formula. It is stored first, in the Var's own type, as the value was.
struct StoreCotangent {
  template <class G>
  auto operator()(const G& cotangent) const {
    using T = typename G::value_type;
    const Binding stored = in_memory("grad", *data_of(cotangent).slots, cotangent.shape(), copy_stages<T>);
    return bind_slot<LazyOf<Slot<T>, typename G::backend_type>>(stored, cotangent.shape(), cotangent.backend());
  }
};

/// A copy of `values` that the plan reads past. It tells the plan of kernels, and the sweep of a pullback.
[[gnu::noinline]] inline Binding var_stage(const Binding& values, const Shape& shape, const CopyStages& stages,
                                           std::shared_ptr<const KernelSets> kernels,
                                           std::shared_ptr<const Pullback> pullback) {
  auto node = copy_as_stored("copy", values, shape, stages);
  node->kernels = std::move(kernels);
  node->pullback = std::move(pullback);
  return bind_result(std::move(node), shape);
}

/// The same elements, which no gradient reaches. Only copies have pullbacks, so this repeats no work.
[[gnu::noinline]] inline Binding without_pullback(Binding slot) {
  if (!is_tracked(slot)) return slot;
  auto node = copy_of(*slot.stage());
  node->pullback = nullptr;
  slot.owner = std::move(node);
  return slot;
}

/// The values of a formula in memory, with elements of T.
template <class T, class X>
Binding stored_values(const X& x) {
  using F = typename FormulaOf<X>::Self;
  if constexpr (OneOf<MapStage<F>, CopyOfStored<T>, CopyOfComputed<T>>) {
    return in_memory("Var", *data_of(x).slots, x.shape(), copy_stages<T>);
  } else {
    auto node = make_stage_node("Var", stage_info<MapStage<F>>, data_of(x));
    node->result_size = sizeof(T);
    node->stored = true;
    return bind_result(std::move(node), x.shape());
  }
}

template <class V, class E>
V erased(const E& e) {
  using T = typename V::value_type;
  using B = typename V::backend_type;
  constexpr const char* op = "Var";
  static_assert(fits_backend<B, E>, "the Var and the expression are on different back ends: use x.to(backend)");
  static_assert(kind_of<typename E::value_type> <= kind_of<T>,
                "a floating result cannot become an integer Var, nor a number a bool one: use cast<T>(e)");
  static_assert(!is_among<OfListEntry, StagesOf<E>>, "the arguments of foreach_assign's function cannot become Vars");
  if constexpr (std::is_same_v<FormulaOf<E>, Slot<T>> && OneOf<StagesOf<E>, TypeSet<>, TypeSet<OfVar>>) {
    const auto& x = lazy(op, e);
    return bind_slot<V>(Tracked<E> ? *data_of(x).slots : without_pullback(*data_of(x).slots), x.shape(), x.backend());
  } else {
    const auto whole = typed_as<T>(op, e);
    const auto& x = divided_below_root(op, whole);
    using X = std::remove_cvref_t<decltype(x)>;
    using Forward = Union<TypeSet<CopyOfStored<T>, CopyOfComputed<T>, MapStage<typename FormulaOf<X>::Self>>,
                          WithoutMark<OfVar, StagesOf<X>>>;
    const auto finish = [&](std::shared_ptr<const KernelSets> kernels, std::shared_ptr<const Pullback> pullback) {
      const Binding values = stored_values<T>(x);
      return bind_slot<V>(var_stage(values, x.shape(), copy_stages<T>, std::move(kernels), std::move(pullback)),
                          x.shape(), x.backend());
    };
    if constexpr (Tracked<X>) {
      using Value = FixedVar<T, B>;
      using Attached = RulePullback<Value, X, StoreCotangent>;
      using Stages = Union<BoundaryStages<T>, Forward, WithoutMark<OfVar, typename Attached::Stages>>;
      const bool is_needed = reads_a_variable(data_of(x), Parts<X>::tracked);
      return finish(only_kernel_set<B>(Stages{}),
                    is_needed ? std::make_shared<Attached>(x.shape(), x, StoreCotangent{}) : nullptr);
    } else {
      return finish(only_kernel_set<B>(Forward{}), nullptr);
    }
  }
}

/// The pullback of an op of Vars. `rule(cotangent)` gives an array with the gradient of each operand, as a FixedVar.
template <class T, class B, std::size_t N, class Rule>
class OperandsPullback : public Pullback {
 public:
  OperandsPullback(const Shape& shape, const std::array<Var<T, B>, N>& operands, Rule rule)
      : Pullback(PlumbingOf<Compute<T>>::infos), shape_(shape), operands_(operands), rule_(std::move(rule)) {
    for (const Var<T, B>& x : operands) {
      if (is_tracked(*data_of(x).slots)) sources.push_back(data_of(x).slots->stage());
    }
  }

  bool is_variable() const override { return false; }

  void push(const Binding& cotangent, ReverseSweep& sweep) const override {
    Binding whole = cotangent;
    whole.set_strides(shape_, row_major_strides(shape_));
    const Binding stored = in_memory("grad", whole, shape_, copy_stages<T>);
    const std::array<FixedVar<T, B>, N> gradients =
        rule_(bind_slot<FixedVar<T, B>>(stored, shape_, operands_[0].backend()));
    for (std::size_t i = 0; i < N; ++i) {
      const Shape& shape = operands_[i].shape();
      const Binding wide =
          sweep.stage(&stage_info<CopyOfStored<T>>, shape, BindingList(1, *data_of(gradients[i]).slots));
      sweep.add(*data_of(operands_[i]).slots, wide, shape);
    }
  }

 private:
  Shape shape_;
  std::array<Var<T, B>, N> operands_;
  Rule rule_;
};

/// `value`, which was computed from `operands` without gradients, with the gradients that `rule` gives.
template <class T, class B, std::size_t N, class Rule>
Var<T, B> with_gradients(const FixedVar<T, B>& value, const std::array<Var<T, B>, N>& operands, const Rule& rule) {
  auto pullback = std::make_shared<OperandsPullback<T, B, N, Rule>>(value.shape(), operands, rule);
  if (pullback->sources.empty()) return value;
  const Binding tracked = var_stage(*data_of(value).slots, value.shape(), copy_stages<T>,
                                    only_kernel_set<B>(BoundaryStages<T>{}), std::move(pullback));
  return bind_slot<Var<T, B>>(tracked, value.shape(), value.backend());
}

/// `x` under another shape, which is a copy only if no view can give it.
template <IsVar V>
V reshaped_var(const V& x, const Shape& shape) {
  return reshaped_strides(x.shape(), data_of(x).slots->strides, shape) ? x.view(shape) : V(x.reshape(shape));
}

/// `x` as a stage of its own. The plan copies it only if a reader takes its address, and it is not row-major already.
template <class T, class B>
FixedVar<T, B> row_major_copy(const FixedVar<T, B>& x) {
  const Binding slot =
      var_stage(*data_of(x).slots, x.shape(), copy_stages<T>, only_kernel_set<B>(TypeSet<CopyOfStored<T>>{}), nullptr);
  return bind_slot<FixedVar<T, B>>(slot, x.shape(), x.backend());
}

template <class T, class B>
FixedVar<T, B> in_row_major_order(const FixedVar<T, B>& x) {
  return is_row_major(x.shape(), data_of(x).slots->strides) ? x : row_major_copy<T, B>(x);
}

/// `e` as a Var of T through which no gradient passes.
template <class T, class E>
FixedVar<T, typename E::backend_type> fixed_var(const E& e) {
  return detached(Var<T, typename E::backend_type>(detached(e)));
}

}  // namespace detail

/// These rebind the name, as `x = x + e` does. A Var has no memory to write to.
template <detail::IsVar V, Operand E>
V& operator+=(V& x, const E& e) {
  return x = x + e;
}

template <detail::IsVar V, Operand E>
V& operator-=(V& x, const E& e) {
  return x = x - e;
}

template <detail::IsVar V, Operand E>
V& operator*=(V& x, const E& e) {
  return x = x * e;
}

template <detail::IsVar V, Operand E>
V& operator/=(V& x, const E& e) {
  return x = x / e;
}

}  // namespace tensorkit
