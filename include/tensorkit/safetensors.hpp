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
#include <tensorkit/io/output_file.hpp>
#include <tensorkit/io/safetensors_header.hpp>
#include <tensorkit/io/stored_values.hpp>
#include <tensorkit/tensor/transfer.hpp>
#include <tensorkit/tensorkit.hpp>

namespace tensorkit {

/// An open safetensors file. Opening it checks the whole header and reads no values; any fault is a FileError, as is
/// reading from a file that has since been changed in place. Several threads may read from one at once.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const detail::FilePath& path) : file_({.op = op, .path = path.string()}) {
    const std::size_t length = detail::read_safetensors_length(file_);
    header_ = detail::SafetensorsHeaderParser(file_.context()).parse(file_.read_string(length, "the header"));
    detail::check_safetensors_offsets(header_, file_.remaining(), file_.context());
    mapping_ = std::make_shared<const detail::MappedFile>(file_);
  }

  /// In alphabetical order.
  std::vector<std::string> names() const {
    std::vector<std::string> result;
    result.reserve(header_.entries.size());
    for (const auto& named : header_.entries) result.push_back(named.first);
    return result;
  }

  bool contains(std::string_view name) const { return header_.entries.contains(name); }
  const std::map<std::string, std::string>& metadata() const { return header_.metadata; }

  /// A type that tensorkit does not have keeps the file's spelling, such as "F8_E4M3".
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
    const unsigned char* const bytes = mapping_->data() + reader.position();
    if (reader.position() % sizeof(T) != 0 ||
        (std::is_same_v<T, bool> && std::any_of(bytes, bytes + array.bytes(), [](int byte) { return byte > 1; }))) {
      return load<T>(name);
    }
    return from_blob(reinterpret_cast<const T*>(bytes), array.shape, Cpu{}, [mapping = mapping_](const T*) {});
  }

 private:
  static constexpr const char* op = "SafetensorsFile";

  detail::FileContext context_of(std::string_view name) const {
    return {.op = op, .path = file_.context().path, .part = "tensor " + detail::quoted_name(name) + ": "};
  }

  const detail::SafetensorsEntry& entry(std::string_view name) const {
    const auto found = header_.entries.find(name);
    if (found == header_.entries.end()) context_of(name).fail("the file has none of that name");
    if (found->second.rank > max_rank) {
      context_of(name).fail("it has " + std::to_string(found->second.rank) + " dimensions, and a tensor has at most " +
                            std::to_string(max_rank));
    }
    return found->second;
  }

  /// How a tensor is stored, and a reader at its first value.
  std::pair<detail::StoredArray, detail::InputFile> find(std::string_view name) const {
    const detail::SafetensorsEntry& found = entry(name);
    const detail::InputFile reader = file_.reader_at(file_.position() + found.begin, context_of(name));
    if (!found.type) reader.context().fail("the type '" + detail::printable(found.dtype) + "' is not supported");
    reader.require_unchanged();
    return {{.type = *found.type, .shape = found.shape}, reader};
  }

  /// Stays at the end of the header.
  detail::InputFile file_;
  detail::SafetensorsHeader header_;
  std::shared_ptr<const detail::MappedFile> mapping_;
};

/// An item for `save_safetensors`: a name, and a tensor or an expression of any type on any back end.
class NamedTensor {
 public:
  template <Expression E>
  NamedTensor(std::string name, const E& e)
      : name_(std::move(name)),
        array_{.type = detail::stored_type_of<typename E::value_type>(), .shape = e.shape()},
        write_([e](detail::OutputFile& file) {
          const auto host = detail::dense<typename E::value_type>(op, e).to(Cpu{});
          file.write(detail::Internals::data(host), detail::bytes_of(host));
        }) {}

  /// From an item of a map, such as an optimizer's `state_dict()`.
  template <Expression E>
  NamedTensor(const std::pair<const std::string, E>& item) : NamedTensor(item.first, item.second) {}

 private:
  static constexpr const char* op = "save_safetensors";

  friend void save_safetensors(const detail::FilePath& path, const std::vector<NamedTensor>& tensors,
                               const std::map<std::string, std::string>& metadata);

  std::string name_;
  detail::StoredArray array_;
  std::function<void(detail::OutputFile&)> write_;
};

/// Writes a safetensors file, bringing one tensor at a time to the host. If that fails, any earlier file of that name
/// stays as it was. Views of the earlier file keep their values.
inline void save_safetensors(const detail::FilePath& path, const std::vector<NamedTensor>& tensors,
                             const std::map<std::string, std::string>& metadata = {}) {
  constexpr const char* op = NamedTensor::op;
  // With the widest types first, every tensor is aligned, although the format allows no padding.
  std::vector<const NamedTensor*> in_order;
  for (const std::size_t size : {8U, 4U, 2U, 1U}) {
    for (const NamedTensor& tensor : tensors) {
      if (tensor.array_.type.size == size) in_order.push_back(&tensor);
    }
  }

  detail::SafetensorsHeader header{.entries = {}, .metadata = metadata};
  std::uint64_t offset = 0;
  for (const NamedTensor* tensor : in_order) {
    const std::string& name = tensor->name_;
    if (name == detail::safetensors_metadata_key) detail::fail<ValueError>(op, "the name '", name, "' is reserved");
    if (header.entries.contains(name)) detail::fail<ValueError>(op, "the name '", name, "' is given twice");
    detail::SafetensorsEntry& entry = header.entries[name];
    for (const auto& [dtype, type] : detail::safetensors_types) {
      if (type == tensor->array_.type) entry.dtype = dtype;
    }
    entry.shape = tensor->array_.shape;
    entry.begin = offset;
    entry.end = offset += tensor->array_.bytes();
  }
  const std::string text = detail::make_safetensors_header(op, header);

  detail::OutputFile file({.op = op, .path = path.string()});
  file.write(text.data(), text.size());
  for (const NamedTensor* tensor : in_order) tensor->write_(file);
  file.commit();
}

}  // namespace tensorkit
