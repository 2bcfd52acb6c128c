#pragma once

// Formatters for the fmt library, which the rest of tensorkit does not need.

#include <string>

#include <fmt/format.h>

#include <tensorkit/tensorkit.hpp>

/// Tensors and expressions take `{:[.precision][e|f]}`, where e forces scientific notation and f forbids it.
template <tensorkit::Expression E>
struct fmt::formatter<E, char> {
  constexpr auto parse(fmt::format_parse_context& context) {
    auto next = context.begin();
    const auto next_is_in = [&](char low, char high) { return next != context.end() && low <= *next && *next <= high; };
    if (next_is_in('.', '.')) {
      ++next;
      if (!next_is_in('0', '9')) throw fmt::format_error("a tensor's precision must be a number, as in {:.2}");
      for (options_.precision = 0; next_is_in('0', '9'); ++next) {
        options_.precision = options_.precision * 10 + (*next - '0');
        if (options_.precision > tensorkit::detail::max_print_precision) {
          throw fmt::format_error("a tensor's precision is too large");
        }
      }
    }
    if (next_is_in('e', 'f')) options_.sci_mode = *next++ == 'e';
    if (next != context.end() && *next != '}') throw fmt::format_error("a tensor's format is {:[.precision][e|f]}");
    return next;
  }

  auto format(const E& e, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", tensorkit::to_string(e, options_));
  }

 private:
  tensorkit::PrintOptions options_;
};

/// A shape is formatted as the string "[2, 3]".
template <>
struct fmt::formatter<tensorkit::Shape> : fmt::formatter<fmt::string_view> {
  auto format(const tensorkit::Shape& shape, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(tensorkit::to_string(shape), context);
  }
};

/// The 16-bit floats take the formats of `float`.
template <tensorkit::detail::NarrowFloat T>
struct fmt::formatter<T, char> : fmt::formatter<float> {
  auto format(T value, fmt::format_context& context) const {
    return fmt::formatter<float>::format(static_cast<float>(value), context);
  }
};
