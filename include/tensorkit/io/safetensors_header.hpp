#pragma once

// The header of a safetensors file: its length in 8 bytes, then a JSON object such as
// {"__metadata__": {"format": "pt"}, "w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/io/array_info.hpp>
#include <tensorkit/io/file_format.hpp>
#include <tensorkit/io/input_file.hpp>

namespace tensorkit::detail {

static_assert(std::endian::native == std::endian::little, "safetensors.hpp needs a little-endian machine");

inline constexpr std::string_view safetensors_metadata_key = "__metadata__";

/// The reference implementation reads no longer one.
inline constexpr std::uint64_t longest_safetensors_header = 100'000'000;

inline constexpr std::pair<std::string_view, StoredType> safetensors_types[] = {
    {"BOOL", stored_type_of<bool>()},          {"U8", stored_type_of<std::uint8_t>()},
    {"I8", stored_type_of<std::int8_t>()},     {"U16", stored_type_of<std::uint16_t>()},
    {"I16", stored_type_of<std::int16_t>()},   {"U32", stored_type_of<std::uint32_t>()},
    {"I32", stored_type_of<std::int32_t>()},   {"U64", stored_type_of<std::uint64_t>()},
    {"I64", stored_type_of<std::int64_t>()},   {"F16", stored_type_of<half>()},
    {"BF16", stored_type_of<bfloat16>()},      {"F32", stored_type_of<float>()},
    {"F64", stored_type_of<double>()},         {"F8_E4M3", stored_type_of<float8_e4m3fn>()},
    {"F8_E5M2", stored_type_of<float8_e5m2>()}};

struct SafetensorsEntry {
  std::string dtype;
  /// Empty for a type that tensorkit does not have. The file's other tensors can still be read.
  std::optional<StoredType> type;
  /// The first `max_rank` extents, of `rank`.
  Shape shape;
  std::size_t rank = 0;
  /// In bytes, from the end of the header.
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

struct SafetensorsHeader {
  std::map<std::string, SafetensorsEntry, std::less<>> entries;
  std::map<std::string, std::string> metadata;
};

/// Takes the JSON parser's events. A document tree would take many times the header's size before any check, and would
/// hide a name that comes twice.
class SafetensorsHeaderParser {
 public:
  explicit SafetensorsHeaderParser(const FileContext& context) : context_(context) {}

  SafetensorsHeader parse(std::string_view text) && {
    // The JSON library would take it for the end of the text.
    if (text.find('\0') != std::string_view::npos) context_.fail("the header is not valid JSON: it has a zero byte");
    nlohmann::json::sax_parse(text.data(), text.data() + text.size(), this);
    return std::move(header_);
  }

  bool null() { return place_ == Place::root && name_ == safetensors_metadata_key ? true : other_value(); }
  bool boolean(bool /*value*/) { return other_value(); }
  bool number_integer(std::int64_t /*negative*/) { return other_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) { return other_value(); }
  bool binary(nlohmann::json::binary_t& /*value*/) { return other_value(); }

  bool number_unsigned(std::uint64_t value) {
    if (place_ == Place::shape) {
      add_extent(value);
    } else if (place_ == Place::offsets && offsets_ < 2) {
      (offsets_++ == 0 ? entry_.begin : entry_.end) = value;
    } else {
      return other_value();
    }
    return true;
  }

  bool string(std::string& value) {
    if (place_ == Place::metadata) {
      if (!header_.metadata.emplace(field_, std::move(value)).second) {
        context_.fail("the metadata has the key " + quoted_name(field_) + " twice");
      }
    } else if (place_ == Place::entry && field_ == "dtype") {
      entry_.dtype = std::move(value);
    } else {
      return other_value();
    }
    return true;
  }

  bool key(std::string& text) {
    if (place_ == Place::root) {
      name_ = std::move(text);
      if (name_ == safetensors_metadata_key ? std::exchange(has_metadata_, true) : header_.entries.contains(name_)) {
        context_.fail("the header has the name " + quoted_name(name_) + " twice");
      }
    } else if (place_ != Place::ignored) {
      field_ = std::move(text);
      if (place_ == Place::entry && (seen_fields_ & field_bit()) != 0) refuse("it has '" + field_ + "' twice");
      seen_fields_ |= field_bit();
    }
    return true;
  }

  bool start_object(std::size_t /*size*/) {
    if (place_ == Place::outside) {
      place_ = Place::root;
    } else if (place_ == Place::root) {
      place_ = name_ == safetensors_metadata_key ? Place::metadata : Place::entry;
      entry_ = {};
      seen_fields_ = offsets_ = 0;
      elements_ = nonzero_product_ = 1;
    } else {
      start_ignoring();
    }
    return true;
  }

  bool end_object() {
    if (place_ == Place::ignored) return stop_ignoring();
    if (place_ == Place::entry) finish_entry();
    place_ = Place::root;
    return true;
  }

  bool start_array(std::size_t /*size*/) {
    if (place_ == Place::entry && (field_ == "shape" || field_ == "data_offsets")) {
      place_ = field_ == "shape" ? Place::shape : Place::offsets;
    } else {
      start_ignoring();
    }
    return true;
  }

  bool end_array() {
    if (place_ == Place::ignored) return stop_ignoring();
    if (place_ == Place::offsets && offsets_ != 2) other_value();
    place_ = Place::entry;
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const nlohmann::json::exception& /*error*/) {
    context_.fail("the header is not valid JSON in UTF-8, at character " + std::to_string(position));
  }

 private:
  /// `ignored` is inside a field that the format does not define, which the reference implementation skips too.
  enum class Place { outside, root, metadata, entry, shape, offsets, ignored };

  static constexpr std::string_view fields[] = {"dtype", "shape", "data_offsets"};

  /// 0 for a field that the format does not define.
  unsigned field_bit() const {
    for (unsigned f = 0; f < std::size(fields); ++f) {
      if (field_ == fields[f]) return 1U << f;
    }
    return 0;
  }

  [[noreturn]] void refuse(const std::string& cause) const {
    context_.fail("tensor " + quoted_name(name_) + ": " + cause);
  }

  /// A value that means nothing where it stands: an error, unless it is being skipped.
  bool other_value() const {
    if (place_ == Place::ignored || (place_ == Place::entry && field_bit() == 0)) return true;
    if (place_ == Place::outside) context_.fail("the header is not a JSON object");
    if (name_ == safetensors_metadata_key) context_.fail("the metadata must map strings to strings");
    if (place_ == Place::root) refuse("it is not described by a JSON object");
    refuse(field_ == "dtype"   ? "'dtype' must be a string"
           : field_ == "shape" ? "'shape' must be a list of integers that are not negative"
                               : "'data_offsets' must be two integers that are not negative");
  }

  void start_ignoring() {
    other_value();
    place_ = Place::ignored;
    ++ignored_depth_;
  }

  bool stop_ignoring() {
    if (--ignored_depth_ == 0) place_ = Place::entry;
    return true;
  }

  void add_extent(std::uint64_t extent) {
    // As for any tensor, the bytes of the widest type must be countable, with zeros skipped.
    if (extent != 0 && (__builtin_mul_overflow(nonzero_product_, extent, &nonzero_product_) ||
                        nonzero_product_ > std::numeric_limits<std::int64_t>::max() / sizeof(double))) {
      refuse("the shape is too large: its size overflows");
    }
    elements_ *= extent;
    if (entry_.rank++ < max_rank) entry_.shape.push_back(static_cast<std::int64_t>(extent));
  }

  void finish_entry() {
    for (unsigned f = 0; f < std::size(fields); ++f) {
      if ((seen_fields_ & 1U << f) == 0) refuse("it has no '" + std::string(fields[f]) + "'");
    }
    if (entry_.end < entry_.begin) refuse("its data ends before it begins");
    for (const auto& [dtype, type] : safetensors_types) {
      if (dtype == entry_.dtype) entry_.type = type;
    }
    if (entry_.type && elements_ * entry_.type->size != entry_.end - entry_.begin) {
      refuse("inconsistent: " + std::to_string(elements_) + " values of " + entry_.dtype + " need " +
             std::to_string(elements_ * entry_.type->size) + " bytes, but its offsets span " +
             std::to_string(entry_.end - entry_.begin));
    }
    header_.entries.emplace(name_, std::move(entry_));
  }

  const FileContext& context_;
  SafetensorsHeader header_;
  Place place_ = Place::outside;
  bool has_metadata_ = false;
  std::size_t ignored_depth_ = 0;
  std::string name_;
  std::string field_;
  SafetensorsEntry entry_;
  unsigned seen_fields_ = 0;
  unsigned offsets_ = 0;
  std::uint64_t elements_ = 1;
  std::uint64_t nonzero_product_ = 1;
};

/// Reads the header's length, and leaves the file at the header, which is known to be there.
inline std::size_t read_safetensors_length(InputFile& file) {
  const FileContext& context = file.context();
  if (file.remaining() == 0) context.fail("the file is empty");
  if (!starts_as_safetensors(first_bytes(file))) refuse_other_format(file);
  const std::string start = file.read_string(8, "the header's length");
  std::uint64_t length = 0;
  for (std::size_t i = start.size(); i-- > 0;) length = length << 8 | static_cast<unsigned char>(start[i]);
  if (length > longest_safetensors_header) {
    context.fail("not a safetensors file: its header claims " + std::to_string(length) + " bytes");
  }
  file.require(length, "the header");
  return length;
}

/// The format wants every byte after the header to belong to exactly one tensor.
inline void check_safetensors_offsets(const SafetensorsHeader& header, std::uint64_t available,
                                      const FileContext& context) {
  std::vector<const std::pair<const std::string, SafetensorsEntry>*> in_order;
  in_order.reserve(header.entries.size());
  for (const auto& named : header.entries) in_order.push_back(&named);
  std::sort(in_order.begin(), in_order.end(), [](const auto* a, const auto* b) {
    return std::pair(a->second.begin, a->second.end) < std::pair(b->second.begin, b->second.end);
  });
  std::uint64_t reached = 0;
  for (const auto* named : in_order) {
    if (named->second.begin != reached) {
      context.fail("inconsistent: tensor " + quoted_name(named->first) + " begins at offset " +
                   std::to_string(named->second.begin) + ", but the data before it ends at " + std::to_string(reached));
    }
    reached = named->second.end;
  }
  if (reached == available) return;
  context.fail((reached > available ? "truncated" : "inconsistent") + std::string(": the tensors need ") +
               std::to_string(reached) + " bytes, but there are " + std::to_string(available));
}

/// Everything that comes before the data, padded with spaces so that the data is aligned to 8 bytes.
inline std::string make_safetensors_header(const char* op, const SafetensorsHeader& header) {
  nlohmann::json root = nlohmann::json::object();
  if (!header.metadata.empty()) root[std::string(safetensors_metadata_key)] = header.metadata;
  for (const auto& [name, entry] : header.entries) {
    root[name] = {{"dtype", entry.dtype},
                  {"shape", std::vector<std::int64_t>(entry.shape.begin(), entry.shape.end())},
                  {"data_offsets", {entry.begin, entry.end}}};
  }
  std::string text;
  try {
    text = root.dump();
  } catch (const nlohmann::json::type_error&) {
    fail<ValueError>(op, "names and metadata must be valid UTF-8");
  }
  text.append((8 - text.size() % 8) % 8, ' ');
  const std::uint64_t length = text.size();
  if (length > longest_safetensors_header) {
    fail<ValueError>(op, "the header would take ", length, " bytes, and the format allows ",
                     longest_safetensors_header);
  }
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)).append(text);
}

}  // namespace tensorkit::detail
