#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <type_traits>
#include <vector>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/io/print_layout.hpp>
#include <tensorkit/tensor/concepts.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/tensor.hpp>

namespace tensorkit {
namespace detail {

/// The elements that are shown, in row-major order. Only those are copied, however large the tensor is.
/// `part` has been narrowed to one end of each elided dimension before `dim`, in a tensor of `numel` elements.
template <class T, class B>
std::vector<std::remove_cv_t<T>> shown_values(const Tensor<T, B>& part, int dim, std::int64_t numel,
                                              const PrintOptions& options) {
  std::int64_t blocks = 1;
  for (int d = 0; d < dim; ++d) blocks *= part.size(d);
  for (; dim < part.dim() && !is_elided(part.size(dim), numel, options); ++dim) blocks *= part.size(dim);
  if (dim == part.dim()) return part.to_vector();

  const std::int64_t edge = options.edgeitems;
  const auto head = shown_values(part.narrow(dim, 0, edge), dim + 1, numel, options);
  const auto tail = shown_values(part.narrow(dim, part.size(dim) - edge, edge), dim + 1, numel, options);
  const std::int64_t length = static_cast<std::int64_t>(head.size()) / blocks;
  std::vector<std::remove_cv_t<T>> values;
  for (std::int64_t start = 0; start < blocks * length; start += length) {
    values.insert(values.end(), head.begin() + start, head.begin() + start + length);
    values.insert(values.end(), tail.begin() + start, tail.begin() + start + length);
  }
  return values;
}

template <class T>
PrintCells format_cells(const std::vector<T>& values, const PrintOptions& options) {
  if constexpr (Floating<T>) {
    std::vector<double> reals;
    reals.reserve(values.size());
    for (const T value : values) reals.push_back(static_cast<double>(value));
    return format_reals(reals, options);
  } else {
    PrintCells cells;
    for (const T value : values) {
      if constexpr (std::is_same_v<T, bool>) {
        cells.add(value ? "True" : "False");
      } else {
        cells.add(std::to_string(value));
      }
    }
    return cells;
  }
}

}  // namespace detail

/// A tensor or an expression as PyTorch would print it. An expression is evaluated in full first.
///
///     tensor([[1.0000, 2.5000],
///             [3.0000, 4.0000]], device='cuda:0', dtype=float64)
template <Expression E>
std::string to_string(const E& e, const PrintOptions& options = {}) {
  detail::check_print_options(options);
  if constexpr (requires { e.data(); }) {
    using T = std::remove_cv_t<typename E::value_type>;
    if (!e.defined()) return "tensor(undefined)";
    const Shape shape = e.shape();
    const detail::PrintCells cells = detail::format_cells(detail::shown_values(e, 0, e.numel(), options), options);
    return detail::PrintLayout(shape, cells, options)
        .finish(detail::type_name<T>(), backend_traits<typename E::backend_type>::name(e.backend()));
  } else {
    return to_string(eval(e), options);
  }
}

/// Writes to_string(e). Being a template on the stream's traits spares other programs the inclusion of <ostream>.
template <class Traits, Expression E>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const E& e) {
  return stream << to_string(e).c_str();
}

}  // namespace tensorkit
