#pragma once

// The ops that tensors and expressions also have as members, as in `x.sum(1)`.

#include <tensorkit/core/shape.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/tensor/dims.hpp>

namespace tensorkit::detail {

/// The ops are defined after tensors are, so their arguments must find them. A member of the same name would prevent
/// that, unless a using-declaration names one of these first.
namespace later {

void all() = delete;
void amax() = delete;
void amin() = delete;
void any() = delete;
void argmax() = delete;
void argmin() = delete;
void count_nonzero() = delete;
void index() = delete;
void logsumexp() = delete;
void max() = delete;
void mean() = delete;
void min() = delete;
void nanmean() = delete;
void nansum() = delete;
void norm() = delete;
void prod() = delete;
void repeat() = delete;
void stddev() = delete;
void sum() = delete;
void var() = delete;

}  // namespace later

template <class Self>
class MemberOps : public ExpressionBase {  // NOLINT(bugprone-crtp-constructor-accessibility): aggregates construct it.
 public:
  auto sum(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::sum;
    return sum(self(), dims, keep);
  }
  auto nansum(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::nansum;
    return nansum(self(), dims, keep);
  }
  auto prod(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::prod;
    return prod(self(), dims, keep);
  }
  auto mean(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::mean;
    return mean(self(), dims, keep);
  }
  auto nanmean(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::nanmean;
    return nanmean(self(), dims, keep);
  }
  auto amin(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::amin;
    return amin(self(), dims, keep);
  }
  auto amax(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::amax;
    return amax(self(), dims, keep);
  }
  auto argmin(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::argmin;
    return argmin(self(), dims, keep);
  }
  auto argmax(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::argmax;
    return argmax(self(), dims, keep);
  }
  auto any(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::any;
    return any(self(), dims, keep);
  }
  auto all(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::all;
    return all(self(), dims, keep);
  }
  auto count_nonzero(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::count_nonzero;
    return count_nonzero(self(), dims, keep);
  }
  auto logsumexp(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::logsumexp;
    return logsumexp(self(), dims, keep);
  }
  auto var(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::var;
    return var(self(), dims, keep);
  }
  auto var(const Dims& dims, VarOptions options, KeepDim keep = dropdim) const {
    using later::var;
    return var(self(), dims, options, keep);
  }
  auto var(VarOptions options) const {
    using later::var;
    return var(self(), options);
  }
  auto std(const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::stddev;
    return stddev(self(), dims, keep);
  }
  auto std(const Dims& dims, VarOptions options, KeepDim keep = dropdim) const {
    using later::stddev;
    return stddev(self(), dims, options, keep);
  }
  auto std(VarOptions options) const {
    using later::stddev;
    return stddev(self(), options);
  }
  auto min(const auto&... dim_and_keep) const {
    using later::min;
    return min(self(), dim_and_keep...);
  }
  auto max(const auto&... dim_and_keep) const {
    using later::max;
    return max(self(), dim_and_keep...);
  }
  auto norm(double p = 2, const Dims& dims = all_dims, KeepDim keep = dropdim) const {
    using later::norm;
    return norm(self(), p, dims, keep);
  }
  auto repeat(const Shape& repeats) const {
    using later::repeat;
    return repeat(self(), repeats);
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace tensorkit::detail
