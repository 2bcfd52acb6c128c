// Any bytes must give a FileError or an array. What npy_info accepts must load, and be no larger than the file.

#include <tensorkit/tensorkit.hpp>

#include "input.hpp"

namespace tk = tensorkit;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string path = fuzz::path_holding(data, size);
  tk::ArrayInfo info;
  try {
    info = tk::npy_info(path);
  } catch (const tk::FileError&) {
    return 0;
  }
  fuzz::require(std::cmp_less(info.shape.numel(), size));
  fuzz::require(tk::load_npy<float>(path).shape() == info.shape && tk::load_npy<bool>(path).shape() == info.shape);
  try {
    tk::load_npy<std::int16_t>(path);
  } catch (const tk::FileError&) {
    fuzz::require(!info.holds<std::int16_t>());
  }
  return 0;
}
