// Results do not depend on threads: neither the library's nor the caller's.

#include <cmath>
#include <cstddef>
#include <thread>
#include <tuple>
#include <vector>

#if defined(_OPENMP)
#include <omp.h>
#endif

#include "support/fused_formulas.hpp"
#include "support/testing.hpp"

namespace {

using namespace testing;

/// Values whose sums depend on the order of adding.
tk::Tensor<float> inexact() {
  Values values = noise(300 * 2001);
  for (double& x : values) x = std::exp(x) * std::sin(x * 100);
  return make<float>(values, {300, 2001});
}

Values results_for(const tk::Tensor<float>& x) {
  Values all;
  for (const auto& dims : std::vector<std::vector<int>>{{0}, {1}, {0, 1}}) {
    const auto [sum, variance] = tk::eval(tk::sum(x, dims), tk::var(x, dims));
    for (const auto& result : {sum, variance, tk::eval(formulas::softmax(x, dims[0]))}) {
      const Values values = values_of(result);
      all.insert(all.end(), values.begin(), values.end());
    }
  }
  return all;
}

#if defined(_OPENMP)
TEST_CASE("any number of OpenMP threads gives the same bits", "[threads]") {
  const auto x = inexact();
  const int usual = omp_get_max_threads();
  omp_set_num_threads(1);
  const Values serial = results_for(x);
  for (const int threads : {2, 5, 16}) {
    omp_set_num_threads(threads);
    check_values(results_for(x), serial);
  }
  omp_set_num_threads(usual);
}
#endif

TEST_CASE("a pass that has kept its program gives the same bits for new tensors", "[threads]") {
  const auto x = inexact();
  const Values first = results_for(x);
  for (int call = 0; call < 2; ++call) results_for(tk::eval(x * 2));
  check_values(results_for(x.clone()), first);
}

TEST_CASE("several threads may evaluate at once", "[threads]") {
  const auto x = inexact();
  const auto shared = formulas::softmax(x);
  std::vector<Values> own(4), of_shared(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(own.size());
    for (std::size_t t = 0; t < own.size(); ++t) {
      threads.emplace_back([&, t] {
        own[t] = results_for(x.slice(0, t));
        of_shared[t] = values_of(shared);
      });
    }
  }
  for (std::size_t t = 0; t < own.size(); ++t) {
    check_values(own[t], results_for(x.slice(0, t)));
    check_values(of_shared[t], values_of(shared));
  }
}

}  // namespace
