#pragma once

// Strided boxes of elements, and copies between them: all that the CPU back end knows of layouts.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>
#include <tensorkit/plan/tiling.hpp>

namespace tensorkit::detail {

/// One operand within a tile.
struct Box {
  std::byte* data = nullptr;
  /// In bytes; 0 along an axis where the operand is broadcast.
  std::int64_t stride[axis_count] = {};

  std::byte* at(std::int64_t i, std::int64_t j, std::int64_t k = 0) const {
    return data + i * stride[0] + j * stride[1] + k * stride[2];
  }

  /// The axes along which it moves within `tile`.
  AxisSet varies(const Tile& tile) const {
    AxisSet axes = 0;
    for (int a = 0; a < axis_count; ++a) axes |= stride[a] != 0 && tile.extent[a] > 1 ? 1U << a : 0;
    return axes;
  }

  /// Whether its elements along `axes` follow each other without gaps, in row-major order.
  bool is_dense(const Tile& tile, AxisSet axes, std::int64_t size) const {
    for (int a = axis_count - 1; a >= 0; --a) {
      if (!contains(axes, a) || tile.extent[a] == 1) continue;
      if (stride[a] != size) return false;
      size *= tile.extent[a];
    }
    return true;
  }
};

/// A row-major box over `axes`, broadcast along the others.
inline Box dense_box(std::byte* data, const Tile& tile, AxisSet axes, std::int64_t size) {
  Box box{data};
  for (int a = axis_count - 1; a >= 0; --a) {
    if (!contains(axes, a)) continue;
    box.stride[a] = size;
    size *= tile.extent[a];
  }
  return box;
}

/// `tile` with extent 1 outside `axes`.
inline Tile restricted(Tile tile, AxisSet axes) {
  for (int a = 0; a < axis_count; ++a) tile.extent[a] = contains(axes, a) ? tile.extent[a] : 1;
  return tile;
}

/// Calls `visit(std::integral_constant)` with an element's size, so that copies of it compile to moves.
template <class Visit>
void with_size(std::int64_t size, const Visit& visit) {
  switch (size) {
    case 1: return visit(std::integral_constant<std::size_t, 1>{});
    case 2: return visit(std::integral_constant<std::size_t, 2>{});
    case 4: return visit(std::integral_constant<std::size_t, 4>{});
    default: return visit(std::integral_constant<std::size_t, 8>{});
  }
}

[[gnu::noinline]] inline void copy_line(std::byte* to, std::int64_t to_stride, const std::byte* from,
                                        std::int64_t from_stride, std::int64_t count, std::int64_t size) {
  if (to_stride == size && from_stride == size) {
    std::memcpy(to, from, static_cast<std::size_t>(count * size));
    return;
  }
  with_size(size, [&](auto bytes) {
    std::int64_t left = count;
    for (; left >= 4; left -= 4, to += 4 * to_stride, from += 4 * from_stride) {
      std::memcpy(to, from, bytes);
      std::memcpy(to + to_stride, from + from_stride, bytes);
      std::memcpy(to + 2 * to_stride, from + 2 * from_stride, bytes);
      std::memcpy(to + 3 * to_stride, from + 3 * from_stride, bytes);
    }
    for (std::int64_t i = 0; i < left; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, bytes);
  });
}

/// The inner loop follows `far`, the one of the two boxes that is not in cache, unless its lines are short.
[[gnu::noinline]] inline void copy_box(const Box& to, const Box& from, const Box& far, const Tile& tile,
                                       std::int64_t size) {
  constexpr std::int64_t worth_a_loop = 24;
  int inner = axis_count - 1;
  for (int a = inner - 1; a >= 0; --a) {
    const bool both_long = lesser(tile.extent[a], tile.extent[inner]) >= worth_a_loop;
    const bool closer = far.stride[a] != 0 && magnitude(far.stride[a]) < magnitude(far.stride[inner]);
    if (both_long ? closer : tile.extent[a] > tile.extent[inner]) inner = a;
  }
  const Tile lines = restricted(tile, ~(1U << inner));
  for (std::int64_t i = 0; i < lines.extent[0]; ++i) {
    for (std::int64_t j = 0; j < lines.extent[1]; ++j) {
      for (std::int64_t k = 0; k < lines.extent[2]; ++k) {
        copy_line(to.at(i, j, k), to.stride[inner], from.at(i, j, k), from.stride[inner], tile.extent[inner], size);
      }
    }
  }
}

}  // namespace tensorkit::detail
