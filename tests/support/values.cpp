#include "support/values.hpp"

#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <stdexcept>

#include <catch2/catch_test_macros.hpp>

namespace testing {
namespace {

std::map<std::string, Recorded> read_recordings(const std::string& file) {
  std::ifstream stream(file.ends_with(".txt") ? file : std::string(TENSORKIT_RECORDED_DIR) + "/" + file + ".txt");
  std::map<std::string, Recorded> entries;
  for (std::string line; std::getline(stream, line);) {
    std::istringstream fields(line);
    std::string field;
    if (!(fields >> field) || field == "#") continue;
    Recorded& entry = entries[field];
    fields >> entry.type;
    while (fields >> field && field != ":") entry.shape.push_back(std::stoll(field));
    while (fields >> field) entry.values.push_back(std::strtod(field.c_str(), nullptr));
  }
  return entries;
}

}  // namespace

Values noise(std::int64_t count, std::uint64_t seed) {
  Values values(static_cast<std::size_t>(count));
  for (double& value : values) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    value = static_cast<double>(seed >> 57) / 16 - 4;
  }
  return values;
}

unsigned case_count(unsigned usual) {
  const char* const percent = std::getenv("TENSORKIT_CASES_PERCENT");
  return percent ? static_cast<unsigned>(std::ceil(usual * std::stod(percent) / 100)) : usual;
}

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (!std::isfinite(expected)) return std::isnan(expected) ? std::isnan(actual) : actual == expected;
  return std::abs(actual - expected) <= tolerance.absolute + tolerance.relative * std::abs(expected);
}

void check_values(const Values& actual, const Values& expected, Tolerance tolerance) {
  REQUIRE(actual.size() == expected.size());
  std::size_t mismatches = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (is_close(actual[i], expected[i], tolerance) || mismatches++ > 0) continue;
    std::ostringstream message;
    message.precision(17);
    message << "element " << i << " of " << actual.size() << " is " << actual[i] << ", not " << expected[i];
    UNSCOPED_INFO(message.str());
  }
  CHECK(mismatches == 0);
}

const Recorded* find_recorded(const char* file, std::string_view key) {
  static std::map<std::string, std::map<std::string, Recorded>> files;
  if (!files.contains(file)) files[file] = read_recordings(file);
  const auto found = files[file].find(std::string(key));
  return found == files[file].end() ? nullptr : &found->second;
}

const Recorded& recorded(const char* file, std::string_view key) {
  if (const Recorded* entry = find_recorded(file, key)) return *entry;
  throw std::out_of_range(std::string(key) + " is not recorded in " + file);
}

}  // namespace testing
