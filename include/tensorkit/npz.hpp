#pragma once

// Reading and writing NumPy's .npz files, which are zip archives of .npy files. Link libzip.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include <tensorkit/io/named_tensor.hpp>
#include <tensorkit/io/npy_header.hpp>
#include <tensorkit/io/stored_values.hpp>
#include <tensorkit/io/zip.hpp>
#include <tensorkit/tensorkit.hpp>

namespace tensorkit {

/// An open .npz file, plain or compressed. Opening it reads only its directory. Any fault is a FileError. Several
/// threads may read from one, and then take turns.
class NpzFile {
 public:
  explicit NpzFile(const detail::FilePath& path)
      : file_({.op = op, .path = path.string()}), archive_(detail::open_zip(file_)) {
    const auto count = static_cast<std::uint64_t>(zip_get_num_entries(archive_.get(), 0));
    for (std::uint64_t index = 0; index < count; ++index) {
      const char* const text = zip_get_name(archive_.get(), index, 0);
      if (!text) file_.context().fail(zip_strerror(archive_.get()));
      std::string name = text;
      if (!name.ends_with(".npy") || name.starts_with("__MACOSX/")) continue;  // macOS adds a stub for each file.
      name.resize(name.size() - 4);
      if (!indices_.emplace(name, index).second)
        file_.context().fail("it has the array " + detail::quoted_name(name) + " twice");
    }
    if (indices_.empty() && count > 0) file_.context().fail("it is a zip archive without any .npy files");
  }

  /// In alphabetical order, without ".npy".
  std::vector<std::string> names() const {
    std::vector<std::string> result;
    result.reserve(indices_.size());
    for (const auto& named : indices_) result.push_back(named.first);
    return result;
  }

  bool contains(std::string_view name) const { return indices_.contains(name); }

  ArrayInfo info(std::string_view name) const {
    const std::lock_guard lock(*mutex_);
    detail::ZipMember member = member_of(name);
    const detail::StoredArray header = header_of(member);
    return {header.type.name(), header.shape};
  }

  /// A new contiguous tensor on `backend`. Values of another type convert as in `load_npy`.
  template <Element T, Backend B = Cpu>
  Tensor<T, B> load(std::string_view name, const B& backend = {}) const {
    const std::lock_guard lock(*mutex_);
    detail::ZipMember member = member_of(name);
    const detail::StoredArray header = header_of(member);
    const Tensor<T> values = empty<T>(header.shape);
    detail::read_stored_values(member, header, detail::Internals::data(values));
    member.require_intact();
    return values.to(backend);
  }

 private:
  static constexpr const char* op = "NpzFile";

  detail::ZipMember member_of(std::string_view name) const {
    const detail::FileContext context{
        .op = op, .path = file_.context().path, .part = "array " + detail::quoted_name(name) + ": "};
    const auto found = indices_.find(name);
    if (found == indices_.end()) context.fail("the file has none of that name");
    file_.require_unchanged();
    return {archive_.get(), found->second, file_.size(), context};
  }

  static detail::StoredArray header_of(detail::ZipMember& member) {
    const detail::StoredArray header = detail::read_npy_header(member);
    detail::require_nothing_after(member, header);
    return header;
  }

  detail::InputFile file_;
  detail::ZipArchive archive_;
  std::map<std::string, std::uint64_t, std::less<>> indices_;
  std::unique_ptr<std::mutex> mutex_ = std::make_unique<std::mutex>();
};

struct NpzOptions {
  bool compressed = false;
};

/// Writes an .npz file under exactly the name given. If that fails, any earlier file of that name stays as it was.
inline void save_npz(const detail::FilePath& path, const std::vector<NamedTensor>& tensors, NpzOptions options = {}) {
  using detail::Encoding;
  constexpr const char* op = "save_npz";
  detail::ZipWriter writer({.op = op, .path = path.string()});
  for (const NamedTensor& tensor : tensors) {
    const auto& [name, array, fetch] = detail::Internals::bound(tensor);
    if (array.type.is_floating() && array.type.kind != Encoding::floating)
      detail::fail<ValueError>(op, "'", name, "' holds ", array.type.name(),
                               ", which has no .npy type; save cast<float>(x) instead");
    if (name.size() > 65000 || name.find('\0') != std::string::npos)
      detail::fail<ValueError>(op, "the name ", detail::quoted_name(name), " is too long, or has a zero byte");
    writer.add(name + ".npy", detail::make_npy_header(array.type, array.shape), fetch(op), array.bytes(),
               options.compressed);
  }
  writer.save();
}

}  // namespace tensorkit
