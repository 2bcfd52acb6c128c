#pragma once

#include <compare>

namespace tensorkit {

struct Version {
  int major = 0;
  int minor = 0;
  int patch = 0;

  auto operator<=>(const Version&) const = default;
};

/// The version of these headers. CMakeLists.txt reads it from this line.
inline constexpr Version version{0, 1, 0};

}  // namespace tensorkit
