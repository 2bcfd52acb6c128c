#pragma once

// Lays out values that are already on the host, by the rules of PyTorch's printing.

#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit {

/// How a tensor is printed. The names and defaults are those of torch.set_printoptions.
struct PrintOptions {
  int precision = 4;                  ///< Digits after the point.
  std::int64_t threshold = 1000;      ///< A tensor with more elements than this is summarised.
  std::int64_t edgeitems = 3;         ///< A summary shows this many items at each end of a dimension.
  int linewidth = 80;                 ///< Rows are wrapped to about this many characters.
  std::optional<bool> sci_mode = {};  ///< Scientific notation; by default, the values decide.
};

namespace detail {

inline constexpr int max_print_precision = 100;

inline void check_print_options(const PrintOptions& options) {
  if (options.precision < 0 || options.precision > max_print_precision) {
    throw ValueError("to_string: precision " + std::to_string(options.precision) + " is not in [0, " +
                     std::to_string(max_print_precision) + "]");
  }
  if (options.edgeitems < 1) {
    throw ValueError("to_string: edgeitems " + std::to_string(options.edgeitems) + " is less than 1");
  }
}

/// Whether the middle of a dimension gives way to "...", in a tensor of `numel` elements.
inline bool is_elided(std::int64_t extent, std::int64_t numel, const PrintOptions& options) {
  return numel > options.threshold && extent - options.edgeitems > options.edgeitems;
}

/// The elements that are shown, as text in row-major order, and the width that they are padded to.
struct PrintCells {
  std::vector<std::string> texts;
  std::size_t width = 1;

  /// Infinities, NaNs and floating zeros do not widen the columns.
  void add(const std::string& text, bool sets_width = true) {
    texts.push_back(text);
    if (sets_width && text.size() > width) width = text.size();
  }
};

/// Not snprintf, which would follow the locale.
inline std::string format_real(double value, std::chars_format notation, int precision) {
  if (std::isnan(value)) return "nan";
  char text[std::numeric_limits<double>::max_exponent10 + max_print_precision + 8];
  return {text, std::to_chars(text, text + sizeof(text), value, notation, precision).ptr};
}

/// All the values share a notation: "1." if they are whole, "1.0000e-05" if their range is wide, else "1.5000".
inline PrintCells format_reals(const std::vector<double>& values, const PrintOptions& options) {
  const auto is_ordinary = [](double value) { return std::isfinite(value) && value != 0; };
  double smallest = std::numeric_limits<double>::infinity();
  double largest = 0;
  bool whole = true;
  for (const double value : values) {
    if (!is_ordinary(value)) continue;
    smallest = std::fmin(smallest, std::fabs(value));
    largest = std::fmax(largest, std::fabs(value));
    whole = whole && value == std::ceil(value);
  }
  const bool scientific = options.sci_mode.value_or(largest / smallest > 1000 || largest > 1e8 || smallest < 1e-4);

  PrintCells cells;
  for (const double value : values) {
    std::string text;
    if (scientific) {
      text = format_real(value, std::chars_format::scientific, options.precision);
    } else {
      text = format_real(value, std::chars_format::fixed, whole ? 0 : options.precision);
      if (whole && std::isfinite(value)) text += '.';
    }
    cells.add(text, is_ordinary(value));
  }
  return cells;
}

/// Builds the text "tensor([[1, 2], ...], dtype=...)".
class PrintLayout {
 public:
  PrintLayout(const Shape& shape, const PrintCells& cells, const PrintOptions& options)
      : shape_(shape), extents_(shape.begin(), shape.end()), cells_(cells), options_(options) {}

  /// Like PyTorch, leaves out a device and a type that a reader would assume.
  std::string finish(std::string_view type, const std::string& device) && {
    const bool is_empty = shape_.numel() == 0;
    if (is_empty) {
      text_ += "[]";
    } else {
      append_block(0);
    }
    // PyTorch counts two more than the line holds.
    line_length_ = text_.size() - (text_.rfind('\n') + 1) + 2;
    if (device != "cpu") append_suffix("device='" + device + "'");
    if (is_empty && extents_.size() != 1) {
      const std::string extents = to_string(shape_);
      append_suffix("size=(" + extents.substr(1, extents.size() - 2) + ")");
    }
    const bool is_implied = type == "float32" || (!is_empty && (type == "int64" || type == "bool"));
    if (!is_implied) append_suffix("dtype=" + std::string(type));
    return text_ + ")";
  }

 private:
  static constexpr std::string_view prefix = "tensor(";

  void append_cell() {
    const std::string& cell = cells_.texts[next_cell_++];
    if (cell.size() < cells_.width) text_.append(cells_.width - cell.size(), ' ');
    text_ += cell;
  }

  void append_block(std::size_t dim) {
    if (dim == extents_.size()) {
      append_cell();
      return;
    }
    const std::size_t inner_dims = extents_.size() - dim - 1;
    const std::size_t indent = prefix.size() + dim;
    const std::int64_t fit =
        (options_.linewidth - static_cast<std::int64_t>(indent)) / static_cast<std::int64_t>(cells_.width + 2);
    const std::int64_t items_per_line = inner_dims == 0 && fit > 1 ? fit : 1;
    const bool elided = is_elided(extents_[dim], shape_.numel(), options_);
    const std::int64_t items = elided ? 2 * options_.edgeitems + 1 : extents_[dim];

    text_ += '[';
    for (std::int64_t i = 0; i < items; ++i) {
      if (i % items_per_line != 0) {
        text_ += ", ";
      } else if (i != 0) {
        text_.append(",").append(inner_dims == 0 ? 1 : inner_dims, '\n').append(indent + 1, ' ');
      }
      if (elided && i == options_.edgeitems) {
        text_ += inner_dims == 0 ? " ..." : "...";
      } else {
        append_block(dim + 1);
      }
    }
    text_ += ']';
  }

  void append_suffix(const std::string& suffix) {
    line_length_ += suffix.size() + 2;
    if (static_cast<std::int64_t>(line_length_) > options_.linewidth) {
      text_.append(",\n").append(prefix.size(), ' ');
      line_length_ = prefix.size() + suffix.size();
    } else {
      text_ += ", ";
    }
    text_ += suffix;
  }

  const Shape& shape_;
  std::vector<std::int64_t> extents_;
  const PrintCells& cells_;
  const PrintOptions& options_;
  std::string text_{prefix};
  std::size_t next_cell_ = 0;
  std::size_t line_length_ = 0;
};

}  // namespace detail
}  // namespace tensorkit
