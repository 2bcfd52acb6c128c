#pragma once

// The ops of random programs. A program is chosen at run time, so all its values need one type: a slot that may depend
// on a variable, and may lead to the stages of any of these ops.

#include <cstdint>

#include "support/testing.hpp"

namespace testing::program_ops {

inline constexpr auto stage = [](const auto& e) { return e.reshape(e.shape()); };
inline constexpr auto difference = [](const auto& a, const auto& b) { return stage(a - b); };
inline constexpr auto product_plus = [](const auto& a, const auto& b) { return stage(a * b + a); };
inline constexpr auto greater_or_twice = [](const auto& a, const auto& b) { return stage(tk::where(a > b, a, b + b)); };
inline constexpr auto squashed = [](const auto& a) { return stage(tk::tanh(a)); };
inline constexpr auto constant = [](const auto& a) { return stage(tk::detach(a)); };
inline constexpr auto total = [](const auto& a, const tk::Dims& dims) { return tk::sum(a, dims, tk::keepdim); };
inline constexpr auto greatest = [](const auto& a, const tk::Dims& dims) { return tk::amax(a, dims, tk::keepdim); };
inline constexpr auto place_of_greatest = [](const auto& a, const tk::Dims& dims) {
  return stage(tk::cast<double>(tk::argmax(a, dims, tk::keepdim)));
};
inline constexpr auto softmax = [](const auto& a, int dim) { return tk::softmax(a, dim); };
inline constexpr auto rolled = [](const auto& a, int dim) { return stage(tk::roll(a, 1, dim)); };
inline constexpr auto joined = [](const auto& a, const auto& b, int dim) { return stage(tk::cat({a, b}, dim)); };
inline constexpr auto padded = [](const auto& a) { return stage(tk::pad(a, {2, 1})); };
inline constexpr auto selected = [](const auto& a, int dim, const Tensor<std::int64_t>& index) {
  return stage(tk::index_select(a, dim, index));
};

template <class... Es>
using LeadingTo = tk::Lazy<tk::detail::Slot<double>, Backend, tk::detail::Union<tk::detail::StagesOf<Es>...>, 1>;

/// Only named in decltype.
template <class = void>
const LeadingTo<>& x();

using Any = LeadingTo<decltype(stage(x())), decltype(difference(x(), x())), decltype(product_plus(x(), x())),
                      decltype(greater_or_twice(x(), x())), decltype(squashed(x())), decltype(constant(x())),
                      decltype(total(x(), 0)), decltype(greatest(x(), 0)), decltype(place_of_greatest(x(), 0)),
                      decltype(softmax(x(), 0)), decltype(rolled(x(), 0)), decltype(joined(x(), x(), 0)),
                      decltype(padded(x())), decltype(selected(x(), 0, any<std::int64_t>()))>;

/// `e` must be the result of a stage, which is where a slot's dependence on a variable is looked up.
template <class E>
Any as_any(const E& e) {
  return tk::detail::retyped<Any>(e);
}

}  // namespace testing::program_ops
