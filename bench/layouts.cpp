// Pointwise formulas whose operands are transposed, shifted or interleaved.

#include <cstdint>

#include "workload.hpp"

namespace bench {
namespace {

void add_transposed_f32(Run& run) {
  constexpr int64_t rows = 16384 / cut, columns = 16384;
  const auto a = run.randn<float>({rows, columns}), b = run.randn<float>({columns, rows});
  auto out = run.output<float>({rows, columns});
  run.time([&] { out.assign(a + b.transpose(0, 1)); });

  const auto ha = run.read(a), hb = run.read(b), result = run.read(out);
  for (const int64_t i : sample(rows * columns)) result.expect(i, ha[i] + hb[i % columns * rows + i / columns]);
}

void stencil_f32(Run& run) {
  constexpr int64_t rows = 16384 / cut, columns = 16384;
  const auto u = run.randn<float>({rows, columns});
  auto out = run.output<float>({rows - 2, columns - 2});
  const auto window = [&](int64_t top, int64_t left) {
    return u.narrow(0, top, rows - 2).narrow(1, left, columns - 2);
  };
  run.time([&] { out.assign(0.25 * (window(0, 1) + window(2, 1) + window(1, 0) + window(1, 2))); });

  const auto hu = run.read(u), result = run.read(out);
  for (const int64_t i : sample(out.numel())) {
    const int64_t centre = (i / (columns - 2) + 1) * columns + i % (columns - 2) + 1;
    result.expect(i, 0.25 * (hu[centre - columns] + hu[centre + columns] + hu[centre - 1] + hu[centre + 1]), 1);
  }
}

void image_nhwc_u8_to_nchw_f16(Run& run) {
  constexpr int64_t images = 2048 / cut, side = 224, pixels = side * side;
  const auto x = run.randint<std::uint8_t>(0, 256, {images, side, side, 3});
  const auto mean = run.randn<float>({3, 1, 1}), scale = run.randn<float>({3, 1, 1});
  auto out = run.output<tk::half>({images, 3, side, side});
  run.time([&] { out.assign((x.permute({0, 3, 1, 2}) - mean) * scale); });

  const auto hx = run.read(x);
  const auto hmean = run.read(mean), hscale = run.read(scale);
  const auto result = run.read(out);
  for (const int64_t i : sample(out.numel())) {
    const int64_t image = i / (3 * pixels), channel = i / pixels % 3, pixel = i % pixels;
    result.expect(i, (hx[(image * pixels + pixel) * 3 + channel] - hmean[channel]) * hscale[channel]);
  }
}

void cross_f32(Run& run) {
  constexpr int64_t rows = n / 4;
  const auto a = run.randn<float>({rows, 3}), b = run.randn<float>({rows, 3});
  auto out = run.output<float>({rows, 3});
  run.time([&] { out.assign(tk::cross(a, b)); });

  const auto ha = run.read(a), hb = run.read(b), result = run.read(out);
  for (const int64_t i : sample(3 * rows)) {
    const int64_t j = i / 3 * 3 + (i + 1) % 3, k = i / 3 * 3 + (i + 2) % 3;
    result.expect(i, ha[j] * hb[k] - ha[k] * hb[j], 1);
  }
}

const Registration layouts_workloads{
    {"add_transposed_f32", add_transposed_f32},
    {"stencil_f32", stencil_f32},
    {"image_nhwc_u8_to_nchw_f16", image_nhwc_u8_to_nchw_f16},
    {"cross_f32", cross_f32},
};

}  // namespace
}  // namespace bench
