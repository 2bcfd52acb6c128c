// Every criterion's value and gradients, for every reduction and option. An option that a case leaves out keeps its
// default, so the defaults are compared with PyTorch's too.

#include <cstdint>

#include "support/gradient_cases.hpp"

namespace {

using testing::Case;
using testing::check_gradients;
using testing::for_row_lengths;

template <class Options>
Options options_of(const Case& c) {
  Options o;
  const auto read = [&](const char* key, auto& field) { field = c.option(key, field); };
  read("reduction", o.reduction);
  if constexpr (requires { o.beta; }) read("beta", o.beta);
  if constexpr (requires { o.delta; }) read("delta", o.delta);
  if constexpr (requires { o.eps; }) read("eps", o.eps);
  if constexpr (requires { o.full; }) read("full", o.full);
  if constexpr (requires { o.ignore_index; }) read("ignore_index", o.ignore_index);
  if constexpr (requires { o.label_smoothing; }) read("label_smoothing", o.label_smoothing);
  if constexpr (requires { o.log_input; }) read("log_input", o.log_input);
  if constexpr (requires { o.log_target; }) read("log_target", o.log_target);
  if constexpr (requires { o.margin; }) read("margin", o.margin);
  if constexpr (requires { o.p; }) read("p", o.p);
  if constexpr (requires { o.pos_weight; }) read("pos_weight", o.pos_weight);
  if constexpr (requires { o.swap; }) read("swap", o.swap);
  if constexpr (requires { o.weight; }) read("weight", o.weight);
  return o;
}

auto classes_of(const Case& c) { return c.tensor<std::int64_t>("target"); }

}  // namespace

TEST_CASE("the losses for regression agree with autograd and finite differences") {
  check_gradients<2>("l1_loss", [](const Case& c, const auto& x, const auto& y) {
    return tk::l1_loss(x, y, options_of<tk::WeightedErrorOptions>(c));
  });
  check_gradients<2>("mse_loss", [](const Case& c, const auto& x, const auto& y) {
    return tk::mse_loss(x, y, options_of<tk::WeightedErrorOptions>(c));
  });
  check_gradients<2>("smooth_l1_loss", [](const Case& c, const auto& x, const auto& y) {
    return tk::smooth_l1_loss(x, y, options_of<tk::SmoothL1Options>(c));
  });
  check_gradients<2>("huber_loss", [](const Case& c, const auto& x, const auto& y) {
    return tk::huber_loss(x, y, options_of<tk::HuberOptions>(c));
  });
  check_gradients<2>("poisson_nll_loss", [](const Case& c, const auto& x, const auto& y) {
    return tk::poisson_nll_loss(x, y, options_of<tk::PoissonOptions>(c));
  });
  check_gradients<3>("gaussian_nll_loss", [](const Case& c, const auto& x, const auto& y, const auto& var) {
    return tk::gaussian_nll_loss(x, y, var, options_of<tk::GaussianOptions>(c));
  });
}

TEST_CASE("the losses on probabilities agree with autograd and finite differences") {
  check_gradients<2>("binary_cross_entropy", [](const Case& c, const auto& x, const auto& y) {
    return tk::binary_cross_entropy(x, y, options_of<tk::WeightedLossOptions>(c));
  });
  const auto with_logits = [](const Case& c, const auto& x, const auto& y) {
    return tk::binary_cross_entropy_with_logits(x, y, options_of<tk::LogitsLossOptions>(c));
  };
  check_gradients<2>("binary_cross_entropy_with_logits", with_logits, {Case({{100003}, {100003}}, {})});
  check_gradients<2>("multilabel_soft_margin_loss", [](const Case& c, const auto& x, const auto& y) {
    return tk::multilabel_soft_margin_loss(x, y, options_of<tk::WeightedLossOptions>(c));
  });
  check_gradients<2>("kl_div", [](const Case& c, const auto& x, const auto& y) {
    return tk::kl_div(x, y, options_of<tk::KlDivOptions>(c));
  });
  check_gradients<1>("soft_margin_loss", [](const Case& c, const auto& x) {
    return tk::soft_margin_loss(x, c.tensor("target"), options_of<tk::LossOptions>(c));
  });
}

TEST_CASE("the losses with a margin agree with autograd and finite differences") {
  check_gradients<1>("margin_loss", [](const Case& c, const auto& x) {
    return tk::margin_loss(x, c.tensor("target"), options_of<tk::MarginOptions>(c));
  });
  check_gradients<1>("hinge_embedding_loss", [](const Case& c, const auto& x) {
    return tk::hinge_embedding_loss(x, c.tensor("target"), options_of<tk::MarginOptions>(c));
  });
  check_gradients<2>("margin_ranking_loss", [](const Case& c, const auto& a, const auto& b) {
    return tk::margin_ranking_loss(a, b, c.tensor("target"), options_of<tk::RankingOptions>(c));
  });
  check_gradients<2>("cosine_embedding_loss", [](const Case& c, const auto& a, const auto& b) {
    return tk::cosine_embedding_loss(a, b, c.tensor("target"), options_of<tk::RankingOptions>(c));
  });
  check_gradients<3>("triplet_margin_loss", [](const Case& c, const auto& a, const auto& p, const auto& n) {
    return tk::triplet_margin_loss(a, p, n, options_of<tk::TripletOptions>(c));
  });
  check_gradients<1>("multi_margin_loss", [](const Case& c, const auto& x) {
    return tk::multi_margin_loss(x, classes_of(c), options_of<tk::MultiMarginOptions>(c));
  });
}

TEST_CASE("margin_loss_backward agrees with autograd") {
  for (const Case& c : testing::cases_of("margin_loss")) {
    INFO(c.name());
    const auto options = options_of<tk::MarginOptions>(c);
    testing::check_close(tk::margin_loss_backward(c.tensor("dy"), c.tensor("x0"), c.tensor("target"), options),
                         c["d0"].values);
  }
}

TEST_CASE("the losses over classes agree with autograd and finite differences") {
  check_gradients<1>("nll_loss", [](const Case& c, const auto& x) {
    return tk::nll_loss(x, classes_of(c), options_of<tk::NllLossOptions>(c));
  });
  const auto of_classes = [](const Case& c, const auto& x) {
    return tk::cross_entropy(x, classes_of(c), options_of<tk::CrossEntropyOptions>(c));
  };
  check_gradients<1>("cross_entropy", of_classes, for_row_lengths([](auto n, auto m) {
                       return Case({{n, m}}, {}).with_indices("target", n, m).with("label_smoothing", 0.1);
                     }));
  check_gradients<2>("cross_entropy_of_probabilities", [](const Case& c, const auto& x, const auto& y) {
    return tk::cross_entropy(x, y, options_of<tk::CrossEntropyOptions>(c));
  });
  const auto after_norm = [](const Case& c, const auto& x, const auto& w, const auto& b) {
    return tk::cross_entropy(tk::layer_norm(x, w.shape(), w, b), classes_of(c));
  };
  check_gradients<3>("cross_entropy_after_layer_norm", after_norm, for_row_lengths([](auto n, auto m) {
                       return Case({{n, m}, {m}, {m}}, {}).with_indices("target", n, m);
                     }));
}
