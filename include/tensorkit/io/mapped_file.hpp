#pragma once

#include <cstddef>

#include <sys/mman.h>

#include <tensorkit/io/input_file.hpp>

namespace tensorkit::detail {

/// A whole file that is not empty, mapped for reading. It stays valid after the file is closed, renamed or replaced.
class MappedFile {
 public:
  explicit MappedFile(const InputFile& file)
      : size_(file.size()), data_(::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.descriptor(), 0)) {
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

}  // namespace tensorkit::detail
