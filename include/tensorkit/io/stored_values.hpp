#pragma once

// The values of an array in a file: byte order, Fortran order, and conversion to the type that was asked for.

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <tensorkit/core/element.hpp>
#include <tensorkit/core/half.hpp>
#include <tensorkit/core/shape.hpp>
#include <tensorkit/io/array_info.hpp>
#include <tensorkit/io/input_file.hpp>

namespace tensorkit::detail {

/// Values of a file, widened without loss to one of three types, so that few conversions are compiled for each target.
union WideValue {
  std::int64_t integer;
  std::uint64_t natural;  ///< Unsigned integers and bools.
  double real;
};

/// Reads the values in the file's order.
class ValueReader {
 public:
  ValueReader(ByteSource& file, const StoredArray& header) : file_(file), header_(header) {}

  /// Reads values of the file's own type, in this machine's byte order.
  void read_raw(void* destination, std::size_t count) {
    const std::size_t size = header_.type.size;
    auto* bytes = static_cast<unsigned char*>(destination);
    file_.read(bytes, count * size);
    if (header_.type.kind == Encoding::boolean) {
      // NumPy takes any other byte for true, while C++ allows only 1.
      for (std::size_t i = 0; i < count; ++i) bytes[i] = bytes[i] != 0 ? 1 : 0;
    }
    if (!header_.swapped) return;
    for (unsigned char* value = bytes; value != bytes + count * size; value += size) {
      for (std::size_t i = 0; i < size / 2; ++i) std::swap(value[i], value[size - 1 - i]);
    }
  }

  /// Reads the next `count` values. They are valid until the next call.
  const std::vector<WideValue>& read_widened(std::size_t count) {
    bytes_.resize(count * header_.type.size);
    values_.resize(count);
    read_raw(bytes_.data(), count);
    if (header_.type.kind == Encoding::floating) {
      widen_one_of<half, float, double>();
    } else if (header_.type.kind == Encoding::brain_floating) {
      widen<bfloat16>();
    } else if (header_.type.kind == Encoding::e4m3fn) {
      widen<float8_e4m3fn>();
    } else if (header_.type.kind == Encoding::e5m2) {
      widen<float8_e5m2>();
    } else if (header_.type.kind == Encoding::signed_integer) {
      widen_one_of<std::int8_t, std::int16_t, std::int32_t, std::int64_t>();
    } else {
      widen_one_of<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>();
    }
    return values_;
  }

  /// Reports that the type named `target` cannot hold `value`, which belongs at the row-major `offset`.
  [[noreturn]] void refuse(WideValue value, std::size_t offset, const char* target) const {
    std::vector<std::int64_t> index(header_.shape.begin(), header_.shape.end());
    auto rest = static_cast<std::int64_t>(offset);
    for (std::size_t d = index.size(); d-- > 0;) {
      const std::int64_t extent = index[d];
      index[d] = rest % extent;
      rest /= extent;
    }
    file_.context().fail("the value " + to_text(value) + " at " + to_string(Shape(index)) + " does not fit in " +
                         target);
  }

 private:
  template <class... Stored>
  void widen_one_of() {
    ((sizeof(Stored) == header_.type.size ? widen<Stored>() : void()), ...);
  }

  template <class Stored>
  void widen() {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      Stored stored{};
      std::memcpy(static_cast<void*>(&stored), &bytes_[i * sizeof(Stored)], sizeof(Stored));
      if constexpr (Floating<Stored>) {
        values_[i].real = static_cast<double>(stored);
      } else if constexpr (std::is_signed_v<Stored>) {
        values_[i].integer = stored;
      } else {
        values_[i].natural = stored;
      }
    }
  }

  std::string to_text(WideValue value) const {
    if (header_.type.kind == Encoding::signed_integer) return std::to_string(value.integer);
    if (!header_.type.is_floating()) return std::to_string(value.natural);
    // The shortest text that gives the value back in the file's type: 0.1, not 0.10000000149011612.
    char text[32];
    char* const last = text + sizeof(text);
    return {text, header_.type.size == sizeof(double) ? std::to_chars(text, last, value.real).ptr
                                                      : std::to_chars(text, last, static_cast<float>(value.real)).ptr};
  }

  ByteSource& file_;
  const StoredArray& header_;
  std::vector<unsigned char> bytes_;
  std::vector<WideValue> values_;
};

/// Gives the row-major offset of each value of a file in turn.
class RowMajorOffsets {
 public:
  explicit RowMajorOffsets(const StoredArray& header) {
    if (!header.fortran_order) return;
    for (const std::int64_t extent : header.shape) axes_.push_back({.extent = static_cast<std::size_t>(extent)});
    for (std::size_t d = axes_.size(); d-- > 1;) axes_[d - 1].stride = axes_[d].stride * axes_[d].extent;
  }

  std::size_t next() {
    if (axes_.empty()) return offset_++;
    const std::size_t current = offset_;
    for (Axis& axis : axes_) {
      offset_ += axis.stride;
      if (++axis.index < axis.extent) break;
      offset_ -= axis.extent * axis.stride;
      axis.index = 0;
    }
    return current;
  }

 private:
  struct Axis {
    std::size_t extent = 0;
    std::size_t stride = 1;
    std::size_t index = 0;
  };

  std::vector<Axis> axes_;
  std::size_t offset_ = 0;
};

/// Converts as a cast would, but returns false where T is an integer type that cannot hold the value exactly.
template <class T, class Wide>
bool convert_stored_value(Wide value, T& result) {
  if constexpr (std::is_same_v<T, bool>) {
    result = value != 0;
  } else if constexpr (Floating<T>) {
    result = static_cast<T>(value);
  } else if constexpr (std::is_integral_v<Wide>) {
    if (!std::in_range<T>(value)) return false;
    result = static_cast<T>(value);
  } else {
    // Both bounds are exact in double, which the largest int64 itself is not.
    constexpr auto lowest = static_cast<double>(std::numeric_limits<T>::min());
    constexpr double beyond = 2 * static_cast<double>(T{1} << (std::numeric_limits<T>::digits - 1));
    if (!(value >= lowest && value < beyond)) return false;
    result = static_cast<T>(value);
    return static_cast<double>(result) == value;
  }
  return true;
}

/// Reads all the values that `header` describes into row-major `destination`.
template <class T>
void read_stored_values(ByteSource& file, const StoredArray& header, T* destination) {
  ValueReader reader(file, header);
  auto remaining = static_cast<std::size_t>(header.shape.numel());
  if (header.type == StoredType{ElementTraits<T>::encoding, sizeof(T)} && !header.fortran_order) {
    reader.read_raw(destination, remaining);
    return;
  }
  constexpr std::size_t chunk_size = 4096;
  RowMajorOffsets offsets(header);
  const Encoding kind = header.type.kind;
  while (remaining > 0) {
    const std::size_t count = remaining < chunk_size ? remaining : chunk_size;
    for (const WideValue value : reader.read_widened(count)) {
      const std::size_t offset = offsets.next();
      const bool fits = header.type.is_floating()          ? convert_stored_value(value.real, destination[offset])
                        : kind == Encoding::signed_integer ? convert_stored_value(value.integer, destination[offset])
                                                           : convert_stored_value(value.natural, destination[offset]);
      if (!fits) reader.refuse(value, offset, type_name<T>());
    }
    remaining -= count;
  }
}

}  // namespace tensorkit::detail
