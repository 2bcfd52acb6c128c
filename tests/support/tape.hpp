#pragma once

// Reverse-mode differentiation of single doubles, as a reference that knows nothing of shapes or stages.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "support/values.hpp"

namespace testing {

class Tape {
 public:
  /// The position of a number on the tape.
  using Id = std::size_t;
  /// Each operand, with the derivative by it.
  using Partials = std::vector<std::pair<Id, double>>;

  Id add(double value, const Partials& partials = {}) {
    partials_.insert(partials_.end(), partials.begin(), partials.end());
    ends_.push_back(partials_.size());
    values_.push_back(value);
    largest_ = std::max(largest_, std::abs(value));
    return values_.size() - 1;
  }

  double operator[](Id id) const { return values_[id]; }

  /// The derivative of the sum of `cotangent[i] * results[i]` by every number.
  Values gradients(const std::vector<Id>& results, const Values& cotangent) {
    Values found(values_.size());
    for (std::size_t i = 0; i < results.size(); ++i) found[results[i]] += cotangent[i];
    for (Id id = values_.size(); id-- > 0;) {
      largest_ = std::max(largest_, std::abs(found[id]));
      for (std::size_t p = id == 0 ? 0 : ends_[id - 1]; p < ends_[id]; ++p) {
        found[partials_[p].first] += found[id] * partials_[p].second;
      }
    }
    return found;
  }

  /// The largest magnitude of any value or gradient so far, by which rounding errors scale.
  double largest() const { return largest_; }

 private:
  Values values_;
  Partials partials_;
  std::vector<std::size_t> ends_;
  double largest_ = 1;
};

}  // namespace testing
