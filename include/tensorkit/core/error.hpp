#pragma once

#include <stdexcept>
#include <string>
#include <type_traits>

// Every public header includes this file, so an unfit compiler gets one sentence in place of many errors.
#if defined(__NVCC__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1204
#error "tensorkit needs CUDA 12.4 or later: use a newer toolkit, or compile this file for the CPU with g++ or clang++"
#elif __cplusplus < 202002L
#error "tensorkit needs C++20: compile with -std=c++20"
#endif

namespace tensorkit {

/// The base of everything that tensorkit throws.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Shapes that do not fit.
struct ShapeError : Error {
  using Error::Error;
};

/// A dimension, index or class out of range.
struct IndexError : Error {
  using Error::Error;
};

/// Any other bad argument.
struct ValueError : Error {
  using Error::Error;
};

/// A back end failed, or ran out of memory.
struct DeviceError : Error {
  using Error::Error;
};

/// A file cannot be read or written.
struct FileError : Error {
  using Error::Error;
};

namespace detail {

template <class Part>
[[gnu::noinline]] void append_part(std::string& message, const Part& part) {
  if constexpr (std::is_convertible_v<Part, std::string>) {
    message += part;
  } else {
    using std::to_string;
    message += to_string(part);
  }
}

/// Throws an E that reads "op: parts...".
template <class E, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const char* op, Parts... parts) {  // NOLINT(*-value-param)
  std::string message = op;
  message += ": ";
  (append_part(message, parts), ...);
  throw E(message);
}

/// False, but only once instantiated: for a static_assert that explains a misuse.
template <class...>
inline constexpr bool never = false;

}  // namespace detail
}  // namespace tensorkit
