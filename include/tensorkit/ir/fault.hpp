#pragma once

// How a kernel reports a bad index or value. It cannot throw, so it fills in a record that the host reads.

#include <cstdint>
#include <cstdio>

#include <tensorkit/core/error.hpp>
#include <tensorkit/math/math.hpp>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#if defined(__clang__)
#pragma clang attribute push(__attribute__((always_inline)), apply_to = function)
#endif

namespace tensorkit::detail {

/// Names the op in a report that a kernel makes, where a string cannot go.
enum class IndexUse : std::uint8_t {
  gather,
  index_select,
  embedding,
  extreme_backward,
  scatter,
  index,
  masked_scatter,
  one_hot,
  nll_loss,
  cross_entropy,
  multi_margin_loss
};

inline constexpr int index_use_count = static_cast<int>(IndexUse::multi_margin_loss) + 1;

/// What an op asks of the values of an operand.
enum class Requirement : std::uint8_t {
  input_probability,
  target_probability,
  variance,
  probability,
  quantile,
  weight,
  total_weight
};

struct IndexBound {
  std::int64_t extent;
  std::int64_t use;  // an IndexUse, widened so that the struct has no padding
};

/// A bad index or value that a kernel met. It is written with one store, so racing reports do not mix.
struct alignas(16) Fault {
  /// The index, or the bits of the value as a double.
  std::int64_t culprit = 0;
  /// 0 if there is none. A positive code holds an index's bound, and a negative one a Requirement.
  std::int64_t code = 0;

  __attribute__((host, device)) static Fault of(std::int64_t index, IndexBound bound) {
    return {index, bound.extent * index_use_count + bound.use + 1};
  }

  __attribute__((host, device)) static Fault of(double value, Requirement requirement) {
    return {math::bit_cast<std::int64_t>(value), -1 - static_cast<std::int64_t>(requirement)};
  }

  void throw_if_set() const {
    if (code > 0) throw_bad_index();
    if (code < 0) throw_bad_value();
  }

 private:
  void throw_bad_index() const {
    constexpr const char* ops[] = {"gather",
                                   "index_select",
                                   "embedding",
                                   "min_backward or max_backward",
                                   "scatter, scatter_add, scatter_reduce or index_add",
                                   "index or index_put",
                                   "masked_scatter",
                                   "one_hot",
                                   "nll_loss",
                                   "cross_entropy",
                                   "multi_margin_loss"};
    const std::int64_t use = (code - 1) % index_use_count;
    if (use == static_cast<int>(IndexUse::masked_scatter)) {
      fail<IndexError>(ops[use], "the mask selects ", culprit, " elements, but the source has ",
                       (code - 1) / index_use_count - 1);
    }
    fail<IndexError>(ops[use], use < static_cast<int>(IndexUse::one_hot) ? "index " : "class ", culprit,
                     " is out of range for size ", (code - 1) / index_use_count);
  }

  void throw_bad_value() const {
    constexpr const char* ops[] = {
        "binary_cross_entropy", "binary_cross_entropy", "gaussian_nll_loss", "bernoulli", "quantile",
        "multinomial",          "multinomial"};
    constexpr const char* rules[] = {"the input must be between 0 and 1",
                                     "the target must be between 0 and 1",
                                     "the variance must be at least 0",
                                     "a probability must be between 0 and 1",
                                     "q must be between 0 and 1",
                                     "a weight must be finite and at least 0",
                                     "each draw needs weights whose total is positive and finite"};
    // Six decimals would show the commonest culprits, such as 1.0000001 and -1e-9, as valid.
    char digits[32] = {};
    std::snprintf(digits, sizeof(digits), "%.9g", math::bit_cast<double>(culprit));
    fail<ValueError>(ops[-1 - code], rules[-1 - code], ", not ", static_cast<const char*>(digits));
  }
};

template <Requirement R>
struct ReportInvalid {
  Fault* fault;

  /// As in PyTorch, NaN is no probability, but passes as a variance.
  template <class V>
  __attribute__((host, device)) static auto is_invalid(const V& x) {
    if constexpr (R == Requirement::variance) {
      return x < V(0);
    } else if constexpr (R == Requirement::weight) {
      return x < V(0) || !math::isfinite(x);
    } else if constexpr (R == Requirement::total_weight) {
      return x <= V(0) || !math::isfinite(x);
    } else {
      return !(x >= V(0) && x <= V(1));
    }
  }

  template <class T>
  __attribute__((host, device)) T operator()(T x, bool active) const {
    if (active && is_invalid(x)) *fault = Fault::of(static_cast<double>(x), R);
    return x;
  }
};

/// Stands in a formula for a ReportInvalid, which needs the record of the kernel that runs it.
template <Requirement R>
struct CheckValue {
  __attribute__((host, device)) static ReportInvalid<R> reporter(Fault* fault) { return {fault}; }
};

}  // namespace tensorkit::detail

#if defined(__clang__)
#pragma clang attribute pop
#endif
#pragma GCC diagnostic pop
