#pragma once

// What a row of the table is, and which element types it is compiled for.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "ops/pointwise_rows.hpp"
#include "support/testing.hpp"

namespace differential {

using testing::Recorded;
using testing::Tensor;

/// The arguments of one case, which all rows share. cases.py says what each is.
template <class T>
struct Inputs {
  Tensor<T> a, b, c, channels, features, image, kernel;
  Tensor<std::int64_t> index, list, classes;
  Tensor<bool> mask;
  int dim = 0;
  int count = 0;
  tk::Shape dims;
  tk::KeepDim keep{false};
  double order = 2;
  tk::Reduction reduction = tk::Reduction::mean;
  tk::Shape window, stride, padding, dilation, sizes;
};

/// A row for one type. `run` gives its value, and then the gradient of each variable.
template <class T>
struct Entry {
  std::string formula;
  std::size_t variables;
  std::function<std::vector<Recorded>(const Inputs<T>&)> run;
};

template <class T>
std::vector<Entry<T>>& entries() {
  static std::vector<Entry<T>> all;
  return all;
}

using Types = std::tuple<float, std::int8_t, tk::half, std::uint64_t, double, std::int32_t, bool, tk::bfloat16,
                         std::uint8_t, std::int64_t, std::uint16_t, std::int16_t, std::uint32_t>;

/// Bits, for the kinds of element that a row accepts. Where each row has one type, `in_double` makes it the one that
/// has gradients. With `of_images`, the variables are the image and the kernel.
enum Kinds : std::uint8_t {
  reals = 1,
  integers = 2,
  bools = 4,
  numbers = reals | integers,
  any = numbers | bools,
  in_double = 8,
  of_images = 16
};

template <class T>
inline constexpr unsigned kind_of = tk::Floating<T>  ? reals
                                    : tk::Integer<T> ? integers
                                                     : bools;

template <class T>
[[gnu::noinline]] Recorded record_of(const Tensor<T>& tensor) {
  return {tk::detail::type_name<T>(), tensor.shape(), testing::values_of(tensor)};
}

/// As in cases.py.
inline Tensor<double> cotangent_of(const tk::Shape& shape) {
  testing::Values values(static_cast<std::size_t>(shape.numel()));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i * 7 % 13) / 4 - 1.625;
  return testing::make<double>(values, shape);
}

/// The value of `f(xs...)`, and in double its gradients.
template <class T, class F, class... Xs>
std::vector<Recorded> results_of(const F& f, const Xs&... xs) {
  const auto y = f(xs...);
  if constexpr (std::is_same_v<decltype(y), const bool>) {
    return {{"bool", {}, {y ? 1.0 : 0.0}}};
  } else if constexpr (std::is_same_v<T, double> && sizeof...(Xs) > 0 &&
                       tk::Floating<typename decltype(y)::value_type>) {
    return std::apply([](const auto&... results) { return std::vector{record_of(results)...}; },
                      tk::eval(y, tk::vjp(f, cotangent_of(y.shape()), xs...)));
  } else {
    return {record_of(tk::eval(y))};
  }
}

/// `function` takes the inputs, and then as many of a, b and c as are to be differentiated.
template <unsigned Accepted, class F>
struct Row {
  static constexpr unsigned kinds = Accepted;
  const char* formula;
  F function;

  template <class T>
  void enter() const {
    using X = const Tensor<T>&;
    constexpr std::size_t variables = std::is_invocable_v<F, const Inputs<T>&>         ? 0
                                      : std::is_invocable_v<F, const Inputs<T>&, X>    ? 1
                                      : std::is_invocable_v<F, const Inputs<T>&, X, X> ? 2
                                                                                       : 3;
    enter<T>(std::make_index_sequence<variables>{});
  }

  template <class T, std::size_t... K>
  void enter(std::index_sequence<K...> /*variables*/) const {
    entries<T>().push_back({formula, sizeof...(K), [f = function](const Inputs<T>& x) {
                              return results_of<T>([&](const auto&... vs) { return f(x, vs...); },
                                                   std::get<K + ((Accepted & of_images) != 0 ? 3 : 0)>(
                                                       std::tie(x.a, x.b, x.c, x.image, x.kernel))...);
                            }});
  }
};

template <unsigned Accepted, class F>
Row<Accepted, F> row(const char* formula, const F& function) {
  return {formula, function};
}

/// A group of ops/pointwise_table.hpp, for all types of the kinds that it names.
template <class Group>
struct PointwiseRows;

template <class Result, class... Ts, class... Rows>
struct PointwiseRows<pointwise::Group<Result, std::tuple<Ts...>, Rows...>> {
  static constexpr bool has_double = (std::is_same_v<Ts, double> || ...);
  static constexpr unsigned kinds = std::is_same_v<Result, pointwise::Real> && has_double
                                        ? unsigned{any}
                                        : (kind_of<Ts> | ...) | (has_double ? unsigned{integers} : 0U);
  pointwise::Group<Result, std::tuple<Ts...>, Rows...> group;

  template <class T>
  void enter() const {
    std::vector<pointwise::Label> labels;
    group.list(0, labels);
    const std::array arities{arity_of<Rows>...};
    for (const pointwise::Label& label : labels) {
      const std::size_t arity = arities[label.row];
      // All rows of a group are one formula, so an operand that this one does not read must not widen the shape.
      entries<T>().push_back(
          {label.formula, has_double ? arity : 0, [rows = group, arity, at = label.row](const Inputs<T>& x) {
             const auto &b = arity > 1 ? x.b : x.a, &c = arity > 2 ? x.c : x.a;
             if constexpr (has_double) {
               return results_of<T>([&](const auto&... vs) { return rows(at, vs...); }, x.a, b, c);
             } else {
               return results_of<T>([&] { return rows(at, x.a, b, c); });
             }
           }});
    }
  }

  using X = Tensor<std::tuple_element_t<0, std::tuple<Ts...>>>;
  template <class R>
  static constexpr std::size_t arity_of = std::is_invocable_v<decltype(R::function), X>      ? 1
                                          : std::is_invocable_v<decltype(R::function), X, X> ? 2
                                                                                             : 3;
};

/// In place of an index into Types: each row takes a single type, and its neighbours take others.
inline constexpr int one_type_each = -1;

/// Enters the rows of a section for one type.
template <int Type, std::size_t Section>
struct Enter {
  template <class... Rows>
  void operator()(const Rows&... rows) const {
    enter_all(std::index_sequence_for<Rows...>{}, rows...);
  }

 private:
  template <std::size_t... Place, class... Rows>
  static void enter_all(std::index_sequence<Place...> /*places*/, const Rows&... rows) {
    (enter_one<Place>(rows), ...);
  }

  template <std::size_t... I>
  static constexpr std::size_t type_for(unsigned kinds, std::size_t turn, std::index_sequence<I...> /*types*/) {
    constexpr std::array all{kind_of<std::tuple_element_t<I, Types>>...};
    std::size_t i = Type == one_type_each ? 0 : static_cast<std::size_t>(Type);
    while (Type == one_type_each && ((all[i] & kinds) == 0 || turn-- > 0)) i = (i + 1) % all.size();
    return i;
  }

  template <std::size_t Place, class R>
  static void enter_one([[maybe_unused]] const R& rows) {
    if constexpr (requires { R::kinds; }) {
      constexpr std::size_t turn =
          type_for(R::kinds, Place + 5 * Section, std::make_index_sequence<std::tuple_size_v<Types>>{});
      using T = std::conditional_t<Type == one_type_each && (R::kinds & in_double) != 0, double,
                                   std::tuple_element_t<turn, Types>>;
      if constexpr ((R::kinds & kind_of<T>) != 0) rows.template enter<T>();
    } else {
      enter_one<Place>(PointwiseRows<R>{rows});
    }
  }
};

}  // namespace differential
