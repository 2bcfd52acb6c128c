#pragma once

#include <atomic>
#include <cerrno>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <sys/stat.h>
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

/// Text from a damaged file, made safe to show on a terminal.
inline std::string printable(std::string_view text, std::size_t longest = 32) {
  std::string result(text.substr(0, longest));
  for (char& c : result) {
    if (c < ' ' || c > '~') c = '?';
  }
  return result;
}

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

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<std::FILE, CloseFile>;

/// A regular file, read in order. Knowing its size lets a parser check a header's claims before it allocates.
class InputFile {
 public:
  explicit InputFile(FileContext context) : context_(std::move(context)) {
    // Asked before opening, which would block on a pipe.
    struct stat status{};
    if (::stat(context_.path.c_str(), &status) != 0) context_.fail_with_errno("open it");
    if (!S_ISREG(status.st_mode)) context_.fail(S_ISDIR(status.st_mode) ? "it is a folder" : "not a regular file");
    file_.reset(std::fopen(context_.path.c_str(), "rb"));
    if (!file_ || ::fstat(::fileno(file_.get()), &status) != 0) context_.fail_with_errno("open it");
    size_ = static_cast<std::uint64_t>(status.st_size);
  }

  const FileContext& context() const { return context_; }
  int descriptor() const { return ::fileno(file_.get()); }
  std::uint64_t position() const { return position_; }
  std::uint64_t remaining() const { return size_ - position_; }

  /// Fails unless the next `bytes` bytes, which hold `what`, are there.
  void require(std::uint64_t bytes, const std::string& what) const {
    if (bytes <= remaining()) return;
    context_.fail("truncated: " + what + " needs " + std::to_string(bytes) + " bytes, but only " +
                  std::to_string(remaining()) + " are left");
  }

  void read(void* destination, std::size_t bytes) {
    if (bytes != 0 && std::fread(destination, 1, bytes, file_.get()) != bytes) {
      if (std::ferror(file_.get()) != 0) context_.fail_with_errno("read it");
      context_.fail("truncated while it was being read");
    }
    position_ += bytes;
  }

  std::string read_string(std::size_t bytes, const std::string& what) {
    require(bytes, what);
    std::string text(bytes, '\0');
    read(text.data(), bytes);
    return text;
  }

  void seek(std::uint64_t position) {
    if (::fseeko(file_.get(), static_cast<off_t>(position), SEEK_SET) != 0) context_.fail_with_errno("read it");
    position_ = position;
  }

 private:
  FileContext context_;
  FileHandle file_;
  std::uint64_t size_ = 0;
  std::uint64_t position_ = 0;
};

/// Writes beside the destination and takes its place on commit(), so that a failure leaves the old file whole.
/// A device or a pipe cannot be replaced, and is written directly.
class OutputFile {
 public:
  explicit OutputFile(FileContext context) : context_(std::move(context)), destination_(context_.path) {
    struct stat status{};
    const bool exists = ::stat(destination_.c_str(), &status) == 0;
    if (exists && !S_ISREG(status.st_mode)) {
      file_.reset(std::fopen(destination_.c_str(), "wb"));
      if (!file_) context_.fail_with_errno("write to it");
      return;
    }
    if (exists) {
      // Renaming would get around a read-only file's protection, and replace a link instead of its target.
      if (::access(destination_.c_str(), W_OK) != 0) context_.fail_with_errno("write to it");
      const std::unique_ptr<char, void (*)(void*)> target(::realpath(destination_.c_str(), nullptr), std::free);
      if (target) destination_ = target.get();
    }
    create_temporary();
    if (exists) ::fchmod(::fileno(file_.get()), status.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO));
  }

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  ~OutputFile() {
    if (!temporary_.empty()) std::remove(temporary_.c_str());
  }

  void write(const void* source, std::size_t bytes) {
    if (bytes != 0 && std::fwrite(source, 1, bytes, file_.get()) != bytes) context_.fail_with_errno("write to it");
  }

  void commit() {
    if (std::fclose(file_.release()) != 0) context_.fail_with_errno("write to it");
    if (temporary_.empty()) return;
    if (std::rename(temporary_.c_str(), destination_.c_str()) != 0) context_.fail_with_errno("replace it");
    temporary_.clear();
  }

 private:
  void create_temporary() {
    static std::atomic<unsigned> counter{0};
    const std::string folder = destination_.substr(0, destination_.rfind('/') + 1);
    do {
      temporary_ = folder + ".tensorkit-" + std::to_string(::getpid()) + "-" + std::to_string(counter++) + ".tmp";
      file_.reset(std::fopen(temporary_.c_str(), "wbx"));
    } while (!file_ && errno == EEXIST);
    if (!file_) context_.fail_with_errno("create it");
  }

  FileContext context_;
  std::string destination_;
  std::string temporary_;
  FileHandle file_;
};

}  // namespace tensorkit::detail
