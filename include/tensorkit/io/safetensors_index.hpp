#pragma once

// The index of a sharded model, which is JSON such as
// {"metadata": {"total_size": 48}, "weight_map": {"w": "model-00001-of-00002.safetensors"}}

#include <map>
#include <string>

#include <nlohmann/json.hpp>

#include <tensorkit/io/file_format.hpp>
#include <tensorkit/io/input_file.hpp>
#include <tensorkit/io/safetensors_header.hpp>

namespace tensorkit::detail {

struct SafetensorsIndex {
  /// The path of each tensor's shard.
  std::map<std::string, std::string> paths;
  /// A value that is no string is given as JSON.
  std::map<std::string, std::string> metadata;
};

inline bool is_safetensors_index(const InputFile& file) {
  const std::string start = first_bytes(file);
  return !starts_as_safetensors(start) && starts_as_index(start, file.context().path);
}

inline nlohmann::json read_json(InputFile file) {
  constexpr int deepest = 16;
  const FileContext& context = file.context();
  if (file.size() > longest_safetensors_header)
    context.fail("an index of " + std::to_string(file.size()) + " bytes is too long");
  const auto check_depth = [&](int depth, nlohmann::json::parse_event_t /*event*/, const nlohmann::json& /*value*/) {
    if (depth > deepest) context.fail("the index is nested too deeply");
    return true;
  };
  try {
    return nlohmann::json::parse(file.read_string(file.size(), "the index"), check_depth);
  } catch (const nlohmann::json::exception& error) {
    context.fail("the index is not valid JSON in UTF-8: " + printable(error.what(), 200));
  }
}

inline SafetensorsIndex read_safetensors_index(const InputFile& file) {
  const FileContext& context = file.context();
  const nlohmann::json root = read_json(file);
  if (!root.contains("weight_map") || !root["weight_map"].is_object())
    context.fail("the index has no \"weight_map\" object");
  SafetensorsIndex index;
  const std::string folder = context.path.substr(0, context.path.rfind('/') + 1);
  for (const auto& [name, shard] : root["weight_map"].items()) {
    const std::string text = shard.is_string() ? shard.get<std::string>() : "";
    // A downloaded index must not reach the user's other files.
    if (text.empty() || text[0] == '/' || ('/' + text + '/').find("/../") != std::string::npos ||
        text.find('\0') != std::string::npos)
      context.fail("the shard of tensor " + quoted_name(name) + " is not the name of a file in the index's folder");
    index.paths[name] = folder + text;
  }
  if (root.contains("metadata") && root["metadata"].is_object()) {
    for (const auto& [key, value] : root["metadata"].items())
      index.metadata[key] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return index;
}

}  // namespace tensorkit::detail
