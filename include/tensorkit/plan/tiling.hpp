#pragma once

// The choice of a pass's tile, which both back ends make in the same way from their own limits.

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include <tensorkit/core/shape.hpp>
#include <tensorkit/plan/pass.hpp>

namespace tensorkit::detail {

struct Tile {
  std::int64_t extent[axis_count] = {1, 1, 1};

  std::int64_t numel(AxisSet axes = ~0U) const {
    std::int64_t count = 1;
    for (int a = 0; a < axis_count; ++a) count *= contains(axes, a) ? extent[a] : 1;
    return count;
  }
};

/// An operand's axes from the shortest stride to the longest. Those along which it does not vary come last.
struct AxisOrder {
  int axis[axis_count] = {2, 1, 0};

  explicit AxisOrder(const PassOperand& operand) {
    const auto key = [&](int a) {
      // An irregular axis whose innermost dimension is broadcast is as slow as any.
      return !contains(operand.varies, a) ? end : operand.step[a] == 0 ? end - 1 : magnitude(operand.step[a]);
    };
    for (int i = 1; i < axis_count && operand.place == PassOperand::Place::memory; ++i) {
      for (int j = i; j > 0 && key(axis[j]) < key(axis[j - 1]); --j) std::swap(axis[j], axis[j - 1]);
    }
  }
};

/// Grows a tile by doubling, for as long as `fits(tile)` says that there is room.
class Tiler {
 public:
  /// Starts from the smallest tile that spans the whole axes.
  explicit Tiler(const Pass& pass) : pass_(pass) {
    for (int a = 0; a < axis_count; ++a) tile.extent[a] = pass.axes[a].whole ? greater(pass.axes[a].extent, 1) : 1;
  }

  Tile tile;

  /// Lengthens the runs in which large operands are moved to `bytes`, all of them in step.
  template <class Fits>
  void lengthen_runs(std::int64_t bytes, const Fits& fits) {
    for (std::int64_t goal = lesser(32, bytes); goal <= bytes; goal *= 2) {
      for (const PassOperand& operand : pass_.operands) {
        if (operand.place != PassOperand::Place::memory || pass_.numel(operand.varies) < pass_.numel()) continue;
        const AxisOrder order(operand);
        std::int64_t run = operand.size;
        for (const int a : order.axis) {
          while (run * tile.extent[a] < goal && double_axis(a, fits)) {
          }
          run *= tile.extent[a];
          if (!spans(a)) break;
        }
      }
    }
  }

  /// Uses the room that is left: along the streamed axis, where it saves combining, and then from the innermost out.
  template <class Fits>
  void fill(const Fits& fits) {
    for (const int a : {pass_.streamed_axis, 2, 1, 0}) {
      while (a != none && double_axis(a, fits)) {
      }
    }
    for (int a = 0; a < axis_count; ++a) {
      if (spans(a) || pass_.axes[a].whole || tile.extent[a] < 4 * alignment) continue;
      // Even out the tiles, so that the last is not nearly empty.
      const std::int64_t count = divide_up(pass_.axes[a].extent, tile.extent[a]);
      tile.extent[a] = round_up(divide_up(pass_.axes[a].extent, count), alignment);
    }
  }

 private:
  static constexpr std::int64_t alignment = 64;

  bool spans(int a) const { return tile.extent[a] >= pass_.axes[a].extent; }

  template <class Fits>
  bool double_axis(int a, const Fits& fits) {
    if (spans(a) || pass_.axes[a].whole) return false;
    Tile larger = tile;
    larger.extent[a] = lesser(2 * tile.extent[a], pass_.axes[a].extent);
    if (!fits(larger)) return false;
    tile = larger;
    return true;
  }

  const Pass& pass_;
};

/// Names the strategy, for `explain`.
inline std::string describe_tiling(const Pass& pass, const Tile& tile, std::int64_t splits) {
  std::string text = splits > 1                   ? "reduction split " + std::to_string(splits) + " ways"
                     : pass.streamed_axis != none ? "streamed reduction"
                     : pass.whole_axes() != 0     ? "rows held on chip"
                                                  : "map";
  return text + " in tiles of " + to_string(Shape(tile.extent));
}

}  // namespace tensorkit::detail
