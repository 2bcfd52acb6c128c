#pragma once

#include <type_traits>

#include <tensorkit/core/element.hpp>

namespace tensorkit {
namespace detail {

struct ExpressionBase {};

}  // namespace detail

/// A tensor, or a lazy formula over tensors.
template <class E>
concept Expression = std::is_base_of_v<detail::ExpressionBase, std::remove_cvref_t<E>>;

/// What a pointwise op accepts.
template <class T>
concept Operand = Expression<T> || Scalar<T>;

/// The arguments of a pointwise op, of which at least one is not a scalar.
template <class... Ts>
concept Operands = (Operand<Ts> && ...) && (Expression<Ts> || ...);

}  // namespace tensorkit
