#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tensorkit/io/file.hpp>

namespace tensorkit::detail {

/// Bytes that are read in order. Knowing their number lets a parser check a header's claims before it allocates.
class ByteSource {
 public:
  const FileContext& context() const { return context_; }
  std::uint64_t size() const { return size_; }
  std::uint64_t position() const { return position_; }
  std::uint64_t remaining() const { return size_ - position_; }

  /// Fails unless the next `bytes` bytes, which hold `what`, are there.
  void require(std::uint64_t bytes, const std::string& what) const {
    if (bytes <= remaining()) return;
    context_.fail("truncated: " + what + " needs " + std::to_string(bytes) + " bytes, but only " +
                  std::to_string(remaining()) + " are left");
  }

  void read(void* destination, std::size_t bytes) {
    for (std::size_t done = 0; done < bytes;) {
      const std::size_t count = read_some(static_cast<char*>(destination) + done, one_transfer(bytes - done));
      done += count;
      position_ += count;
    }
  }

  std::string read_string(std::size_t bytes, const std::string& what) {
    require(bytes, what);
    std::string text(bytes, '\0');
    read(text.data(), bytes);
    return text;
  }

 protected:
  explicit ByteSource(FileContext context) : context_(std::move(context)) {}
  ByteSource(const ByteSource&) = default;
  ByteSource& operator=(const ByteSource&) = default;
  ~ByteSource() = default;

  /// Returns how many bytes it has read, and fails at the end.
  virtual std::size_t read_some(void* destination, std::size_t most) = 0;

  FileContext context_;
  std::uint64_t size_ = 0;
  std::uint64_t position_ = 0;
};

/// A regular file. Copies share the open file, and each has its own position.
class InputFile final : public ByteSource {
 public:
  explicit InputFile(FileContext context) : ByteSource(std::move(context)) {
    // Asked before opening, which would block on a pipe.
    if (::stat(context_.path.c_str(), &opened_) != 0) context_.fail_with_errno("open it");
    if (!S_ISREG(opened_.st_mode)) context_.fail(S_ISDIR(opened_.st_mode) ? "it is a folder" : "not a regular file");
    Descriptor file(::open(context_.path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file || ::fstat(file.get(), &opened_) != 0) context_.fail_with_errno("open it");
    file_ = std::make_shared<const Descriptor>(std::move(file));
    size_ = static_cast<std::uint64_t>(opened_.st_size);
  }

  int descriptor() const { return file_->get(); }

  InputFile reader_at(std::uint64_t position, FileContext context) const {
    InputFile reader = *this;
    reader.position_ = position;
    reader.context_ = std::move(context);
    return reader;
  }

  /// Fails if the file has been written since it was opened, so that its header may no longer describe its values.
  void require_unchanged() const {
    struct stat now{};
    if (::fstat(descriptor(), &now) != 0) context_.fail_with_errno("read it");
    if (now.st_size < opened_.st_size) context_.fail("the file was truncated after it was opened");
    if (now.st_size > opened_.st_size || modified(now) != modified(opened_)) {
      context_.fail("the file was changed after it was opened");
    }
  }

  /// Takes a lock that OutputFile heeds. It lasts until the file is neither open nor mapped.
  void forbid_saving_in_place() const { ::flock(descriptor(), LOCK_SH | LOCK_NB); }

 private:
  std::size_t read_some(void* destination, std::size_t most) override {
    const ssize_t count = ::pread(descriptor(), destination, most, static_cast<off_t>(position_));
    if (count == 0) context_.fail("the file was truncated after it was opened");
    if (count < 0 && errno != EINTR) context_.fail_with_errno("read it");
    return count < 0 ? 0 : static_cast<std::size_t>(count);
  }

  static std::pair<std::int64_t, std::int64_t> modified(const struct stat& status) {
#if defined(__APPLE__)
    return {status.st_mtimespec.tv_sec, status.st_mtimespec.tv_nsec};
#else
    return {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
#endif
  }

  std::shared_ptr<const Descriptor> file_;
  struct stat opened_{};
};

}  // namespace tensorkit::detail
