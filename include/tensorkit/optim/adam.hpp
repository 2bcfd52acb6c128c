#pragma once

#include <array>
#include <tuple>
#include <type_traits>

#include <tensorkit/ops/exponential.hpp>
#include <tensorkit/optim/optimizer.hpp>

namespace tensorkit {
namespace optim {

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// Added to the gradient, times the weight.
  double weight_decay = 0;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// Each step shrinks the weights by this times `lr`, apart from the gradient.
  double weight_decay = 1e-2;
};

}  // namespace optim

namespace detail {

template <class T, class B, class Options>
class AdamOptimizer : public Optimizer<T, B> {
  static constexpr bool is_decoupled = std::is_same_v<Options, optim::AdamWOptions>;

 public:
  /// May be changed between steps, as by a schedule.
  Options options;

  template <TensorList List>
  explicit AdamOptimizer(const List& parameters, const Options& given = {})
      : Optimizer<T, B>(is_decoupled ? "AdamW" : "Adam", parameters), options(given) {
    check_options();
    this->list_named("exp_avg");
    this->list_named("exp_avg_sq");
  }

  /// Updates the parameters in place.
  template <TensorList List>
  void step(const List& gradients) {
    using V = Compute<T>;
    check_options();
    const double beta1 = std::get<0>(options.betas), beta2 = std::get<1>(options.betas);
    const auto count = cast<double>(this->steps()) + 1;
    const auto corrections = eval(cast<V>(options.lr / (1 - pow(beta1, count))), cast<V>(rsqrt(1 - pow(beta2, count))));
    const double coupled = is_decoupled ? 0 : options.weight_decay;
    const double kept = is_decoupled ? 1 - options.lr * options.weight_decay : 1;
    const auto rule = [&](const auto& weight, const auto& gradient, const auto& mean, const auto& squares) {
      const auto& [rate, inverse_root] = corrections;
      const auto slope = [&] {
        if constexpr (is_decoupled) {
          return gradient;
        } else {
          return add(gradient, weight, coupled);
        }
      }();
      const auto next_mean = add(beta1 * mean, slope, 1 - beta1);
      const auto next_squares = add(beta2 * squares, square(slope), 1 - beta2);
      return std::tuple{kept * weight - rate * (next_mean / (sqrt(next_squares) * inverse_root + options.eps)),
                        next_mean, next_squares};
    };
    this->update(gradients, rule, this->list_named("exp_avg"), this->list_named("exp_avg_sq"));
  }

 private:
  void check_options() const {
    require_not_negative(this->op(), "lr", options.lr);
    require_not_negative(this->op(), "eps", options.eps);
    require_not_negative(this->op(), "weight_decay", options.weight_decay);
    for (const double beta : options.betas) {
      if (!(beta >= 0 && beta < 1)) fail<ValueError>(this->op(), "each of betas must be in [0, 1), not ", beta);
    }
  }
};

}  // namespace detail

namespace optim {

template <Floating T, Backend B = Cpu>
class Adam : public detail::AdamOptimizer<T, B, AdamOptions> {
 public:
  using detail::AdamOptimizer<T, B, AdamOptions>::AdamOptimizer;
};

template <Floating T, Backend B = Cpu>
class AdamW : public detail::AdamOptimizer<T, B, AdamWOptions> {
 public:
  using detail::AdamOptimizer<T, B, AdamWOptions>::AdamOptimizer;
};

template <TensorList List>
Adam(const List&, const AdamOptions& = {})
    -> Adam<typename detail::ItemOf<List>::value_type, typename detail::ItemOf<List>::backend_type>;

template <TensorList List>
AdamW(const List&, const AdamWOptions& = {})
    -> AdamW<typename detail::ItemOf<List>::value_type, typename detail::ItemOf<List>::backend_type>;

}  // namespace optim
}  // namespace tensorkit
