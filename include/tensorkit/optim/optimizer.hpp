#pragma once

// What the optimizers share: the parameters, their state, and the one formula over all of them that makes a step.
//
// State has the type that the parameters compute in. A 16-bit parameter also has a master weight of that type, since
// most updates would be lost in rounding. The count of steps is a tensor too, so a step never waits for the host, and
// can be replayed in a CUDA graph.

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <tensorkit/ops/arithmetic.hpp>
#include <tensorkit/ops/cast.hpp>
#include <tensorkit/ops/comparison.hpp>
#include <tensorkit/tensor/factories.hpp>
#include <tensorkit/tensor/foreach.hpp>
#include <tensorkit/tensor/transfer.hpp>

namespace tensorkit::detail {

inline void require_not_negative(const char* op, const char* name, double value) {
  if (!(value >= 0)) fail<ValueError>(op, name, " must not be negative, and is ", value);
}

template <Floating T, class B>
class Optimizer {
 public:
  using State = Tensor<Compute<T>, B>;

  /// Handles to all that a step changes besides the parameters, under names such as "step" and "3.exp_avg".
  std::map<std::string, State> state_dict(const std::string& prefix = "") const {
    std::map<std::string, State> named{{prefix + "step", steps_}};
    for (const auto& [name, list] : lists_) {
      for (std::size_t i = 0; i < list.size(); ++i)
        named.emplace((prefix + std::to_string(i)).append(".").append(name), list[i]);
    }
    return named;
  }

  /// Reads that state from a SafetensorsFile. If it does not fit, nothing is changed.
  template <class File>
    requires requires(const File& file) { file.template load<float>(""); }
  void load_state_dict(const File& file, const std::string& prefix = "") {
    std::vector<std::pair<State, Tensor<Compute<T>>>> loaded;
    for (const auto& [name, state] : state_dict(prefix)) {
      if (const Shape shape = file.info(name).shape; shape != state.shape())
        fail<ShapeError>(op_, "the file's '", name, "' has shape ", shape, " where ", state.shape(), " is needed");
      loaded.emplace_back(state, file.template load<Compute<T>>(name));
    }
    for (const auto& [state, values] : loaded) copy(state, values);
  }

 protected:
  template <class List>
  Optimizer(const char* op, const List& parameters)
      : op_(op), parameters_(std::begin(parameters), std::end(parameters)) {
    if (parameters_.empty()) fail<ValueError>(op, "the list of parameters is empty");
    const B backend = place_of_results(parameters_[0].backend());
    for (const Tensor<T, B>& parameter : parameters_) {
      require_defined(op, parameter);
      require_same_backend(op, backend, parameter.backend());
    }
    steps_ = zeros<Compute<T>>({}, backend);
    if constexpr (NarrowFloat<T>) list_named("master");
  }

  const char* op() const { return op_; }

  /// The number of steps so far.
  const State& steps() const { return steps_; }

  /// One tensor for each parameter, of zeros at first.
  const std::vector<State>& list_named(const std::string& name) {
    if (!lists_.contains(name)) {
      std::vector<State> list;
      list.reserve(parameters_.size());
      for (const Tensor<T, B>& parameter : parameters_)
        list.push_back(zeros<Compute<T>>(parameter.shape(), steps_.backend()));
      lists_.emplace(name, std::move(list));
    }
    return lists_.at(name);
  }

  /// `rule(weight, gradient, states...)` gives a tuple of the new weight and the new states.
  template <class Gradients, class Rule, class... States>
  void update(const Gradients& gradients, const Rule& rule, const States&... states) {
    require_gradients_fit(gradients);
    using V = Compute<T>;
    if constexpr (NarrowFloat<T>) {
      const auto with_master = [&](const auto& parameter, const auto& master, const auto& gradient,
                                   const auto&... state) {
        // The master starts from the parameter, and does so again if anything else has written that.
        const auto weight = where(cast<T>(master) == parameter, master, cast<V>(parameter));
        const auto next = rule(weight, cast<V>(gradient), state...);
        return std::tuple_cat(std::tuple{std::get<0>(next)}, next);
      };
      const std::vector<State>& masters = lists_.at("master");
      foreach_assign(tensorkit::tie(parameters_, masters, states...), with_master, parameters_, masters, gradients,
                     states...);
    } else {
      const auto plain = [&](const auto& parameter, const auto& gradient, const auto&... state) {
        return rule(parameter, cast<V>(gradient), state...);
      };
      foreach_assign(tensorkit::tie(parameters_, states...), plain, parameters_, gradients, states...);
    }
    steps_ += 1;
  }

 private:
  template <class Gradients>
  void require_gradients_fit(const Gradients& gradients) const {
    if (std::size(gradients) != parameters_.size())
      fail<ValueError>(op_, "there are ", std::size(gradients), " gradients for ", parameters_.size(), " parameters");
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      const Shape& shape = std::data(gradients)[i].shape();
      if (shape != parameters_[i].shape())
        fail<ShapeError>(op_, "gradient ", i, " has shape ", shape, ", and its parameter ", parameters_[i].shape());
    }
  }

  const char* op_;
  std::vector<Tensor<T, B>> parameters_;
  State steps_;
  std::map<std::string, std::vector<State>> lists_;
};

}  // namespace tensorkit::detail
