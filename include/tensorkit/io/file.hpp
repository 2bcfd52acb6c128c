#pragma once

// What reading and writing files share: paths, messages and descriptors.

#include <cerrno>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include <unistd.h>

#include <tensorkit/core/error.hpp>

namespace tensorkit::detail {

/// A path argument: any string, or a std::filesystem::path, whose heavy header the core does without.
class FilePath {
 public:
  template <std::convertible_to<std::string_view> S>
  FilePath(const S& text) : text_(std::string_view(text)) {}

  template <class P>
    requires requires(const P& path) {
      { path.string() } -> std::same_as<std::string>;
    }
  FilePath(const P& path) : text_(path.string()) {}

  const std::string& string() const { return text_; }

 private:
  std::string text_;
};

/// The length of the UTF-8 character that `text` starts with, or 0 for a control character or a stray byte.
inline std::size_t printable_length(std::string_view text) {
  const auto byte = [&](std::size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0; };
  if (byte(0) < 0x80) return byte(0) >= ' ' && byte(0) <= '~' ? 1 : 0;
  if (byte(0) < 0xC2 || byte(0) > 0xF4 || (byte(0) == 0xC2 && byte(1) < 0xA0)) return 0;
  const std::size_t length = byte(0) < 0xE0 ? 2 : byte(0) < 0xF0 ? 3 : 4;
  for (std::size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
  }
  return length;
}

/// Text from a file that may be damaged, made safe to show on a terminal, and cut short after `longest` characters.
inline std::string printable(std::string_view text, std::size_t longest = 32) {
  std::string result;
  for (; !text.empty() && longest > 0; --longest) {
    const std::size_t length = printable_length(text);
    result += length == 0 ? "?" : text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return text.empty() ? result : result + "...";
}

inline std::string quoted_name(std::string_view name) { return "'" + printable(name, 200) + "'"; }

/// Who is using which file, which every message about that file starts with.
struct FileContext {
  const char* op;
  std::string path;
  /// The part of the file that is meant, if any, as in "tensor 'bias': ".
  std::string part{};

  [[noreturn]] void fail(const std::string& cause) const {
    throw FileError(std::string(op) + ": '" + path + "': " + part + cause);
  }

  [[noreturn]] void fail_with_errno(const char* action) const {
    const int code = errno;
    fail(std::string("cannot ") + action + " (" + std::strerror(code) + ")");
  }
};

/// Some systems refuse to read or write 2 GiB in one call.
constexpr std::size_t one_transfer(std::size_t bytes) { return bytes < (1U << 30) ? bytes : 1U << 30; }

/// Owns a file descriptor. It is false if the call that should have given one failed.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

 private:
  int number_;
};

}  // namespace tensorkit::detail
