#pragma once

#include <string>

#include <catch2/catch_test_macros.hpp>

#include <tensorkit/core/error.hpp>

namespace testing {

/// The class and message of the exception that is being handled, as in "ShapeError: add: ...".
inline std::string describe_exception() {
  using std::string;
  try {
    throw;
  } catch (const tensorkit::ShapeError& error) {
    return string("ShapeError: ") + error.what();
  } catch (const tensorkit::IndexError& error) {
    return string("IndexError: ") + error.what();
  } catch (const tensorkit::ValueError& error) {
    return string("ValueError: ") + error.what();
  } catch (const tensorkit::DeviceError& error) {
    return string("DeviceError: ") + error.what();
  }
}

template <class Call>
std::string thrown_by(const Call& call) {
  try {
    call();
  } catch (const tensorkit::Error&) {
    return describe_exception();
  }
  return "nothing";
}

inline void check_message(const std::string& actual, const char* expected) { CHECK(actual == expected); }

template <class Call>
void check_thrown(const Call& call, const char* expected) {
  check_message(thrown_by(call), expected);
}

}  // namespace testing
