#pragma once

#include <type_traits>

namespace tensorkit::detail {

/// Distinct types, in order of first appearance.
template <class... Ts>
struct TypeSet {
  using Self = TypeSet;
};

// Only ever named in decltype.
template <class... Ts, class U>
auto operator+(TypeSet<Ts...>, std::type_identity<U>)
    -> std::conditional_t<(std::is_same_v<Ts, U> || ...), TypeSet<Ts...>, TypeSet<Ts..., U>>;

template <class... Sets>
struct UnionOf : std::type_identity<TypeSet<>> {};

template <class Set>
struct UnionOf<Set> : std::type_identity<Set> {};

template <class Set, class... Us, class... Rest>
struct UnionOf<Set, TypeSet<Us...>, Rest...> : UnionOf<decltype((Set{} + ... + std::type_identity<Us>{})), Rest...> {};

template <class... Sets>
using Union = typename UnionOf<Sets...>::type;

template <class Mark, class Set>
struct WithoutMarkOf;

template <class Mark, class... Ts>
struct WithoutMarkOf<Mark, TypeSet<Ts...>>
    : UnionOf<std::conditional_t<std::is_same_v<Ts, Mark>, TypeSet<>, TypeSet<Ts>>...> {};

template <class Mark, class... Ts>
  requires(!(std::is_same_v<Ts, Mark> || ...))
struct WithoutMarkOf<Mark, TypeSet<Ts...>> : std::type_identity<TypeSet<Ts...>> {};

template <class Mark, class Set>
using WithoutMark = typename WithoutMarkOf<Mark, typename Set::Self>::type;

}  // namespace tensorkit::detail
