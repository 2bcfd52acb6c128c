#pragma once

// The equation of `einsum`, as a label for each dimension.

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tensorkit/core/error.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

/// A letter is its own label. The dimensions under an ellipsis are '0' for the last, '1' for the one before, and so on.
using Labels = std::string;

inline bool has_label(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// Those of `labels` that are among `others`, or with `wanted` false that are not.
inline Labels labels_among(const Labels& labels, const Labels& others, bool wanted = true) {
  Labels result;
  for (const char label : labels) result.append(has_label(others, label) == wanted ? 1 : 0, label);
  return result;
}

class Equation {
 public:
  Equation(std::string_view text, std::span<const Shape> shapes) : text_(text) {
    std::erase(text_, ' ');
    const std::size_t arrow = text_.find("->");
    const std::string left = text_.substr(0, arrow) + ',';
    if (const auto terms = std::count(left.begin(), left.end(), ','); terms != std::ssize(shapes))
      refuse("it has " + std::to_string(terms) + " terms, for " + std::to_string(shapes.size()) + " operands");
    int broadcast = 0;
    std::size_t start = 0;
    for (const Shape& shape : shapes) {
      const std::string term = left.substr(start, left.find(',', start) - start);
      const int rest = shape.size() - static_cast<int>(labels_of(term, 0).size());
      inputs.push_back(labels_of(term, rest));
      if (std::ssize(inputs.back()) != shape.size())
        fail<ShapeError>("einsum", "the term '", term, "' does not fit shape ", shape);
      broadcast = std::max(broadcast, rest);
      start += term.size() + 1;
    }
    output = labels_of(arrow == Labels::npos ? implicit_output(left) : text_.substr(arrow + 2), broadcast);
    for (const char label : output) {
      if (output.find(label) != output.rfind(label)) refuse(std::string("its result has '") + label + "' twice");
      if (label >= 'A' && !has_label(left, label)) refuse(std::string("no operand has '") + label + "'");
    }
  }

  std::vector<Labels> inputs;
  Labels output;

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    fail<ValueError>("einsum", "'", text_, "' is not valid: ", cause);
  }

  static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

  /// Any ellipsis, and then the letters that occur once, in alphabetical order.
  static std::string implicit_output(const std::string& terms) {
    std::string result = "...";
    for (char c = 'A'; c <= 'z'; ++c)
      result.append(is_letter(c) && std::count(terms.begin(), terms.end(), c) == 1 ? 1 : 0, c);
    return result;
  }

  /// An ellipsis stands for `count` dimensions.
  Labels labels_of(std::string_view term, int count) const {
    const std::size_t ellipsis = term.find("...");
    Labels labels;
    for (std::size_t i = 0; i < term.size(); i += i == ellipsis ? 3 : 1) {
      if (i == ellipsis) {
        for (int d = count; d-- > 0;) labels += static_cast<char>('0' + d);
      } else if (is_letter(term[i])) {
        labels += term[i];
      } else {
        refuse("a term may have only letters and one ellipsis");
      }
    }
    return labels;
  }

  std::string text_;
};

}  // namespace tensorkit::detail
