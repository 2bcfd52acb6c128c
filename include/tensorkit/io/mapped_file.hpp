#pragma once

#include <cstddef>
#include <cstring>
#include <utility>

#include <sys/mman.h>

#include <tensorkit/io/file.hpp>

namespace tensorkit::detail {

/// A whole file that is not empty, mapped for reading. It stays valid after the file is closed, renamed or replaced.
class MappedFile {
 public:
  explicit MappedFile(const InputFile& file)
      : size_(file.position() + file.remaining()),
        data_(::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.descriptor(), 0)) {
    if (data_ == MAP_FAILED) file.context().fail_with_errno("map it");
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { ::munmap(data_, size_); }

  const unsigned char* data() const { return static_cast<const unsigned char*>(data_); }

 private:
  std::size_t size_;
  void* data_;
};

/// Reads bytes that are known to be there, in order, as an InputFile would.
class MappedReader {
 public:
  MappedReader(const unsigned char* start, FileContext context) : next_(start), context_(std::move(context)) {}

  const FileContext& context() const { return context_; }

  void read(void* destination, std::size_t bytes) {
    if (bytes != 0) std::memcpy(destination, next_, bytes);
    next_ += bytes;
  }

 private:
  const unsigned char* next_;
  FileContext context_;
};

}  // namespace tensorkit::detail
