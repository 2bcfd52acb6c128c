#pragma once

// The element types, the types that they compute in, and promotion among them.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/core/half.hpp>

namespace tensorkit {
namespace detail {

template <class T, class... Candidates>
concept OneOf = (std::same_as<T, Candidates> || ...);

template <class T>
concept Float16 = OneOf<T, half, bfloat16>;

}  // namespace detail

template <class T>
concept Floating = detail::OneOf<T, half, bfloat16, float, double>;

/// A signed or unsigned integer of 8 to 64 bits.
template <class T>
concept Integer = detail::OneOf<T, signed char, short, int, long, long long, unsigned char, unsigned short, unsigned,
                                unsigned long, unsigned long long>;

/// What a tensor can hold.
template <class T>
concept Element = std::same_as<T, bool> || Integer<T> || Floating<T>;

/// A C++ number as an operand. Like Python's, it is weak: its kind takes part in promotion, but not its width.
template <class T>
concept Scalar = std::is_arithmetic_v<T> || detail::Float16<T>;

namespace detail {

template <std::size_t Bytes>
using SignedOf = std::conditional_t<
    Bytes == 1, std::int8_t,
    std::conditional_t<Bytes == 2, std::int16_t, std::conditional_t<Bytes == 4, std::int32_t, std::int64_t>>>;

template <class T>
struct ComputeOf : std::conditional<Float16<T>, float, T> {};

// `long` and `long long` are one type to the kernels.
template <Integer T>
struct ComputeOf<T>
    : std::conditional<std::is_signed_v<T>, SignedOf<sizeof(T)>, std::make_unsigned_t<SignedOf<sizeof(T)>>> {};

/// The type in which values of T are computed and kept between stages.
template <class T>
using Compute = typename ComputeOf<T>::type;

/// T without the aliases that it was spelled through; see LazyOf. A class keeps the arguments of its first mention.
template <class T>
struct Plain {
  using type = T;
};

template <class... Ts>
inline constexpr bool are_mentioned = ((sizeof(Plain<Ts>) > 0) && ...);  // NOLINT(bugprone-sizeof-expression)

static_assert(are_mentioned<bool, signed char, short, int, long, long long, unsigned char, unsigned short, unsigned,
                            unsigned long, unsigned long long, half, bfloat16, float, double>);

/// Values convert implicitly only to a kind at least as high.
enum class Kind : std::uint8_t { boolean, integer, floating };

template <class T>
inline constexpr Kind kind_of = std::is_same_v<T, bool> ? Kind::boolean
                                : std::is_integral_v<T> ? Kind::integer
                                                        : Kind::floating;

template <class A, class B>
constexpr auto promoted() {
  if constexpr (kind_of<A> != kind_of<B>) {
    return std::conditional_t<(kind_of<A> > kind_of<B>), A, B>{};
  } else if constexpr (Float16<A> && Float16<B> && !std::is_same_v<A, B>) {
    return float{};
  } else if constexpr (kind_of<A> == Kind::integer && std::is_signed_v<A> != std::is_signed_v<B>) {
    constexpr std::size_t for_a = sizeof(A) * (std::is_signed_v<A> ? 1 : 2);
    constexpr std::size_t for_b = sizeof(B) * (std::is_signed_v<B> ? 1 : 2);
    return SignedOf<(for_a > for_b ? for_a : for_b)>{};
  } else {
    return std::conditional_t<(sizeof(A) >= sizeof(B)), A, B>{};
  }
}

/// PyTorch's promotion of two tensors.
template <class A, class B>
using Promoted = decltype(promoted<A, B>());

/// The type that a scalar of type S gives a result when no tensor is of its kind or higher.
template <class S>
using DefaultOfKind = std::conditional_t<kind_of<S> == Kind::boolean, bool,
                                         std::conditional_t<kind_of<S> == Kind::integer, std::int64_t, float>>;

template <class T>
using AtLeastFloating = std::conditional_t<Floating<T>, T, float>;

template <Element T>
constexpr const char* type_name() {
  if constexpr (std::is_same_v<T, bool>) {
    return "bool";
  } else if constexpr (std::is_same_v<T, bfloat16>) {
    return "bfloat16";
  } else if constexpr (Floating<T>) {
    return sizeof(T) == 2 ? "float16" : sizeof(T) == 4 ? "float32" : "float64";
  } else {
    const char* name = sizeof(T) == 1 ? "uint8" : sizeof(T) == 2 ? "uint16" : sizeof(T) == 4 ? "uint32" : "uint64";
    return std::is_signed_v<T> ? name + 1 : name;
  }
}

}  // namespace detail
}  // namespace tensorkit
