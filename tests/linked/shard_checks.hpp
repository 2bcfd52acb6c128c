#pragma once

// Sharded ops against the same ops on the whole tensor, which other tests hold to PyTorch. Every rank runs all of this.
// Nothing is asserted until the end, since a rank that stopped early would leave the others waiting.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <tensorkit/distributed/gradients.hpp>
#include <tensorkit/distributed/reductions.hpp>

#include "support/testing.hpp"
#include "support/thrown.hpp"

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace testing {

/// The sum of each value times its index.
struct FirstMoment {
  __attribute__((host, device)) static float identity() { return 0; }
  __attribute__((host, device)) static float accumulate(float sum, float x, std::int64_t at) {
    return sum + x * static_cast<float>(at);
  }
  __attribute__((host, device)) static float combine(float a, float b) { return a + b; }
  __attribute__((host, device)) static float finish(float sum) { return sum; }
};

class ShardChecks {
 public:
  /// `shards_along(dim)` gives this rank's Shards.
  template <class ShardsAlong>
  void run(const ShardsAlong& shards_along) {
    for (const bool has_empty : {false, true}) {
      has_empty_ = has_empty;
      for (const int dim : {0, 1, 2}) reductions(shards_along(dim));
      for (const int dim : {0, 2}) criterions(shards_along(dim));
    }
    gradients(shards_along(0));
    refusals(shards_along(0));
  }

  void assert_all() const {
    REQUIRE(!comparisons_.empty());
    for (const Comparison& c : comparisons_) {
      INFO(c.name);
      CHECK(c.shape == c.expected_shape);
      check_values(c.actual, c.expected, {1e-5, 1e-6});
    }
    for (const auto& [actual, expected] : messages_) {
      CAPTURE(actual, expected);
      CHECK(actual.starts_with(expected));
    }
  }

 private:
  struct Comparison {
    std::string name;
    tk::Shape shape, expected_shape;
    Values actual, expected;
  };

  /// Shards grow with the rank. With `has_empty_`, those of even ranks but the last are empty.
  template <class S, class T>
  Tensor<T> own_part(const S& shards, const Tensor<T>& whole, std::int64_t dim) const {
    const auto start = [&](std::int64_t rank) {
      if (has_empty_ && rank < shards.size()) rank -= rank % 2;
      return whole.size(dim) * rank * rank / (std::int64_t{shards.size()} * shards.size());
    };
    return whole.slice(dim, start(shards.rank()), start(shards.rank() + 1));
  }

  template <class A, class B>
  void compare(const std::string& name, const A& actual, const B& expected) {
    static_assert(std::is_same_v<typename A::value_type, typename B::value_type>);
    comparisons_.push_back({name + (has_empty_ ? ", with empty shards" : ""), actual.shape(), expected.shape(),
                            values_of(actual), values_of(expected)});
  }

  template <class S>
  void reductions(const S& shards) {
    const tk::Shape shape{19, 6, 23};
    Values values = noise(shape.numel());  // with many ties
    values[700] = values[2100] = nan;
    const auto whole = make<float>(values, shape), x = own_part(shards, whole, shards.dim());
    for (double& value : values) value = 1e5 + (std::isnan(value) ? 0 : value);
    const auto far = make<float>(values, shape);
    for (const tk::Shape& dims :
         {tk::Shape{shards.dim()}, tk::Shape{shards.dim(), (shards.dim() + 1) % 3}, tk::Shape{}}) {
      const tk::KeepDim keep(dims.size() == 2);
      const std::string over = " split along " + std::to_string(shards.dim()) + " over " + to_string(dims);
      compare("mean" + over, tk::mean(shards, x, dims, keep), tk::mean(whole, dims, keep));
      compare("count" + over, tk::sum(shards, x > 0, dims, keep), tk::sum(whole > 0, dims, keep));
      compare("var" + over, tk::var(shards, own_part(shards, far, shards.dim()), dims, keep), tk::var(far, dims, keep));
      compare("stddev" + over, tk::stddev(shards, x, dims, {.correction = 0}),
              tk::stddev(whole, dims, {.correction = 0}));
      compare("logsumexp" + over, tk::logsumexp(shards, x, dims, keep), tk::logsumexp(whole, dims, keep));
      compare("argmin" + over, tk::argmin(shards, x, dims, keep), tk::argmin(whole, dims, keep));
      compare("amax" + over, tk::amax(shards, x, dims, keep), tk::amax(whole, dims, keep));
      compare("reduce" + over, tk::reduce(shards, FirstMoment{}, x, dims), tk::reduce(FirstMoment{}, whole, dims));
    }
    const auto [least, at] = tk::min(shards, x, shards.dim());
    compare("min", least, tk::min(whole, shards.dim()).values);
    compare("index of min", at, tk::argmin(whole, shards.dim()));
    compare("prod", tk::prod(shards, x, shards.dim()), tk::prod(whole, shards.dim()));
  }

  template <class S>
  void criterions(const S& shards) {
    const auto logits = make<float>(noise(17 * 5 * 9), {17, 5, 9});
    Values classes = noise(17 * 9, 1);
    for (double& c : classes) c = c < -1 ? -100 : std::floor(c + 1);
    const auto targets = make<std::int64_t>(classes, {17, 9});
    const auto x = own_part(shards, logits, shards.dim());
    const auto t = own_part(shards, targets, shards.dim() / 2);
    for (const tk::Reduction reduction : {tk::Reduction::mean, tk::Reduction::sum}) {
      const tk::CrossEntropyOptions options{
          .weight = make({1, 2, 0.5, 3, 1}), .reduction = reduction, .label_smoothing = 0.1};
      compare("cross_entropy", tk::cross_entropy(shards, x, t, options), tk::cross_entropy(logits, targets, options));
    }
    compare("nll_loss", tk::nll_loss(shards, x, t), tk::nll_loss(logits, targets));
  }

  /// Rank r has r + 1 times the values of rank 0. Small buckets divide the tensors, and the last is not contiguous.
  template <class S>
  void gradients(const S& shards) {
    const auto list_times = [](double factor) {
      std::vector<Tensor<float>> list;
      for (const tk::Shape& shape : {tk::Shape{7}, tk::Shape{0, 2}, tk::Shape{}, tk::Shape{4, 5}}) {
        Values values = noise(shape.numel());
        for (double& value : values) value *= factor;
        list.push_back(make<float>(values, shape));
      }
      list.back() = list.back().transpose(0, 1);
      return list;
    };
    for (const std::int64_t bytes : {20, 1 << 20}) {
      const auto list = list_times(shards.rank() + 1), means = list_times((shards.size() + 1) / 2.0);
      tk::average_gradients(shards, list, {.bucket_bytes = bytes});
      for (std::size_t i = 0; i < list.size(); ++i) compare("average_gradients", list[i], means[i]);
    }
    if (shards.size() == 1) return;
    const std::vector unequal{make<float>({1, 2}).narrow(0, 0, shards.rank() == 0 ? 1 : 2)};
    messages_.emplace_back(thrown_by([&] { tk::average_gradients(shards, unequal); }),
                           "ValueError: average_gradients: rank 0 calls average_gradients of 1 tensors with 1 ");
  }

  template <class S>
  void refusals(const S& shards) {
    const auto expect = [&](const char* message, const auto& call) {
      messages_.emplace_back(thrown_by(call), message);
    };
    const auto x = make<float>({1, 2, 3, 4, 5, 6}, {2, 3});
    const bool is_odd_one = shards.rank() == shards.size() - 1;
    expect("ValueError: sum: the tensor is split along dimension 0, which is not", [&] { tk::sum(shards, x > 0, 1); });
    expect("ShapeError: amax: dimension 0 of shape [0, 3] is empty", [&] { tk::amax(shards, x.narrow(0, 0, 0)); });
    expect(is_odd_one ? "IndexError: mean: dimension 5" : "IndexError: mean: rank ",
           [&] { tk::mean(shards, x, is_odd_one ? 5 : 0); });
    expect(is_odd_one ? "IndexError: nll_loss: class 3" : "IndexError: nll_loss: rank ",
           [&] { tk::nll_loss(shards, x, make<std::int64_t>({0, is_odd_one ? 3.0 : 1.0})); });
    if (shards.size() > 1) {
      expect("ShapeError: mean: rank 0 has shape [2, 3] and rank ",
             [&] { tk::mean(shards, x.narrow(1, 0, is_odd_one ? 2 : 3)); });
      expect("ShapeError: mean: rank 0 has shape [2, 3] and rank ", [&] { tk::mean(shards, is_odd_one ? x[0] : x); });
      expect("ValueError: ", [&] { is_odd_one ? tk::mean(shards, x) : tk::amax(shards, x); });
    }
    compare("a mean after those", tk::mean(shards, x, 0), tk::mean(x, 0));
  }

  bool has_empty_ = false;
  std::vector<Comparison> comparisons_;
  std::vector<std::pair<std::string, std::string>> messages_;
};

}  // namespace testing

#pragma GCC diagnostic pop
