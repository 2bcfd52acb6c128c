#pragma once

// What the C++ side of toolbox_ops.py may use.

#include <stdexcept>
#include <vector>

#include <tensorkit/convolution.hpp>
#include <tensorkit/sort.hpp>

#include "harness.hpp"

namespace formulas {

inline constexpr Backend backend{};

/// An op that gives a tensor has made it already.
template <tk::Expression E>
auto as_new_tensor(const E& e) {
  if constexpr (requires { e.data(); }) {
    return e;
  } else {
    return tk::eval(e);
  }
}

/// By way of the host, so that it costs no kernel.
template <class T>
void hand_over(const tk::Tensor<T, Backend>& result, const tk::Tensor<double, Backend>& out) {
  if (result.shape() != out.shape()) throw std::runtime_error("the result has shape " + to_string(result.shape()));
  const auto own = result.to_vector();
  tk::copy(out, tk::from_vector(std::vector<double>(own.begin(), own.end()), out.shape()));
}

}  // namespace formulas
