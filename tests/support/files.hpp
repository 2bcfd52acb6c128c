#pragma once

#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

#include <sys/resource.h>
#include <unistd.h>

#include <tensorkit/core/error.hpp>

namespace testing {

/// A folder of its own for each test, with the file that the test works on.
struct ScratchFile {
  std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("tensorkit-test-" + std::to_string(getpid()));
  std::filesystem::path path = folder / "array";

  ScratchFile() { std::filesystem::create_directories(folder); }
  ~ScratchFile() { std::filesystem::remove_all(folder); }

  const std::filesystem::path& write(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  std::string read() const { return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str(); }
};

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

/// The message of the FileError that `save` throws. A limit of 256 bytes on the size of files stands in for a full
/// disk.
inline std::string error_on_full_disk(const std::function<void()>& save) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{.rlim_cur = 256, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  std::string message;
  try {
    save();
  } catch (const tensorkit::FileError& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  return message;
}

}  // namespace testing
