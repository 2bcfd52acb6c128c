#pragma once

#include <tuple>

#include <tensorkit/optim/optimizer.hpp>

namespace tensorkit::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// Stochastic gradient descent, with PyTorch's momentum.
template <Floating T, Backend B = Cpu>
class SGD : public detail::Optimizer<T, B> {
 public:
  /// May be changed between steps, as by a schedule.
  SGDOptions options;

  template <TensorList List>
  explicit SGD(const List& parameters, const SGDOptions& given = {})
      : detail::Optimizer<T, B>("SGD", parameters), options(given) {
    check_options();
    if (options.momentum != 0) this->list_named("momentum_buffer");
  }

  /// Updates the parameters in place.
  template <TensorList List>
  void step(const List& gradients) {
    check_options();
    const auto decayed = [&](const auto& weight, const auto& gradient) {
      return add(gradient, weight, options.weight_decay);
    };
    const auto plain = [&](const auto& weight, const auto& gradient) {
      return std::tuple{add(weight, decayed(weight, gradient), -options.lr)};
    };
    const auto with_momentum = [&](const auto& weight, const auto& gradient, const auto& buffer) {
      const auto slope = decayed(weight, gradient);
      // The first step is not damped.
      const auto next =
          options.momentum * buffer + (1 - options.dampening * cast<detail::Compute<T>>(this->steps() > 0)) * slope;
      const auto direction = add(options.nesterov * slope, next, options.nesterov ? options.momentum : 1);
      return std::tuple{add(weight, direction, -options.lr), next};
    };
    options.momentum == 0 ? this->update(gradients, plain)
                          : this->update(gradients, with_momentum, this->list_named("momentum_buffer"));
  }

 private:
  void check_options() const {
    detail::require_not_negative("SGD", "lr", options.lr);
    detail::require_not_negative("SGD", "momentum", options.momentum);
    detail::require_not_negative("SGD", "weight_decay", options.weight_decay);
    if (options.nesterov && (options.momentum == 0 || options.dampening != 0))
      detail::fail<ValueError>("SGD", "nesterov needs a momentum, and no dampening");
  }
};

template <TensorList List>
SGD(const List&, const SGDOptions& = {})
    -> SGD<typename detail::ItemOf<List>::value_type, typename detail::ItemOf<List>::backend_type>;

}  // namespace tensorkit::optim
