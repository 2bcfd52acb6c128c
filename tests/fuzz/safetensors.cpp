// Any bytes must give a FileError or a file, whose tensors then load or are refused one by one.

#include <tensorkit/safetensors.hpp>

#include "input.hpp"

namespace tk = tensorkit;

namespace {

void read_all(const std::uint8_t* data, std::size_t size) {
  try {
    const tk::SafetensorsFile file(fuzz::path_holding(data, size));
    for (const std::string& name : file.names()) {
      const tk::ArrayInfo info = file.info(name);
      fuzz::require(file.load<double>(name).shape() == info.shape && std::cmp_less(info.shape.numel(), size));
      if (info.holds<float>()) fuzz::require(file.view<float>(name).shape() == info.shape);
      if (info.holds<bool>()) fuzz::require(file.view<bool>(name).shape() == info.shape);
      file.load<std::int8_t>(name);
    }
  } catch (const tk::FileError&) {  // NOLINT(bugprone-empty-catch): the right answer to most inputs
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  read_all(data, size);
  // Again with a length that fits the header, since few mutations of a header would also mend its length.
  std::string mended(reinterpret_cast<const char*>(data), size);
  const std::size_t last = mended.rfind('}');
  if (last == std::string::npos || last < 8) return 0;
  const std::uint64_t length = last - 7;
  mended.replace(0, 8, reinterpret_cast<const char*>(&length), 8);
  read_all(reinterpret_cast<const std::uint8_t*>(mended.data()), size);
  return 0;
}
