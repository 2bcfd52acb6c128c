// Any bytes must give a FileError, or an archive whose arrays load with the shapes that it lists.

#include <tensorkit/npz.hpp>

#include "input.hpp"

namespace tk = tensorkit;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const tk::NpzFile file(fuzz::path_holding(data, size));
    for (const std::string& name : file.names()) {
      const tk::ArrayInfo info = file.info(name);
      fuzz::require(file.contains(name) && file.load<bool>(name).shape() == info.shape);
    }
  } catch (const tk::FileError&) {  // NOLINT(bugprone-empty-catch): the right answer to most inputs
  }
  return 0;
}
