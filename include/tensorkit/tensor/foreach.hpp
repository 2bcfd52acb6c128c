#pragma once

// foreach_assign and foreach_reduce: one formula over lists of tensors of different shapes.

#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/list_evaluation.hpp>
#include <tensorkit/tensor/profile.hpp>

namespace tensorkit {
namespace detail {

template <class List>
using ItemOf = std::remove_cvref_t<decltype(*std::data(std::declval<const List&>()))>;

}  // namespace detail

/// A contiguous range of tensors, such as a `std::vector`, a `std::array` or a `std::span`.
template <class List>
concept TensorList = requires(const List& list) {
  std::size(list);
  requires detail::is_tensor<detail::ItemOf<List>>;
};

/// The same, or such a range of scalars.
template <class List>
concept OperandList = TensorList<List> || (!Expression<List> && requires(const List& list) {
                        std::size(list);
                        requires Scalar<detail::ItemOf<List>>;
                      });

/// The outputs of a `foreach_assign`, made by `tie`. It refers to the lists, and does not copy them.
template <class... Tensors>
struct TiedLists {
  std::tuple<std::span<const Tensors>...> lists;
};

template <TensorList First, TensorList... Rest>
auto tie(const First& first, const Rest&... rest) {
  return TiedLists<detail::ItemOf<First>, detail::ItemOf<Rest>...>{{first, rest...}};
}

namespace detail {

template <class T, class B>
ListItem list_item(const char* op, const Tensor<T, B>& tensor, const B& backend) {
  require_defined(op, tensor);
  require_same_backend(op, backend, tensor.backend());
  return {Internals::storage(tensor).get(), reinterpret_cast<std::int64_t>(Internals::data(tensor)), sizeof(T),
          &tensor.shape(), &tensor.strides()};
}

template <Scalar S, class B>
ListItem list_item(const char* /*op*/, S scalar, const B& /*backend*/) {
  static_assert(sizeof(S) <= sizeof(std::int64_t), "a list of scalars holds numbers of at most 64 bits");
  return {nullptr, math::bit_cast<SignedOf<sizeof(S)>>(scalar), 0, nullptr, nullptr};
}

/// What the user's function gets for an item. The mark in its type lets `eval` refuse whatever depends on it.
template <class X>
auto stand_in(const char* op, const X& item) {
  if constexpr (Scalar<X>) {
    return item;
  } else {
    auto x = retyped<LazyOf<FormulaOf<X>, typename X::backend_type, TypeSet<OfListEntry>>>(lazy(op, item));
    Internals::bound(x).slots[0].version = entry_version;
    return x;
  }
}

template <class X>
decltype(auto) without_mark(const X& x) {
  if constexpr (Scalar<X> || is_tensor<X>) {
    return x;
  } else {
    using P = Parts<X>;
    static_assert(!reads_vars<X>,
                  "the function of foreach_assign or foreach_reduce cannot read a Var: evaluate it first");
    return retyped<LazyOf<typename P::Formula, typename X::backend_type, WithoutMark<OfListEntry, typename P::Stages>,
                          P::tracked, P::from_reductions>>(x);
  }
}

/// The expressions of one entry, and the requests that point into them.
template <class... Roots>
struct EntryRoots {
  using Stages = StagesOfRoots<Roots...>;

  std::tuple<Roots...> roots;
  std::array<Request, sizeof...(Roots)> requests;
};

template <class T, class B, class Root>
Request request_for_item(const Root& root, const ListItem& out) {
  Access target;
  describe_memory(target, reinterpret_cast<const void*>(out.address), sizeof(T), *out.shape, *out.strides);
  return request_for(root, target, &copier_of<T, B>, &write_log_of(*out.storage));
}

/// Makes the results `xs` the roots that are written to the items `outs`, whose elements have the types Ts.
template <class... Ts, class B, class... Xs, std::size_t... K>
auto entry_roots(const char* op, const B& backend, const ListItem* outs, std::index_sequence<K...> /*numbers*/,
                 const Xs&... xs) {
  using Cuts = SharedCuts<B, Xs...>;
  using Entry = EntryRoots<decltype(root_for<Ts>(op, divided<Cuts>(op, xs), Shape(), backend))...>;
  auto entry =
      std::make_shared<Entry>(Entry{{root_for<Ts>(op, divided<Cuts>(op, xs), *outs[K].shape, backend)...}, {}});
  entry->requests = {request_for_item<Ts, B>(std::get<K>(entry->roots), outs[K])...};
  return entry;
}

template <class B, class... Stages>
constexpr auto instance_runner_for(TypeSet<Stages...> /*stages*/) {
  return &run_instances<B, Stages...>;
}

/// `results_of(entry)` gives an entry's results. Each entry's items start with its outputs, which have the types Ts.
template <class... Ts, class B, class Results>
void write_lists(const char* op, const B& backend, const InlineVector<ListItem, 16>& items, std::size_t width,
                 const Results& results_of) {
  const auto roots_of = [&](std::size_t entry) {
    const auto results = results_of(entry);
    return std::apply(
        [&](const auto&... xs) {
          static_assert(sizeof...(xs) == sizeof...(Ts), "the function must give one result for each list of outputs");
          return entry_roots<Ts...>(op, backend, items.begin() + entry * width, std::index_sequence_for<Ts...>(),
                                    without_mark(xs)...);
        },
        operands_in(results));
  };
  const auto build = [](const void* context, std::size_t entry) {
    const auto roots = (*static_cast<const decltype(roots_of)*>(context))(entry);
    return RequestList{roots->requests.data(), sizeof...(Ts), roots};
  };
  using Stages = typename decltype(roots_of(0))::element_type::Stages;
  const ProfiledRange range(op, &mangled_name<decltype(results_of(0))>);
  ListEvaluation<B>(op, backend, {items.begin(), static_cast<std::size_t>(items.size())}, width, sizeof...(Ts))
      .run(build, &roots_of, runner_for<B>(Stages{}), instance_runner_for<B>(Stages{}));
}

inline void require_same_length(const char* op, std::size_t a, std::size_t b) {
  if (a != b) fail<ValueError>(op, "the lists have different lengths, ", a, " and ", b);
}

}  // namespace detail

/// Assigns `f(lists[i]...)` to `outs[i]...` for each i, as if all inputs had been read first. `f` gets lazy stand-ins,
/// and is called only once for entries of the same layout, so it must depend on nothing but its arguments and captures.
template <class... Ts, Backend B, class Function, OperandList... Lists>
void foreach_assign(const TiedLists<Tensor<Ts, B>...>& outs, Function&& f, const Lists&... lists) {
  static_assert(!(std::is_const_v<Ts> || ...), "a Tensor<const T> is read-only, and cannot be assigned to");
  constexpr const char* op = "foreach_assign";
  const std::size_t count = std::get<0>(outs.lists).size();
  std::apply([&](const auto&... out) { (detail::require_same_length(op, count, out.size()), ...); }, outs.lists);
  (detail::require_same_length(op, count, std::size(lists)), ...);
  if (count == 0) return;
  const B backend = detail::place_of_results(std::get<0>(outs.lists)[0].backend());
  detail::InlineVector<detail::ListItem, 16> items;
  for (std::size_t e = 0; e < count; ++e) {
    std::apply([&](const auto&... out) { (items.push_back(detail::list_item(op, out[e], backend)), ...); }, outs.lists);
    (items.push_back(detail::list_item(op, std::data(lists)[e], backend)), ...);
  }
  detail::write_lists<Ts...>(op, backend, items, sizeof...(Ts) + sizeof...(Lists), [&]([[maybe_unused]] std::size_t e) {
    return f(detail::stand_in(op, std::data(lists)[e])...);
  });
}

/// The same with one list of outputs.
template <TensorList Outs, class Function, OperandList... Lists>
void foreach_assign(const Outs& outs, Function&& f, const Lists&... lists) {
  foreach_assign(tensorkit::tie(outs), f, lists...);
}

/// A new vector that has for each i the one value of `f(first[i], rest[i]...)`, such as a norm. `f` is called as by
/// `foreach_assign`.
template <class Function, TensorList First, OperandList... Rest>
auto foreach_reduce(Function&& f, const First& first, const Rest&... rest) {
  static constexpr const char* op = "foreach_reduce";
  using B = typename detail::ItemOf<First>::backend_type;
  const auto value_of = [&](std::size_t e) {
    const auto value = f(detail::stand_in(op, std::data(first)[e]), detail::stand_in(op, std::data(rest)[e])...);
    if (value.numel() != 1) detail::fail<ShapeError>(op, "the function gives shape ", value.shape(), ", not one value");
    return value.view({});
  };
  using T = typename decltype(value_of(0))::value_type;
  const std::size_t count = std::size(first);
  (detail::require_same_length(op, count, std::size(rest)), ...);
  const B backend = count == 0 ? B{} : detail::place_of_results(std::data(first)->backend());
  Tensor<T, B> values = empty<T>({count}, backend);
  const Shape no_dims;
  detail::ListItem out = detail::list_item(op, values, backend);
  out.shape = out.strides = &no_dims;
  detail::InlineVector<detail::ListItem, 16> items;
  for (std::size_t e = 0; e < count; ++e, out.address += out.size) {
    items.push_back(out);
    items.push_back(detail::list_item(op, std::data(first)[e], backend));
    (items.push_back(detail::list_item(op, std::data(rest)[e], backend)), ...);
  }
  detail::write_lists<T>(op, backend, items, 2 + sizeof...(Rest), value_of);
  return values;
}

}  // namespace tensorkit
