#pragma once

// Reading and writing safetensors files. Needs nlohmann/json, which the rest of tensorkit does not.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/io/array_info.hpp>
#include <tensorkit/io/input_file.hpp>
#include <tensorkit/io/mapped_file.hpp>
#include <tensorkit/io/named_tensor.hpp>
#include <tensorkit/io/output_file.hpp>
#include <tensorkit/io/safetensors_header.hpp>
#include <tensorkit/io/safetensors_index.hpp>
#include <tensorkit/io/stored_values.hpp>
#include <tensorkit/tensor/transfer.hpp>
#include <tensorkit/tensorkit.hpp>

namespace tensorkit {

/// An open safetensors file, or the shards that an index file names. Opening checks all headers and reads no values;
/// any fault is a FileError, as is reading from a file that has since been changed in place. Several threads may read
/// from one at once.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const detail::FilePath& path) : path_(path.string()) {
    const detail::InputFile file({.op = op, .path = path_});
    if (!detail::is_safetensors_index(file)) {
      const auto shard = std::make_shared<const Shard>(file);
      for (const auto& named : shard->header.entries) shards_.emplace_hint(shards_.end(), named.first, shard);
      metadata_ = shard->header.metadata;
      return;
    }
    const detail::SafetensorsIndex index = detail::read_safetensors_index(file);
    std::map<std::string, std::shared_ptr<const Shard>> opened;
    for (const auto& [name, shard_path] : index.paths) {
      std::shared_ptr<const Shard>& shard = shards_[name] = opened[shard_path];
      if (!shard)
        opened[shard_path] = shard = std::make_shared<const Shard>(detail::InputFile({.op = op, .path = shard_path}));
      if (!shard->header.entries.contains(name))
        context_of(name, shard_path).fail("the index lists it, but this shard has none");
    }
    metadata_ = index.metadata;
  }

  /// In alphabetical order.
  std::vector<std::string> names() const {
    std::vector<std::string> result;
    result.reserve(shards_.size());
    for (const auto& named : shards_) result.push_back(named.first);
    return result;
  }

  bool contains(std::string_view name) const { return shards_.contains(name); }
  const std::map<std::string, std::string>& metadata() const { return metadata_; }

  /// A type that tensorkit does not have keeps the file's spelling, such as "F8_E8M0".
  ArrayInfo info(std::string_view name) const {
    const detail::SafetensorsEntry& found = entry(name);
    return {found.type ? found.type->name() : found.dtype, found.shape};
  }

  /// A new contiguous tensor on `backend`. Values of another type convert as in `load_npy`.
  template <Element T, Backend B = Cpu>
  Tensor<T, B> load(std::string_view name, const B& backend = {}) const {
    // Not from the mapping, which would raise SIGBUS if another program shortened the file.
    auto [array, reader] = find(name);
    const Tensor<T> values = empty<T>(array.shape);
    detail::read_stored_values(reader, array, detail::Internals::data(values));
    reader.require_unchanged();
    return values.to(backend);
  }

  /// The file's own memory, mapped, which must hold values of type T. The tensor keeps the mapping alive, and no other
  /// program may change the file in place meanwhile. The values are copied only if C++ cannot read them where they are:
  /// at an offset that is not aligned for T, or as bools other than 0 and 1.
  template <Element T>
  Tensor<const T> view(std::string_view name) const {
    const auto [array, reader] = find(name);
    if (array.type != detail::stored_type_of<T>()) {
      reader.context().fail("it holds " + array.type.name() + ", not " + detail::type_name<T>() +
                            "; load converts, and view does not");
    }
    reader.forbid_saving_in_place();
    const std::shared_ptr<const Shard>& shard = shard_of(name);
    const unsigned char* const bytes = shard->mapping->data() + reader.position();
    if (reader.position() % sizeof(T) != 0 ||
        (std::is_same_v<T, bool> && std::any_of(bytes, bytes + array.bytes(), [](int byte) { return byte > 1; }))) {
      return load<T>(name);
    }
    return from_blob(reinterpret_cast<const T*>(bytes), array.shape, Cpu{}, [mapping = shard->mapping](const T*) {});
  }

 private:
  static constexpr const char* op = "SafetensorsFile";

  struct Shard {
    explicit Shard(detail::InputFile opened) : file(std::move(opened)) {
      const std::size_t length = detail::read_safetensors_length(file);
      header = detail::SafetensorsHeaderParser(file.context()).parse(file.read_string(length, "the header"));
      detail::check_safetensors_offsets(header, file.remaining(), file.context());
      mapping = std::make_shared<const detail::MappedFile>(file);
    }

    /// Stays at the end of the header.
    detail::InputFile file;
    detail::SafetensorsHeader header;
    std::shared_ptr<const detail::MappedFile> mapping;
  };

  static detail::FileContext context_of(std::string_view name, const std::string& path) {
    return {.op = op, .path = path, .part = "tensor " + detail::quoted_name(name) + ": "};
  }

  const std::shared_ptr<const Shard>& shard_of(std::string_view name) const {
    const auto found = shards_.find(name);
    if (found == shards_.end()) context_of(name, path_).fail("the file has none of that name");
    return found->second;
  }

  const detail::SafetensorsEntry& entry(std::string_view name) const {
    const auto found = shard_of(name)->header.entries.find(name);
    if (found->second.rank > max_rank) {
      context_of(name, path_)
          .fail("it has " + std::to_string(found->second.rank) + " dimensions, and a tensor has at most " +
                std::to_string(max_rank));
    }
    return found->second;
  }

  /// How a tensor is stored, and a reader at its first value.
  std::pair<detail::StoredArray, detail::InputFile> find(std::string_view name) const {
    const detail::SafetensorsEntry& found = entry(name);
    const detail::InputFile& file = shard_of(name)->file;
    const detail::InputFile reader =
        file.reader_at(file.position() + found.begin, context_of(name, file.context().path));
    if (!found.type) reader.context().fail("the type '" + detail::printable(found.dtype) + "' is not supported");
    reader.require_unchanged();
    return {{.type = *found.type, .shape = found.shape}, reader};
  }

  std::string path_;
  /// By the names of their tensors.
  std::map<std::string, std::shared_ptr<const Shard>, std::less<>> shards_;
  std::map<std::string, std::string> metadata_;
};

/// Writes a safetensors file, bringing one tensor at a time to the host. If that fails, any earlier file of that name
/// stays as it was. Views of the earlier file keep their values.
inline void save_safetensors(const detail::FilePath& path, const std::vector<NamedTensor>& tensors,
                             const std::map<std::string, std::string>& metadata = {}) {
  using detail::Internals;
  constexpr const char* op = "save_safetensors";
  // With the widest types first, every tensor is aligned, although the format allows no padding.
  std::vector<const NamedTensor*> in_order;
  for (const std::size_t size : {8U, 4U, 2U, 1U}) {
    for (const NamedTensor& tensor : tensors) {
      if (Internals::bound(tensor).array.type.size == size) in_order.push_back(&tensor);
    }
  }

  detail::SafetensorsHeader header{.entries = {}, .metadata = metadata};
  std::uint64_t offset = 0;
  for (const NamedTensor* tensor : in_order) {
    const auto& [name, array, fetch] = Internals::bound(*tensor);
    if (name == detail::safetensors_metadata_key) detail::fail<ValueError>(op, "the name '", name, "' is reserved");
    if (header.entries.contains(name)) detail::fail<ValueError>(op, "the name '", name, "' is given twice");
    detail::SafetensorsEntry& entry = header.entries[name];
    for (const auto& [dtype, type] : detail::safetensors_types) {
      if (type == array.type) entry.dtype = dtype;
    }
    entry.shape = array.shape;
    entry.begin = offset;
    entry.end = offset += array.bytes();
  }
  const std::string text = detail::make_safetensors_header(op, header);

  detail::OutputFile file({.op = op, .path = path.string()});
  file.write(text.data(), text.size());
  for (const NamedTensor* tensor : in_order) {
    const auto& [name, array, fetch] = Internals::bound(*tensor);
    file.write(fetch(op).get(), array.bytes());
  }
  file.commit();
}

}  // namespace tensorkit
