#pragma once

// For tests that are written once and compiled for each back end.

#include <type_traits>
#include <vector>

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/tensorkit.hpp>

#include "support/values.hpp"

// Catch2 puts `#pragma nv_diagnostic push` and `pop` around each assertion. With those in templates, nvcc 13.0 can loop
// for ever as it looks for the pragmas that are in force.
#if defined(__NVCC__)
#undef CATCH_INTERNAL_START_WARNINGS_SUPPRESSION
#undef CATCH_INTERNAL_STOP_WARNINGS_SUPPRESSION
#define CATCH_INTERNAL_START_WARNINGS_SUPPRESSION
#define CATCH_INTERNAL_STOP_WARNINGS_SUPPRESSION
#endif

namespace tk = tensorkit;

namespace testing {

#if defined(__CUDACC__)
using Backend = tk::Cuda;
#else
using Backend = tk::Cpu;
#endif

inline constexpr Backend backend{};

/// The exit status of a program that had no GPU to run on: SKIP_RETURN_CODE in tests/CMakeLists.txt.
inline constexpr int skipped = 77;

template <class T>
using Tensor = tk::Tensor<T, Backend>;

/// A tensor to name in decltype.
template <class T>
Tensor<T> any();

template <class T, class E>
inline constexpr bool holds = std::is_same_v<typename E::value_type, T>;

/// The elements in row-major order.
template <tk::Expression E>
Values values_of(const E& e) {
  const auto elements = e.to_vector();
  return Values(elements.begin(), elements.end());
}

/// Converts on the host, so that it costs no kernel.
template <class T>
Tensor<T> make(const Values& values, const tk::Shape& shape) {
  std::vector<T> elements;
  elements.reserve(values.size());
  for (const double value : values) elements.push_back(static_cast<T>(value));
  return tk::from_vector(elements, shape, backend);
}

template <class T = float>
Tensor<T> make(const Values& values) {
  return make<T>(values, {values.size()});
}

/// A few roundings of T.
template <class T>
inline constexpr Tolerance tolerance_of = (std::is_same_v<T, double>)         ? Tolerance{1e-13, 1e-14}
                                          : (std::is_same_v<T, float>)        ? Tolerance{2e-6, 1e-6}
                                          : (std::is_same_v<T, tk::half>)     ? Tolerance{1e-3, 1e-6}
                                          : (std::is_same_v<T, tk::bfloat16>) ? Tolerance{8e-3, 1e-6}
                                                                              : exact;

template <tk::Expression E>
void check_close(const E& e, const Values& expected, Tolerance tolerance = tolerance_of<typename E::value_type>) {
  check_values(values_of(e), expected, tolerance);
}

template <tk::Expression E>
void check_equal(const E& e, const Values& expected) {
  check_values(values_of(e), expected);
}

}  // namespace testing
