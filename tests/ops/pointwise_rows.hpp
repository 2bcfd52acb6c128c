#pragma once

// The rows of pointwise_table.hpp, and checking their values against PyTorch's.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "support/testing.hpp"

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"

namespace pointwise {

using testing::Tensor;
using testing::Values;
using tk::bfloat16;
using tk::half;
using Int8 = std::int8_t;
using Uint8 = std::uint8_t;
using Int32 = std::int32_t;
using Int64 = std::int64_t;

/// A result of the operands' type.
struct Same {};
/// The same, but `float` for integers and bools.
struct Real {};

template <class Result, class T>
using ResultFor = std::conditional_t<
    std::is_same_v<Result, Same>, T,
    std::conditional_t<std::is_same_v<Result, Real>, std::conditional_t<tk::Floating<T>, T, float>, Result>>;

/// How a row may differ from PyTorch, beyond a few roundings of its result.
enum Leeway : std::uint8_t {
  strict,
  any_zero,  // It chooses between zeros, whose sign is then open.
  cancels,   // It subtracts nearly equal terms, so a few roundings of 1 are allowed too.
};

struct Label {
  std::string formula;
  Leeway leeway;
  std::size_t group;
  std::size_t row;

  std::string key(const std::string& suffix) const {
    std::string result = formula + ":" + suffix;
    std::erase(result, ' ');
    return result;
  }
};

template <class F>
struct Row {
  const char* formula;
  F function;
  Leeway leeway = strict;

  template <class X>
  auto operator()(const X& a, [[maybe_unused]] const X& b, [[maybe_unused]] const X& c) const {
    if constexpr (std::is_invocable_v<F, X>) {
      return function(a);
    } else if constexpr (std::is_invocable_v<F, X, X>) {
      return function(a, b);
    } else {
      return function(a, b, c);
    }
  }
};

template <class F>
Row(const char*, F, Leeway = strict) -> Row<F>;

/// One of its operands, chosen at run time, so that the rows of a group share a kernel. The others get a gradient of
/// zero, which they must keep whatever their own derivatives are.
struct Pick : tk::PointwiseOp {
  static constexpr bool chooses = true;

  std::size_t chosen;

  template <class V, class... Vs>
  __attribute__((host, device)) V operator()(V result, Vs... others) const {
    [[maybe_unused]] std::size_t index = 0;
    ((result = ++index == chosen ? others : result), ...);
    return result;
  }

  template <class V, class... Vs>
  __attribute__((host, device)) auto backward(V grad, V /*y*/, Vs... /*operands*/) const {
    std::size_t index = 0;
    return tk::Gradients<V, sizeof...(Vs)>{{(index++ == chosen ? grad : Vs(0))...}};
  }
};

template <class Result, class T, class R>
constexpr void require_result_type() {
  using Actual = typename std::invoke_result_t<R, Tensor<T>, Tensor<T>, Tensor<T>>::value_type;
  static_assert(std::is_same_v<Actual, ResultFor<Result, T>>);
}

template <class Result, class Types, class... Rows>
struct Group;

template <class Result, class... Ts, class... Rows>
struct Group<Result, std::tuple<Ts...>, Rows...> {
  std::tuple<Rows...> rows;

  /// This group if it takes operands of T to results of R, as a tuple.
  template <class R, class T>
  auto if_from() const {
    if constexpr ((std::is_same_v<T, Ts> || ...) && std::is_same_v<R, ResultFor<Result, T>>) {
      (require_result_type<Result, T, Rows>(), ...);
      // Integers tell Same from Real, and cost no kernel here.
      if constexpr (std::is_same_v<T, double>) (require_result_type<Result, Int8, Rows>(), ...);
      return std::tuple<Group>(*this);
    } else {
      return std::tuple<>();
    }
  }

  /// Calls `visit.operator()<R, T>()` for each type of operand.
  template <class Visit>
  static void for_each_type(const Visit& visit) {
    (visit.template operator()<ResultFor<Result, Ts>, Ts>(), ...);
  }

  void list(std::size_t group, std::vector<Label>& labels) const {
    std::size_t row = 0;
    std::apply([&](const Rows&... each) { (labels.push_back({each.formula, each.leeway, group, row++}), ...); }, rows);
  }

  template <class X>
  auto operator()(std::size_t row, const X& a, const X& b, const X& c) const {
    return std::apply([&](const Rows&... each) { return tk::map(Pick{{}, row}, each(a, b, c)...); }, rows);
  }
};

template <class Result, class... Ts, class... Rows>
Group<Result, std::tuple<Ts...>, Rows...> group(const Rows&... rows) {
  return {{rows...}};
}

/// The groups of a section that take one type of operand to one type of result.
template <class... Groups>
struct Batch {
  std::tuple<Groups...> groups;

  std::vector<Label> labels() const {
    std::vector<Label> result;
    std::size_t index = 0;
    std::apply([&](const Groups&... each) { (each.list(index++, result), ...); }, groups);
    return result;
  }

  /// The expression of one row.
  template <class X>
  auto operator()(const Label& label, const X& a, const X& b, const X& c) const {
    return std::apply(
        [&](const Groups&... each) { return tk::map(Pick{{}, label.group}, each(label.row, a, b, c)...); }, groups);
  }
};

template <class... Groups>
Batch<Groups...> as_batch(const std::tuple<Groups...>& groups) {
  return {groups};
}

template <class R, class T, class... Groups>
auto batch_of(const Groups&... groups) {
  return as_batch(std::tuple_cat(groups.template if_from<R, T>()...));
}

using Operands = std::array<Values, 3>;

/// The 67 values of a, b and c.
template <class T>
Operands operands_of() {
  const auto read = [](const std::string& name) {
    return testing::recorded("pointwise", name + ":" + tk::detail::type_name<T>()).values;
  };
  return {read("a"), read("b"), read("c")};
}

/// Checks one result of type T, and the signs of its zeros.
template <class T>
void check_result(const Values& actual, const Label& label, const char* operand_type) {
  const testing::Recorded& recorded = testing::recorded("pointwise", label.key(operand_type));
  CHECK(recorded.type == tk::detail::type_name<T>());
  Values expected = recorded.values;
  testing::Tolerance tolerance = testing::tolerance_of<T>;
  if constexpr (tk::Floating<T>) {
    if (label.leeway != cancels) tolerance.absolute = static_cast<double>(std::numeric_limits<T>::min());
    for (double& value : expected) value = static_cast<T>(value);  // Only 9 digits were recorded.
  }
  testing::check_values(actual, expected, tolerance);
  for (std::size_t i = 0; i < actual.size() && label.leeway == strict; ++i) {
    INFO("the sign of element " << i);
    if (actual[i] == 0 && expected[i] == 0) CHECK(std::signbit(actual[i]) == std::signbit(expected[i]));
  }
}

/// `values` in every third element of a buffer, from its end.
template <class T>
Tensor<T> scattered(const Values& values) {
  Values buffer(3 * values.size());
  for (std::size_t i = 0; i < values.size(); ++i) buffer[buffer.size() - 1 - 3 * i] = values[i];
  return testing::make<T>(buffer).flip(0).slice(0, 0, tk::end, 3);
}

/// `write(label, out, a, b, c)` assigns a row's result to `out`.
template <class R, class T>
using Write = std::function<void(const Label&, const Tensor<R>&, const Tensor<T>&, const Tensor<T>&, const Tensor<T>&)>;

/// Checks a row against PyTorch, and that neither strides nor writing over an operand change a value.
template <class R, class T>
void check_row(const Label& label, const Write<R, T>& write) {
  INFO(label.formula << " on " << tk::detail::type_name<T>());
  const auto [a, b, c] = operands_of<T>();
  const auto dense = testing::make<R>(Values(a.size()));
  write(label, dense, testing::make<T>(a), testing::make<T>(b), testing::make<T>(c));
  const Values actual = testing::values_of(dense);
  check_result<R>(actual, label, tk::detail::type_name<T>());

  const auto strided = scattered<R>(Values(a.size()));
  write(label, strided, scattered<T>(a), testing::make<T>(b), scattered<T>(c));
  testing::check_equal(strided, actual);

  if constexpr (std::is_same_v<R, T>) {
    const auto in_place = testing::make<T>(a);
    write(label, in_place, in_place, scattered<T>(b), testing::make<T>(c));
    testing::check_equal(in_place, actual);
  }
}

}  // namespace pointwise

#pragma GCC diagnostic pop
