// The values and types of every pointwise op, in all types but double, which pointwise_gradient_test.cpp has.

#include <set>
#include <string>
#include <type_traits>
#include <utility>

#include "ops/pointwise_exact.hpp"
#include "ops/pointwise_table.hpp"

namespace pointwise {
namespace {

template <class R, class T, class... Groups>
void check_batch(const Batch<Groups...>& batch) {
  using X = Tensor<T>;
  const Write<R, T> write = [&](const Label& label, const Tensor<R>& out, const X& a, const X& b, const X& c) {
    out.assign(batch(label, a, b, c));
  };
  for (const Label& label : batch.labels()) {
    check_row(label, write);
    if constexpr (tk::Floating<T>) check_extreme_row(label, exact::reference<T>(label.formula), write);
    if constexpr (tk::Floating<T> && std::is_same_v<R, T>) exact::check_bounds<T>(label, write);
  }
}

struct CheckValues {
  template <class... Groups>
  void operator()(const Groups&... groups) const {
    std::set<std::pair<std::string, std::string>> checked;
    const auto check = [&]<class R, class T>() {
      if constexpr (!std::is_same_v<T, double>) {
        const bool is_new = checked.emplace(tk::detail::type_name<R>(), tk::detail::type_name<T>()).second;
        if (is_new) check_batch<R, T>(batch_of<R, T>(groups...));
      }
    };
    (Groups::for_each_type(check), ...);
  }
};

}  // namespace

TEST_CASE("every pointwise op gives PyTorch's values and types, and holds at extreme values") {
  for_each_section(CheckValues{});
}

}  // namespace pointwise
