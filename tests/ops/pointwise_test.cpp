// The values and types of every pointwise op, in all types but double, which pointwise_gradient_test.cpp has.

#include <type_traits>

#include "ops/pointwise_table.hpp"

namespace pointwise {
namespace {

struct CheckValues {
  template <class Result, class... Ts, class... Rows>
  void operator()(Group<Result, Ts...> /*group*/, const Rows&... rows) const {
    (check_in<Result, Ts>(rows...), ...);
    // What tells Same from Real, at no kernel's cost.
    if constexpr ((std::is_same_v<Ts, double> || ...)) (require_result_type<Result, Int8, Rows>(), ...);
  }

  template <class Result, class T, class... Rows>
  static void check_in([[maybe_unused]] const Rows&... rows) {
    if constexpr (!std::is_same_v<T, double>) check_rows({rows.label()...}, writer<Result, T>(rows...));
  }
};

}  // namespace

TEST_CASE("every pointwise op gives PyTorch's values and types") { for_each_group(CheckValues{}); }

}  // namespace pointwise
