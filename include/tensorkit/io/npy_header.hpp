#pragma once

// The header of a .npy file: a magic string, a version, a length, and a Python dictionary such as
// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }

#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/io/array_info.hpp>
#include <tensorkit/io/file_format.hpp>
#include <tensorkit/io/input_file.hpp>
#include <tensorkit/io/output_file.hpp>

namespace tensorkit::detail {

class NpyHeaderParser {
 public:
  NpyHeaderParser(std::string_view text, const FileContext& context) : text_(text), context_(context) {}

  StoredArray parse() {
    bool has_type = false;
    bool has_order = false;
    bool has_shape = false;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr") {
        parse_type();
        has_type = true;
      } else if (key == "fortran_order") {
        header_.fortran_order = accept("True");
        if (!header_.fortran_order && !accept("False")) malformed("True or False");
        has_order = true;
      } else if (key == "shape") {
        parse_shape();
        has_shape = true;
      } else {
        context_.fail("the header has an unknown key '" + printable(key) + "'");
      }
      if (!next_is("}")) expect(",");
    }
    skip_space();
    if (position_ != text_.size()) malformed("nothing more");
    if (!has_type) context_.fail("the header has no 'descr'");
    if (!has_order) context_.fail("the header has no 'fortran_order'");
    if (!has_shape) context_.fail("the header has no 'shape'");
    return header_;
  }

 private:
  [[noreturn]] void malformed(const std::string& expected) const {
    context_.fail("malformed header: expected " + expected + " at character " + std::to_string(position_));
  }

  void skip_space() {
    const std::size_t next = text_.find_first_not_of(" \t\r\n", position_);
    position_ = next == std::string_view::npos ? text_.size() : next;
  }

  bool next_is(std::string_view token) {
    skip_space();
    return text_.substr(position_).starts_with(token);
  }

  bool accept(std::string_view token) {
    if (!next_is(token)) return false;
    position_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed("'" + std::string(token) + "'");
  }

  std::string_view quoted() {
    if (!next_is("'") && !next_is("\"")) malformed("a string");
    const std::size_t start = position_ + 1;
    const std::size_t stop = text_.find(text_[position_], start);
    if (stop == std::string_view::npos) malformed("a string that ends");
    position_ = stop + 1;
    return text_.substr(start, stop - start);
  }

  void parse_type() {
    if (next_is("[")) context_.fail("structured arrays are not supported");
    const std::string_view description = quoted();
    std::string_view code = description;
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    for (const std::string_view known : {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"}) {
      if (code != known) continue;
      header_.type = {static_cast<Encoding>(code[0]), static_cast<std::size_t>(code[1] - '0')};
      header_.swapped = description.starts_with(std::endian::native == std::endian::little ? '>' : '<');
      return;
    }
    if (code.starts_with('O')) context_.fail("object arrays are not supported: they hold pickled Python objects");
    if (code == "V2") {
      context_.fail("it holds untyped 2-byte values, perhaps bfloat16, which has no .npy type; save it as float32");
    }
    context_.fail("the type '" + printable(description) +
                  "' is not supported: only bool, integers, float16, float32 and float64 are");
  }

  void parse_shape() {
    std::vector<std::int64_t> extents;
    // Counts the bytes of the widest element type, and skips zeros, since strides must not overflow either.
    std::int64_t bytes = 8;
    expect("(");
    while (!accept(")")) {
      std::int64_t extent = 0;
      const auto [stop, error] = std::from_chars(text_.data() + position_, text_.data() + text_.size(), extent);
      if (error == std::errc::invalid_argument) malformed("an integer");
      if (extent < 0) context_.fail("the shape has the negative extent " + std::to_string(extent));
      if (error != std::errc() || (extent != 0 && __builtin_mul_overflow(bytes, extent, &bytes))) {
        context_.fail("the shape is too large: its size overflows");
      }
      position_ = static_cast<std::size_t>(stop - text_.data());
      extents.push_back(extent);
      accept("L");  // Python 2 wrote 3L.
      if (!next_is(")")) expect(",");
    }
    if (extents.size() > static_cast<std::size_t>(max_rank)) {
      context_.fail("the shape has " + std::to_string(extents.size()) + " dimensions, and a tensor has at most " +
                    std::to_string(max_rank));
    }
    header_.shape = Shape(extents);
  }

  std::string_view text_;
  const FileContext& context_;
  std::size_t position_ = 0;
  StoredArray header_;
};

/// Reads the header and stops at the first value. Once this returns, all the values are known to be there.
inline StoredArray read_npy_header(ByteSource& file) {
  const FileContext& context = file.context();
  if (file.remaining() == 0) context.fail("the file is empty");
  const std::string magic =
      file.read_string(file.remaining() < npy_magic.size() ? file.remaining() : npy_magic.size(), "the magic string");
  if (!npy_magic.starts_with(magic)) context.fail("not a .npy file: it does not start with NumPy's magic string");

  const std::string version = file.read_string(2, "the version");
  const auto major_version = static_cast<unsigned char>(version[0]);
  if (major_version < 1 || major_version > 3 || version[1] != 0) {
    context.fail("format version " + std::to_string(major_version) + "." +
                 std::to_string(static_cast<unsigned char>(version[1])) + " is not supported: only 1.0 to 3.0 are");
  }

  const std::string digits = file.read_string(major_version == 1 ? 2 : 4, "the header's length");
  std::size_t length = 0;
  for (std::size_t i = digits.size(); i-- > 0;) length = length << 8 | static_cast<unsigned char>(digits[i]);
  constexpr std::size_t longest_header = 1 << 20;
  if (length > longest_header) context.fail("malformed header: it claims " + std::to_string(length) + " bytes");

  const std::string text = file.read_string(length, "the header");
  const StoredArray header = NpyHeaderParser(text, context).parse();
  file.require(header.bytes(), "the data of shape " + to_string(header.shape));
  return header;
}

inline void require_nothing_after(const ByteSource& file, const StoredArray& header) {
  if (file.remaining() == header.bytes()) return;
  file.context().fail("inconsistent: the data of shape " + to_string(header.shape) + " needs " +
                      std::to_string(header.bytes()) + " bytes, but there are " + std::to_string(file.remaining()));
}

/// The same for a file of its own, in which NumPy can save one array after another.
inline StoredArray read_npy_file_header(InputFile& file) {
  if (!first_bytes(file).starts_with(npy_magic)) refuse_other_format(file);
  const StoredArray header = read_npy_header(file);
  InputFile rest = file.reader_at(file.position() + header.bytes(), file.context());
  if (rest.remaining() < npy_magic.size() || rest.read_string(npy_magic.size(), "the next array") != npy_magic)
    require_nothing_after(file, header);
  return header;
}

/// Everything that comes before row-major values in this machine's byte order, padded to 64 bytes as NumPy does.
inline std::string make_npy_header(StoredType type, const Shape& shape) {
  std::string text = "{'descr': '";
  text += type.size == 1 ? '|' : (std::endian::native == std::endian::little ? '<' : '>');
  text += static_cast<char>(type.kind);
  text += std::to_string(type.size) + "', 'fortran_order': False, 'shape': (";
  const char* separator = "";
  for (const std::int64_t extent : shape) {
    text += separator + std::to_string(extent);
    separator = ", ";
  }
  text += shape.size() == 1 ? ",), }" : "), }";

  constexpr std::size_t prefix_size = npy_magic.size() + 4;
  text.append(63 - (prefix_size + text.size()) % 64, ' ');
  text += '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(text.size() & 0xFF), static_cast<char>(text.size() >> 8)};
  return std::string(npy_magic).append(version_and_length, 4).append(text);
}

/// Writes a whole file from row-major values.
inline void write_npy_file(const FileContext& context, StoredType type, const Shape& shape, const void* values) {
  const std::string header = make_npy_header(type, shape);
  OutputFile file(context);
  file.write(header.data(), header.size());
  file.write(values, static_cast<std::size_t>(shape.numel()) * type.size);
  file.commit();
}

}  // namespace tensorkit::detail
