#pragma once

// Gradients for a list of parameters whose length is known only at run time, as a model's is.

#include <cstddef>
#include <iterator>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/autodiff/grad.hpp>
#include <tensorkit/autodiff/var.hpp>
#include <tensorkit/tensor/explain.hpp>
#include <tensorkit/tensor/foreach.hpp>

namespace tensorkit {
namespace detail {

/// The requests of one evaluation of Vars of any types, and the new tensors that they write.
template <class B>
class VarOutputs {
 public:
  explicit VarOutputs(const char* op) : op_(op) {}

  /// `x` must outlive this object.
  template <IsVar V>
  auto add(const V& x) {
    using T = typename V::value_type;
    require_no_variable(op_, data_of(x), Parts<V>::tracked);
    if (!requests_.empty()) require_same_backend(op_, backend_, x.backend());
    backend_ = x.backend();
    Tensor<T, B> out = empty<T>(x.shape(), backend_);
    requests_.push_back(request_to_write<Outputs::fresh>(op_, x, out));
    requests_.back().kernels = &kernel_set<B, CopyOfStored<T>>;
    results_.push_back(Internals::storage(out).get());
    return out;
  }

  template <IsVar V>
  auto add(const std::vector<V>& xs) {
    std::vector<Tensor<typename V::value_type, B>> outs;
    outs.reserve(xs.size());
    for (const V& x : xs) outs.push_back(add(x));
    return outs;
  }

  template <IsVar... Vs>
  auto add(const std::tuple<Vs...>& xs) {
    return std::apply([&](const Vs&... x) { return std::tuple<decltype(add(x))...>{add(x)...}; }, xs);
  }

  void run() const {
    if (requests_.empty()) return;
    run_requests(op_, backend_, requests_.data(), static_cast<int>(requests_.size()), requests_[0].kernels->run);
    for (const Storage* storage : results_) storage->note_result();
  }

 private:
  const char* op_;
  B backend_{};
  std::vector<Request> requests_;
  std::vector<const Storage*> results_;
};

template <Expression E>
Var<typename E::value_type, typename E::backend_type> results_as_vars(const E& e) {
  return e;
}

template <Expression... Es>
auto results_as_vars(const std::tuple<Es...>& es) {
  return std::apply([](const Es&... e) { return std::make_tuple(results_as_vars(e)...); }, es);
}

/// The gradient of `loss` for each of `variables`.
template <class L, class T, class B>
std::vector<Var<T, B>> pull_back_to_list(const char* op, const Var<L, B>& loss,
                                         const std::vector<Var<T, B>>& variables) {
  static_assert(Floating<L>, "the function must give floating values to have a gradient");
  require_one_value(op, loss);
  const B& backend = loss.backend();
  const auto one = map_stage<false>(op, constant<Compute<L>>(1, backend), {}).expand(loss.shape());
  const auto zero = map_stage<false>(op, constant<Compute<T>>(0, backend), {});
  ReverseSweep sweep(op);
  sweep.run(*data_of(loss).slots, *data_of(one).slots, loss.shape());
  std::vector<const StageNode*> own;
  own.reserve(variables.size());
  for (const Var<T, B>& x : variables) own.push_back(data_of(x).slots->stage());
  sweep.require_variables_among(own);
  Survey survey;
  survey.add(op, loss.shape(), data_of(loss).slots, 1, true);
  const std::shared_ptr<const KernelSets> kernels =
      sweep.kernel_sets(*only_kernel_set<B>(Union<BoundaryStages<T>, BoundaryStages<L>>{}));

  std::vector<Var<T, B>> gradients;
  gradients.reserve(variables.size());
  for (const Var<T, B>& x : variables) {
    const Binding* const total = sweep.cotangent_of(data_of(x).slots->stage());
    Binding gradient = total ? *total : *data_of(zero.expand(x.shape())).slots;
    gradient = var_stage(in_memory(op, gradient, x.shape(), copy_stages<T>), x.shape(), copy_stages<T>, kernels, {});
    // A gradient stands for a call of the function, even if it needs only a part of that.
    for (const auto* update : survey.updates) new_stage_of(gradient).updates.push_back(*update);
    gradients.push_back(bind_slot<Var<T, B>>(gradient, x.shape(), backend));
  }
  return gradients;
}

/// A pair of what `f` gives, as Vars without gradients, and the gradients.
template <class Function, class List>
auto results_and_gradients(const char* op, Function& f, const List& parameters) {
  using T = typename ItemOf<List>::value_type;
  using B = typename ItemOf<List>::backend_type;
  static_assert(Floating<T>,
                "only floating tensors can be parameters: capture integer tensors in the function instead");
  const Interner interner;
  std::vector<Var<T, B>> variables;
  variables.reserve(std::size(parameters));
  for (const auto& parameter : parameters) {
    const auto x = lazy(op, parameter);
    const Binding slot =
        var_stage(*data_of(x).slots, x.shape(), copy_stages<T>, only_kernel_set<B>(BoundaryStages<T>{}),
                  std::make_shared<Pullback>(PlumbingOf<Compute<T>>::infos));
    variables.push_back(bind_slot<Var<T, B>>(slot, x.shape(), x.backend()));
  }
  const auto given = f(std::as_const(variables));
  static_assert(
      requires { results_as_vars(given); },
      "the function must return an expression, or a tuple of them whose first is the loss: item() would cut "
      "the gradient");
  const auto results = results_as_vars(given);
  if constexpr (Expression<decltype(results)>) {
    return std::pair{results_as_vars(detached(results)), pull_back_to_list(op, results, variables)};
  } else {
    const auto fixed = [](const auto&... x) { return std::make_tuple(results_as_vars(detached(x))...); };
    return std::pair{std::apply(fixed, results), pull_back_to_list(op, std::get<0>(results), variables)};
  }
}

}  // namespace detail

/// New tensors with the values of a list of Vars, from one plan.
template <detail::IsVar V>
auto eval(const std::vector<V>& xs) {
  detail::VarOutputs<typename V::backend_type> outputs("eval");
  auto tensors = outputs.add(xs);
  outputs.run();
  return tensors;
}

/// Plans that without running it.
template <detail::IsVar V>
Explanation explain(const std::vector<V>& xs) {
  using B = typename V::backend_type;
  std::vector<detail::Request> requests;
  detail::StandInTargets targets;
  for (const V& x : xs) {
    requests.push_back(detail::request_for(x, targets.next(x.shape(), sizeof(typename V::value_type))));
    requests.back().kernels = &detail::kernel_set<B, detail::CopyOfStored<typename V::value_type>>;
  }
  return xs.empty() ? Explanation{} : detail::explain_requests(xs[0].backend(), requests, requests[0].kernels->cost);
}

/// Calls `f` with a `std::vector` of Vars that stand for `parameters`. It returns the loss, or a tuple of that and
/// other results. This gives a pair of the same as Vars, and a vector with the loss's gradient for each parameter.
template <class Function, TensorList List>
auto lazy_value_and_grad(Function&& f, const List& parameters) {
  return detail::results_and_gradients("lazy_value_and_grad", f, parameters);
}

/// The same as tensors, all from one plan.
template <class Function, TensorList List>
auto value_and_grad(Function&& f, const List& parameters) {
  const auto lazy = detail::results_and_gradients("value_and_grad", f, parameters);
  detail::VarOutputs<typename detail::ItemOf<List>::backend_type> outputs("value_and_grad");
  auto results = outputs.add(lazy.first);
  auto gradients = outputs.add(lazy.second);
  outputs.run();
  return std::pair{std::move(results), std::move(gradients)};
}

/// Only the gradients, as tensors.
template <class Function, TensorList List>
auto grad(Function&& f, const List& parameters) {
  return eval(detail::results_and_gradients("grad", f, parameters).second);
}

}  // namespace tensorkit
