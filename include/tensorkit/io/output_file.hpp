#pragma once

// Saving follows links, and then takes one of two ways.
// - An open descriptor, a pipe or a device is written directly.
// - A regular file is first written whole to a temporary, which is then renamed over it. Where a new file cannot take
//   the old one's place and owner, the temporary is copied into it.

#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/io/file.hpp>

namespace tensorkit::detail {

/// Holds back this thread's signals, so that they do not end the program halfway through a step.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// A regular file is left as it was unless commit() is called.
class OutputFile {
 public:
  explicit OutputFile(FileContext context) : context_(std::move(context)), path_(context_.path) {
    exists_ = ::stat(path_.c_str(), &old_) == 0;
    check(exists_ || errno == ENOENT);
    const bool is_descriptor = follow_links();
    if (is_descriptor && open_own_stream()) return;
    if (exists_ && !S_ISREG(old_.st_mode)) {
      file_ = Descriptor(::open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
      check(static_cast<bool>(file_));
      return;
    }
    // Renaming would get around a read-only file's protection.
    check(!exists_ || ::faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) == 0);
    if (!is_descriptor && create_temporary()) {
      ending_ = !exists_ || take_owner_and_mode() ? Ending::rename : Ending::copy;
      return;
    }
    check(exists_ && (is_descriptor || errno == EACCES || errno == EPERM || errno == EROFS), "create it");
    std::FILE* const elsewhere = std::tmpfile();
    check(elsewhere != nullptr, "create a temporary file");
    file_ = Descriptor(::fcntl(::fileno(elsewhere), F_DUPFD_CLOEXEC, 0));
    std::fclose(elsewhere);
    ending_ = Ending::copy;
  }

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  ~OutputFile() { remove_temporary(); }

  void write(const void* source, std::size_t bytes) { write_to(file_, source, bytes); }

  void commit() {
    if (ending_ == Ending::direct || (ending_ == Ending::rename && rename())) return;
    copy_in_place();
  }

 private:
  enum class Ending { direct, rename, copy };

  void check(bool succeeded, const char* action = "write to it") const {
    if (!succeeded) context_.fail_with_errno(action);
  }

  /// With its last slash, or empty.
  std::string folder() const { return path_.substr(0, path_.rfind('/') + 1); }

  /// Moves `path_` to the end of its links, which need not exist. Returns true if it stops at one under /proc, which
  /// stands for an open file and not for a name.
  bool follow_links() {
    struct stat proc{};
    struct stat link{};
    const bool has_proc = ::lstat("/proc/self", &proc) == 0;
    while (::lstat(path_.c_str(), &link) == 0 && S_ISLNK(link.st_mode)) {
      if (has_proc && link.st_dev == proc.st_dev) return true;
      char target[PATH_MAX] = {};
      check(::readlink(path_.c_str(), target, sizeof(target) - 1) > 0);
      path_ = target[0] == '/' ? target : folder() + target;
    }
    return false;
  }

  /// Shares the descriptor that `path_` names, and so its position, if it is this process's. A file without a name,
  /// such as a memfd, is no stream unless it stands in for a standard one: loading from it must give what was saved
  /// last.
  bool open_own_stream() {
    const auto number = static_cast<int>(std::strtol(path_.c_str() + folder().size(), nullptr, 10));
    struct stat own{};
    if (::fstat(number, &own) != 0 || own.st_dev != old_.st_dev || own.st_ino != old_.st_ino) return false;
    if (S_ISREG(own.st_mode) && own.st_nlink == 0 && number > STDERR_FILENO) return false;
    if (number == STDOUT_FILENO) std::fflush(stdout);
    file_ = Descriptor(::fcntl(number, F_DUPFD_CLOEXEC, 0));
    check(static_cast<bool>(file_));
    return true;
  }

  /// Calls `create` with hidden names beside the destination until one is free.
  template <class Create>
  bool name_temporary(const Create& create) {
    static std::atomic<unsigned> counter{0};
    while (true) {
      std::string name = folder() + ".tensorkit-" + std::to_string(::getpid()) + "-" + std::to_string(counter++);
      if (create(name.c_str())) temporary_ = std::move(name);
      if (!temporary_.empty() || errno != EEXIST) return !temporary_.empty();
    }
  }

  void remove_temporary() {
    if (!temporary_.empty()) ::unlink(std::exchange(temporary_, {}).c_str());
  }

  /// Without a name where the file system allows that, so that nothing is left if the program is killed.
  bool create_temporary() {
    const mode_t mode = exists_ ? 0600 : 0666;
#if defined(O_TMPFILE)
    file_ = Descriptor(::open((folder() + ".").c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
    if (file_ && ::access(proc_link().c_str(), F_OK) == 0) return true;
#endif
    return name_temporary([&](const char* name) {
      file_ = Descriptor(::open(name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode));
      return static_cast<bool>(file_);
    });
  }

  std::string proc_link() const { return "/proc/self/fd/" + std::to_string(file_.get()); }

  /// Changes only what differs, since some file systems refuse any change.
  bool take_owner_and_mode() const {
    struct stat now{};
    check(::fstat(file_.get(), &now) == 0);
    const bool has_owner = now.st_uid == old_.st_uid && now.st_gid == old_.st_gid;
    return (has_owner || ::fchown(file_.get(), old_.st_uid, old_.st_gid) == 0) &&
           (now.st_mode == old_.st_mode || ::fchmod(file_.get(), old_.st_mode & 07777) == 0);
  }

  void write_to(const Descriptor& file, const void* source, std::size_t bytes) const {
    for (std::size_t done = 0; done < bytes;) {
      const ssize_t count = ::write(file.get(), static_cast<const char*>(source) + done, one_transfer(bytes - done));
      check(count >= 0 || errno == EINTR);
      if (count > 0) done += static_cast<std::size_t>(count);
    }
  }

  /// EINVAL says that the file system has nothing to flush.
  void flush(const Descriptor& file) const { check(::fsync(file.get()) == 0 || errno == EINVAL); }

  /// False if the destination is a mount point, as a single file that is shared with a container is.
  bool rename() {
    flush(file_);
    const BlockedSignals blocked;
    const auto link = [&](const char* name) {
      return ::linkat(AT_FDCWD, proc_link().c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    };
    check(!temporary_.empty() || name_temporary(link), "create it");
    if (std::rename(temporary_.c_str(), path_.c_str()) != 0) {
      check(errno == EBUSY, "replace it");
      remove_temporary();
      return false;
    }
    temporary_.clear();
    if (const Descriptor parent{::open((folder() + ".").c_str(), O_RDONLY | O_CLOEXEC)}) flush(parent);
    return true;
  }

  void copy_in_place() const {
    const Descriptor target(::open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    check(static_cast<bool>(target));
    if (::flock(target.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      context_.fail("it can only be overwritten in place, and it is in use, as by a view of a SafetensorsFile");
    }
    const BlockedSignals blocked;
    const off_t size = ::lseek(file_.get(), 0, SEEK_END);
    const off_t old_size = ::lseek(target.get(), 0, SEEK_END);
    // The part beyond the old end goes first, so that a full disk is met while the old contents can still be kept.
    try {
      copy_range(target, old_size, size);
    } catch (const FileError&) {
      check(::ftruncate(target.get(), old_size) == 0);
      throw;
    }
    copy_range(target, 0, min(old_size, size));
    check(::ftruncate(target.get(), size) == 0);
    flush(target);
  }

  void copy_range(const Descriptor& target, off_t first, off_t last) const {
    std::string buffer(std::size_t{1} << 20, '\0');
    check(::lseek(target.get(), first, SEEK_SET) == first);
    while (first < last) {
      const auto wanted = static_cast<std::size_t>(min(std::ssize(buffer), last - first));
      const ssize_t count = ::pread(file_.get(), buffer.data(), wanted, first);
      check(count > 0);
      write_to(target, buffer.data(), static_cast<std::size_t>(count));
      first += count;
    }
  }

  FileContext context_;
  std::string path_;
  bool exists_ = false;
  struct stat old_{};
  Descriptor file_;
  /// Empty while the temporary has no name.
  std::string temporary_;
  Ending ending_ = Ending::direct;
};

}  // namespace tensorkit::detail
