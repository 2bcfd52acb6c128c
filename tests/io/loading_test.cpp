// What both readers say of a file of another format, and of one that changes under them.

#include <chrono>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <tensorkit/safetensors.hpp>

#include "support/files.hpp"

namespace loading_test {

namespace fs = std::filesystem;
namespace tk = tensorkit;
using Catch::Matchers::ContainsSubstring;
using testing::ScratchFile;
using namespace std::string_literals;

TEST_CASE("a file of another format is named for what it is", "[loading]") {
  const ScratchFile scratch;
  const std::string zip = "PK\x03\x04" + std::string(26, '\0');
  const std::vector<std::pair<std::string, const char*>> cases = {
      {zip + "model/data.pkl", "a PyTorch checkpoint (.pt), a zip"},
      {zip + "arr_0.npy", "NumPy arrays (.npz)"},
      {"\x80\x02\x8A\x0Al\xFC\x9C\x46\xF9 j\xA8P\x19.", "a Python pickle"},
      {R"({"hidden_size": 8})", "JSON text"},
      {"version 1 of a pointer", "Git LFS"},
      {"<!DOCTYPE html>", "HTML"},
      {"GGUF\x03\0\0\0\x01\0\0\0"s, "GGUF"},
      {"\x89HDF\r\n\x1A\n\0\0"s, "HDF5"},
      {"\x1F\x8B\x08\0\0\0\0\0\0\x03"s, "gzip"},
  };
  for (const auto& other : cases) {
    CHECK_THROWS_WITH(tk::load_npy<float>(scratch.write(other.first)), ContainsSubstring(other.second));
    CHECK_THROWS_WITH(tk::SafetensorsFile(scratch.path), ContainsSubstring(other.second));
  }
  // Long enough for the first bytes to pass for the length of a header.
  fs::resize_file(scratch.write(cases[0].first), 70'000'000);
  CHECK_THROWS_WITH(tk::SafetensorsFile(scratch.path), ContainsSubstring("PyTorch"));
  CHECK_THROWS_WITH(tk::load_npy<float>(scratch.write(R"({"weight_map": {}})")),
                    ContainsSubstring("index of a sharded model"));
  tk::save_safetensors(scratch.path, {});
  CHECK_THROWS_WITH(tk::load_npy<float>(scratch.path), ContainsSubstring("use SafetensorsFile"));
}

TEST_CASE("a safetensors file opens though its header's length looks like another format", "[loading]") {
  const ScratchFile scratch;
  for (const std::size_t length : {0x7BU, 0x3CU, 0x0280U, 0x010280U, 0x088B1FU}) {
    std::string header = " {}";
    header.resize(length, ' ');
    CHECK(tk::SafetensorsFile(scratch.write(testing::bytes_of<std::size_t>({length}) + header)).names().empty());
  }
}

TEST_CASE("messages show a name in any script, but no control character", "[loading]") {
  const ScratchFile scratch;
  tk::save_safetensors(scratch.path, {});
  const tk::SafetensorsFile file(scratch.path);
  const std::string name = "poids.\u00E9.\u91CD\u307F.\U0001F600";
  CHECK_THROWS_WITH(file.info(name), ContainsSubstring("tensor '" + name + "'"));
  CHECK_THROWS_WITH(file.info("a\x1B\xC2\x9B\xFF\xE9\x87"), ContainsSubstring("'a" + std::string(6, '?') + "'"));
  const std::string start = std::string(199, 'a') + "\u00E9";
  CHECK_THROWS_WITH(file.info(start + "z"), ContainsSubstring(start + "...'"));
}

TEST_CASE("an open safetensors file that is changed in place gives an error, and no values", "[loading]") {
  const ScratchFile scratch;
  const auto x = tk::from_vector(std::vector<float>(100'000, 1), {100'000});
  tk::save_safetensors(scratch.path, {{"x", x}});
  const tk::SafetensorsFile shortened(scratch.path);
  fs::resize_file(scratch.path, 100);
  CHECK_THROWS_WITH(shortened.load<float>("x"), ContainsSubstring("tensor 'x': the file was truncated"));
  CHECK_THROWS_AS(shortened.load<int>("x"), tk::FileError);
  CHECK_THROWS_AS(shortened.view<float>("x"), tk::FileError);

  tk::save_safetensors(scratch.path, {{"x", x}});
  fs::last_write_time(scratch.path, fs::last_write_time(scratch.path) - std::chrono::seconds(1));
  const tk::SafetensorsFile rewritten(scratch.path);
  scratch.write(scratch.read());
  CHECK_THROWS_WITH(rewritten.load<float>("x"), ContainsSubstring("the file was changed"));

  const tk::SafetensorsFile replaced(scratch.path);
  tk::save_safetensors(scratch.path, {});
  CHECK(replaced.load<float>("x").to_vector() == x.to_vector());
}

TEST_CASE("a file that is shortened during a read gives an error", "[loading]") {
  const ScratchFile scratch;
  tk::detail::InputFile file({.op = "load", .path = scratch.write("12345678")});
  fs::resize_file(scratch.path, 4);
  CHECK_THROWS_WITH(file.read_string(8, "all"), ContainsSubstring("truncated after it was opened"));
}

}  // namespace loading_test
