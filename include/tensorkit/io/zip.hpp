#pragma once

// Zip archives, through libzip.

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include <fcntl.h>
#include <zip.h>

#include <tensorkit/core/error.hpp>
#include <tensorkit/io/file_format.hpp>
#include <tensorkit/io/input_file.hpp>
#include <tensorkit/io/output_file.hpp>

namespace tensorkit::detail {

template <auto Release>
struct Calling {
  void operator()(auto* handle) const { Release(handle); }
};

using ZipArchive = std::unique_ptr<zip_t, Calling<&zip_discard>>;

inline ZipArchive open_zip(const InputFile& file) {
  if (file.size() == 0) file.context().fail("the file is empty");
  if (const std::string start = first_bytes(file);
      !starts_as_zip(start) || start.find("data.pkl") != std::string::npos) {
    refuse_other_format(file);
    file.context().fail("not an .npz file: it is no zip archive");
  }
  const int own = ::fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);
  if (own < 0) file.context().fail_with_errno("open it");
  int code = 0;
  ZipArchive archive(zip_fdopen(own, 0, &code));
  if (archive) return archive;
  ::close(own);
  if (code == ZIP_ER_NOZIP) file.context().fail("truncated: the zip archive has no directory at its end");
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::unique_ptr<zip_error_t, Calling<&zip_error_fini>> owner(&error);
  file.context().fail(std::string("the zip archive is damaged (") + zip_error_strerror(&error) + ")");
}

/// One member, as it is decompressed. Only one thread at a time may use an archive.
class ZipMember final : public ByteSource {
 public:
  ZipMember(zip_t* archive, std::uint64_t index, std::uint64_t archive_size, FileContext context)
      : ByteSource(std::move(context)) {
    // This is the limit of the format, so a larger claim is false, and no memory is taken for it.
    constexpr std::uint64_t best_deflation = 1032;
    zip_stat_t facts;
    if (zip_stat_index(archive, index, 0, &facts) != 0) context_.fail(zip_strerror(archive));
    if (facts.encryption_method != ZIP_EM_NONE) context_.fail("it is encrypted");
    if (facts.comp_method != ZIP_CM_STORE && facts.comp_method != ZIP_CM_DEFLATE)
      context_.fail("it is compressed by method " + std::to_string(facts.comp_method) +
                    ", and only deflate is supported");
    if (facts.comp_size > archive_size ||
        facts.size > facts.comp_size * (facts.comp_method == ZIP_CM_STORE ? 1 : best_deflation)) {
      context_.fail("inconsistent: it claims " + std::to_string(facts.size) + " bytes from " +
                    std::to_string(facts.comp_size) + ", in an archive of " + std::to_string(archive_size));
    }
    size_ = facts.size;
    member_.reset(zip_fopen_index(archive, index, 0));
    if (!member_) context_.fail(zip_strerror(archive));
  }

  /// Reading at the end is what compares the checksum.
  void require_intact() {
    char beyond = 0;
    const zip_int64_t count = zip_fread(member_.get(), &beyond, 1);
    if (count != 0) refuse(count < 0 ? zip_file_strerror(member_.get()) : "it is longer than it claims");
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const { context_.fail("it is damaged (" + cause + ")"); }

  std::size_t read_some(void* destination, std::size_t most) override {
    const zip_int64_t count = zip_fread(member_.get(), destination, most);
    if (count <= 0) refuse(count < 0 ? zip_file_strerror(member_.get()) : "it is shorter than it claims");
    return static_cast<std::size_t>(count);
  }

  std::unique_ptr<zip_file_t, Calling<&zip_fclose>> member_;
};

/// libzip goes back to finish each member's header, which a pipe does not allow. So the archive is made in memory.
class ZipWriter {
 public:
  explicit ZipWriter(FileContext context)
      : context_(std::move(context)), bytes_(zip_source_buffer_create(nullptr, 0, 0, nullptr)) {
    if (bytes_) archive_.reset(zip_open_from_source(bytes_.get(), ZIP_TRUNCATE, nullptr));
    if (!archive_) context_.fail("there is no memory for the archive");
    zip_source_keep(bytes_.get());
  }

  /// The member is `header` and then `size` bytes at `values`.
  void add(const std::string& name, std::string header, std::shared_ptr<const void> values, std::size_t size,
           bool compresses) {
    auto& [kept_header, kept_values] = members_.emplace_back(std::move(header), std::move(values));
    const zip_buffer_fragment_t parts[] = {{reinterpret_cast<zip_uint8_t*>(kept_header.data()), kept_header.size()},
                                           {static_cast<zip_uint8_t*>(const_cast<void*>(kept_values.get())),
                                            size}};  // NOLINT(*-const-cast): it is only read
    zip_source_t* const source = zip_source_buffer_fragment(archive_.get(), parts, 2, 0);
    check(source != nullptr);
    const zip_int64_t added = zip_file_add(archive_.get(), name.c_str(), source, ZIP_FL_ENC_UTF_8);
    if (added < 0) {
      zip_source_free(source);
      const bool is_repeated = zip_error_code_zip(zip_get_error(archive_.get())) == ZIP_ER_EXISTS;
      fail<ValueError>(context_.op, "the member ", quoted_name(name),
                       is_repeated ? " is given twice" : " is not named in UTF-8");
    }
    // NumPy's level, and its date of 1 January 1980, with which equal arrays give equal files.
    const auto index = static_cast<zip_uint64_t>(added);
    check(zip_set_file_compression(archive_.get(), index, compresses ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                                   compresses ? 6 : 0) == 0);
    check(zip_file_set_dostime(archive_.get(), index, 0, 1 << 5 | 1, 0) == 0);
  }

  void save() {
    OutputFile file(context_);
    std::string buffer("PK\x05\x06");
    if (members_.empty()) {
      buffer.resize(22);  // libzip writes nothing for an archive without members, which is only this record.
      file.write(buffer.data(), buffer.size());
      return file.commit();
    }
    check(zip_close(archive_.get()) == 0);
    std::ignore = archive_.release();
    buffer.resize(std::size_t{1} << 20);
    for (zip_int64_t count = zip_source_open(bytes_.get()) == 0 ? 1 : -1; count != 0;) {
      if (count > 0) count = zip_source_read(bytes_.get(), buffer.data(), buffer.size());
      if (count < 0) context_.fail(zip_error_strerror(zip_source_error(bytes_.get())));
      file.write(buffer.data(), static_cast<std::size_t>(count));
    }
    file.commit();
  }

 private:
  void check(bool succeeded) const {
    if (!succeeded) context_.fail(zip_strerror(archive_.get()));
  }

  FileContext context_;
  std::deque<std::pair<std::string, std::shared_ptr<const void>>> members_;
  std::unique_ptr<zip_source_t, Calling<&zip_source_free>> bytes_;
  ZipArchive archive_;
};

}  // namespace tensorkit::detail
