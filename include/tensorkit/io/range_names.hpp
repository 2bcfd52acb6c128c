#pragma once

// What evaluations and their passes are called in a profile.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail {

constexpr bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
constexpr bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }

/// The identifiers in a mangled name, where each follows its length. The runtime's demangler would be tidier, but it
/// refuses names as long as an expression's.
inline std::vector<std::string_view> identifiers_in(std::string_view mangled) {
  std::vector<std::string_view> found;
  constexpr std::string_view digits = "0123456789";
  for (std::size_t end_of_last = 0, at = 0; (at = mangled.find_first_of(digits, at)) != std::string_view::npos;) {
    // As the 3 of "Li3E", a template's argument.
    const bool is_literal = at >= end_of_last + 2 && mangled[at - 2] == 'L' && is_lower(mangled[at - 1]);
    std::size_t length = 0;
    const char* const after = std::from_chars(&mangled[at], mangled.data() + mangled.size(), length).ptr;
    at = static_cast<std::size_t>(after - mangled.data());
    const std::string_view word = mangled.substr(at, length);
    if (is_literal || word.size() < 2 || !(is_lower(word[0]) || is_lower(word[1]) || word.starts_with("_GLOBAL"))) {
      continue;
    }
    if (word[0] == '_' && !word.starts_with("_GLOBAL")) continue;  // the end of a substitution, as in "S1_f"
    found.push_back(word);
    end_of_last = at += word.size();
  }
  return found;
}

inline std::string snake_case(std::string_view name) {
  std::string result;
  for (const char c : name) {
    if (is_upper(c) && !result.empty()) result += '_';
    result += is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return result;
}

/// `heading: a, b`, without repeats.
inline std::string listed(std::string heading, const std::vector<std::string>& names) {
  for (auto name = names.begin(); name != names.end(); ++name) {
    if (std::find(names.begin(), name, *name) == name)
      heading.append(name == names.begin() ? ": " : ", ").append(*name);
  }
  return heading;
}

/// The call and its functors and reducers, as in "assign: multiply, sigmoid".
inline std::string name_of_call(const char* op, std::string_view operand_types) {
  constexpr std::string_view structure[] = {"Apply", "Checked",  "Constant", "Cpu",    "Cuda",    "Lazy",
                                            "Slot",  "MapStage", "Position", "Tensor", "TypeSet", "ReduceStage"};
  std::vector<std::string> names;
  for (const std::string_view word : identifiers_in(operand_types)) {
    if (is_upper(word[0]) && std::find(std::begin(structure), std::end(structure), word) == std::end(structure)) {
      names.push_back(snake_case(word));
    }
  }
  return listed(op, names);
}

/// The extents and the ops that made the steps, as in "pass over [1, 512, 1000]: softmax, pointwise".
inline std::string name_of_pass(const Pass& pass) {
  Shape extents;
  for (const Axis& axis : pass.axes) extents.push_back(axis.extent);
  std::vector<std::string> names;
  for (const Step& step : pass.steps) names.emplace_back(step.op);
  return listed("pass over " + to_string(extents), names);
}

}  // namespace tensorkit::detail
