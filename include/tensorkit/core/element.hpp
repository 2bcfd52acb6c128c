#pragma once

// The element types, the types that they compute in, and promotion among them.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <tensorkit/core/float8.hpp>
#include <tensorkit/core/half.hpp>

namespace tensorkit {
namespace detail {

template <class T, class... Candidates>
concept OneOf = (std::same_as<T, Candidates> || ...);

template <std::size_t Bytes>
using SignedOf = std::conditional_t<
    Bytes == 1, std::int8_t,
    std::conditional_t<Bytes == 2, std::int16_t, std::conditional_t<Bytes == 4, std::int32_t, std::int64_t>>>;

/// How the bits of an element are read. Files and DLPack name a type by this and its size. The first four values are
/// NumPy's letters.
enum class Encoding : char {
  boolean = 'b',
  signed_integer = 'i',
  unsigned_integer = 'u',
  floating = 'f',
  brain_floating = 'B',
  e4m3fn = '4',
  e5m2 = '5',
  other_floating = '?'  // No file format has a name for it.
};

/// Everything that the library knows about an element type. A new type is one specialisation, with these members:
///
///   Compute    The arithmetic type in which its values are computed, and kept between stages.
///   encoding   How its bits are read.
///   name       Its name in NumPy and PyTorch.
///
/// A floating type that is narrower than its `Compute` must convert to and from that, and have `std::numeric_limits`.
/// The back ends convert it one element at a time unless they know faster instructions.
template <class T>
struct ElementTraits;

template <>
struct ElementTraits<bool> {
  using Compute = bool;
  static constexpr Encoding encoding = Encoding::boolean;
  static constexpr const char* name = "bool";
};

template <OneOf<signed char, short, int, long, long long> T>
struct ElementTraits<T> {
  using Compute = SignedOf<sizeof(T)>;  // So `long` and `long long` share their kernels.
  static constexpr Encoding encoding = Encoding::signed_integer;
  static constexpr const char* name = sizeof(T) == 1   ? "int8"
                                      : sizeof(T) == 2 ? "int16"
                                      : sizeof(T) == 4 ? "int32"
                                                       : "int64";
};

template <OneOf<unsigned char, unsigned short, unsigned, unsigned long, unsigned long long> T>
struct ElementTraits<T> {
  using Compute = std::make_unsigned_t<SignedOf<sizeof(T)>>;
  static constexpr Encoding encoding = Encoding::unsigned_integer;
  static constexpr const char* name = sizeof(T) == 1   ? "uint8"
                                      : sizeof(T) == 2 ? "uint16"
                                      : sizeof(T) == 4 ? "uint32"
                                                       : "uint64";
};

template <>
struct ElementTraits<half> {
  using Compute = float;
  static constexpr Encoding encoding = Encoding::floating;
  static constexpr const char* name = "float16";
};

template <>
struct ElementTraits<bfloat16> {
  using Compute = float;
  static constexpr Encoding encoding = Encoding::brain_floating;
  static constexpr const char* name = "bfloat16";
};

template <OneOf<float8_e4m3fn, float8_e5m2> T>
struct ElementTraits<T> {
  using Compute = float;
  static constexpr Encoding encoding = T::has_infinity ? Encoding::e5m2 : Encoding::e4m3fn;
  static constexpr const char* name = T::has_infinity ? "float8_e5m2" : "float8_e4m3fn";
};

template <OneOf<float, double> T>
struct ElementTraits<T> {
  using Compute = T;
  static constexpr Encoding encoding = Encoding::floating;
  static constexpr const char* name = sizeof(T) == 4 ? "float32" : "float64";
};

}  // namespace detail

/// What a tensor can hold.
template <class T>
concept Element = requires { typename detail::ElementTraits<T>::Compute; };

template <class T>
concept Floating = Element<T> && std::is_floating_point_v<typename detail::ElementTraits<T>::Compute>;

/// A signed or unsigned integer of 8 to 64 bits.
template <class T>
concept Integer = Element<T> && !Floating<T> && !std::is_same_v<T, bool>;

/// A C++ number as an operand. Like Python's, it is weak: its kind takes part in promotion, but not its width.
template <class T>
concept Scalar = std::is_arithmetic_v<T> || Element<T>;

namespace detail {

/// A floating type that is only for storage, such as `half`. It is widened when it is read.
template <class T>
concept NarrowFloat = Floating<T> && !std::is_same_v<T, typename ElementTraits<T>::Compute>;

template <class T>
struct ComputeOf : std::type_identity<T> {};

template <Element T>
struct ComputeOf<T> : std::type_identity<typename ElementTraits<T>::Compute> {};

/// The type in which values of T are computed and kept between stages. A pack or a mask is its own.
template <class T>
using Compute = typename ComputeOf<T>::type;

/// T without the aliases that it was spelled through; see LazyOf. A class keeps the arguments of its first mention.
template <class T>
struct Plain {
  using type = T;
};

template <class... Ts>
inline constexpr bool are_mentioned = ((sizeof(Plain<Ts>) > 0) && ...);  // NOLINT(bugprone-sizeof-expression)

static_assert(
    are_mentioned<bool, signed char, short, int, long, long long, unsigned char, unsigned short, unsigned,
                  unsigned long, unsigned long long, float8_e4m3fn, float8_e5m2, half, bfloat16, float, double>);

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
  } else if constexpr (NarrowFloat<A> && NarrowFloat<B> && !std::is_same_v<A, B>) {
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
  return ElementTraits<T>::name;
}

}  // namespace detail
}  // namespace tensorkit
