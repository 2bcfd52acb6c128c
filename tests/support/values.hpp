#pragma once

// Expected values on the host: making them, reading recorded ones, and comparing with them.

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include <tensorkit/core/shape.hpp>

namespace testing {

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();

using Values = std::vector<double>;

/// Repeatable multiples of 1/16 in [-4, 4), which every floating type holds exactly.
Values noise(std::int64_t count, std::uint64_t seed = 0);

/// How many random cases to run: fewer if TENSORKIT_CASES_PERCENT says so, as it should under a slow sanitizer.
unsigned case_count(unsigned usual);

/// |actual - expected| may be up to absolute + relative * |expected|. NaNs and infinities must match.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

inline constexpr Tolerance exact{};

bool is_close(double actual, double expected, Tolerance tolerance);

/// Reports the first element that differs.
void check_values(const Values& actual, const Values& expected, Tolerance tolerance = exact);

/// A tensor that tools/record_pytorch.py wrote.
struct Recorded {
  std::string type;  // "float32", "int64", ...
  tensorkit::Shape shape;
  Values values;
};

/// The entry `key` of tests/recorded/`file`.txt, or of `file` if that is a path to a .txt. Null if there is none.
const Recorded* find_recorded(const char* file, std::string_view key);

/// The same, but throws if there is none.
const Recorded& recorded(const char* file, std::string_view key);

}  // namespace testing
