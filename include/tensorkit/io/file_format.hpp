#pragma once

// Recognises the files that people have in hand when they mean to load a tensor, so that the error can say what to do.

#include <cstddef>
#include <string>
#include <string_view>

#include <tensorkit/io/input_file.hpp>

namespace tensorkit::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

inline std::string first_bytes(const InputFile& file) {
  return file.reader_at(0, file.context()).read_string(file.size() < 1024 ? file.size() : 1024, "its start");
}

/// The format has no magic number, only the length of its header in 8 bytes and then JSON.
inline bool starts_as_safetensors(std::string_view start) {
  return start.size() > 8 && start.find_first_not_of('\0', 4) == 8 && start.find_first_of("{ \t\r\n", 8) == 8;
}

inline bool starts_as_zip(std::string_view start) {
  return start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06");
}

/// The index of a sharded model, which is JSON.
inline bool starts_as_index(std::string_view start, std::string_view path) {
  const std::size_t first = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  return first != std::string_view::npos && start[first] == '{' &&
         (start.find("\"weight_map\"") != std::string_view::npos || path.ends_with(".index.json"));
}

/// Fails if the file is of a known format. It is for a file that is not of the one expected.
[[gnu::cold]] inline void refuse_other_format(const InputFile& file) {
  const std::string start = first_bytes(file);
  const auto has = [&](std::string_view text) { return start.find(text) != std::string::npos; };
  const auto refuse_if = [&](bool matches, const char* what) {
    if (matches) file.context().fail(std::string("it is ") + what);
  };
  refuse_if(start.starts_with(npy_magic), "a .npy file: use load_npy");
  refuse_if(starts_as_safetensors(start), "a safetensors file: use SafetensorsFile");

  // A zip archive starts with the name of its first member, and a pickle with its protocol's number.
  const bool is_zip = starts_as_zip(start);
  const bool is_pickle = start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5 && start[2] != 0;
  refuse_if(
      is_zip && has("data.pkl"),
      "a PyTorch checkpoint (.pt), a zip archive of pickles from torch.save: convert it to safetensors in Python");
  refuse_if(is_zip && has(".npy"), "a zip archive of NumPy arrays (.npz): use NpzFile");
  refuse_if(is_zip, "a zip archive, such as an .npz file or a PyTorch checkpoint (.pt)");
  refuse_if(is_pickle, "a Python pickle, such as an old PyTorch checkpoint (.pt): convert it to safetensors in Python");
  refuse_if(start.starts_with("GGUF"), "a GGUF file, which is not supported");
  refuse_if(start.starts_with("\x89HDF"), "an HDF5 file, which is not supported");
  refuse_if(start.starts_with("\x1F\x8B\x08"), "compressed with gzip: decompress it first");
  refuse_if(start.starts_with("\x28\xB5\x2F\xFD"), "compressed with zstd: decompress it first");

  const std::size_t first = start.find_first_not_of(" \t\r\n");
  if (start.size() < 8 || first == std::string::npos || has({"\0", 1})) return;
  refuse_if(start.starts_with("version "), "a Git LFS pointer: fetch the file itself with git lfs pull");
  refuse_if(starts_as_index(start, file.context().path), "the JSON index of a sharded model: use SafetensorsFile");
  refuse_if(start[first] == '{', "JSON text, and holds no tensors");
  refuse_if(start[first] == '<', "HTML or XML, perhaps the page of a failed download");
}

}  // namespace tensorkit::detail
