// Files spelled out byte by byte. tests/python/round_trip.py has those of the reference implementation.

#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <tensorkit/safetensors.hpp>

#include "support/files.hpp"
#include "support/reference_backend.hpp"
#include "support/thrown.hpp"

namespace safetensors_test {

namespace tk = tensorkit;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using testing::bytes_of;
using testing::ScratchFile;
using namespace std::string_literals;

std::string file_of(const std::string& header, const std::string& data = "") {
  return bytes_of<std::uint64_t>({header.size()}) + header + data;
}

std::string item(const std::string& name, const std::string& type, const std::string& shape, const std::string& span) {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":)" + shape + R"(,"data_offsets":)" + span + "}";
}

std::string only(const std::string& type, const std::string& shape, const std::string& span, const std::string& data) {
  return file_of("{" + item("x", type, shape, span) + "}", data);
}

TEST_CASE("safetensors: names, metadata, and empty, 0-d and misaligned tensors", "[safetensors]") {
  const ScratchFile scratch;
  std::string header = R"({"__metadata__":{"format":"pt","shape":"caf\u00e9"},)" + item("w", "F32", "[2,1]", "[1,9]") +
                       "," + item("none", "I64", "[0,3]", "[1,1]") + "," + item("byte", "U8", "[]", "[0,1]") + "}";
  header.resize(256, ' ');
  const tk::SafetensorsFile file(scratch.write(file_of(header, "\x07" + bytes_of<float>({1.5F, -2}))));
  CHECK(file.names() == std::vector{"byte"s, "none"s, "w"s});
  CHECK(file.metadata() == std::map<std::string, std::string>{{"format", "pt"}, {"shape", "caf\xC3\xA9"}});
  CHECK((file.contains("w") && !file.contains("__metadata__")));
  CHECK(file.info("w").type == "float32");
  CHECK(file.info("w").shape == tk::Shape{2, 1});
  CHECK(file.load<float>("w").to_vector() == std::vector{1.5F, -2.0F});
  CHECK(file.view<float>("w").to_vector() == std::vector{1.5F, -2.0F});
  CHECK(file.load<float>("w", testing::Reference{}).to_vector() == std::vector{1.5F, -2.0F});
  CHECK(file.load<float>("none").shape() == tk::Shape{0, 3});
  CHECK(file.view<std::int64_t>("none").shape() == tk::Shape{0, 3});
  CHECK(file.load<int>("byte").dim() == 0);
  CHECK(file.load<int>("byte").item() == 7);
}

TEST_CASE("safetensors: values convert as those of a .npy file", "[safetensors]") {
  const ScratchFile scratch;
  const tk::SafetensorsFile brain(scratch.write(only("BF16", "[2]", "[0,4]", "\x20\xC0\x80\x3F")));
  CHECK(brain.info("x").holds<tk::bfloat16>());
  CHECK(brain.load<float>("x").to_vector() == std::vector{-2.5F, 1.0F});
  CHECK_THROWS_WITH(brain.load<int>("x"), ContainsSubstring("tensor 'x': the value -2.5 at [0] does not fit in int32"));
  CHECK_THROWS_WITH(brain.view<float>("x"), ContainsSubstring("tensor 'x': it holds bfloat16, not float32"));

  const tk::SafetensorsFile flags(scratch.write(only("BOOL", "[2]", "[0,2]", "\0\xFF"s)));
  CHECK(*reinterpret_cast<const char*>(flags.view<bool>("x").data() + 1) == 1);
}

TEST_CASE("safetensors: a view is the mapping, and outlives the file", "[safetensors]") {
  const ScratchFile scratch;
  tk::save_safetensors(scratch.path, {{"x", tk::tensor<float>({1, 2})}});
  tk::Tensor<const float> view;
  {
    const tk::SafetensorsFile file(scratch.path);
    view = file.view<float>("x");
    CHECK(file.view<float>("x").data() == view.data());
    CHECK(file.load<float>("x").data() != view.data());
  }
  tk::save_safetensors(scratch.path, {{"x", view + view}});
  CHECK(view.to_vector() == std::vector{1.0F, 2.0F});
  CHECK(tk::SafetensorsFile(scratch.path).load<float>("x").to_vector() == std::vector{2.0F, 4.0F});
}

TEST_CASE("safetensors: what tensorkit cannot hold does not spoil the rest of a file", "[safetensors]") {
  const ScratchFile scratch;
  const std::string header = R"({"__metadata__":null,)" + item("tiny", "F8_E8M0", "[2]", "[0,2]") + "," +
                             item("deep", "U8", "[1,1,1,1,1,1,1,1,1]", "[2,3]") +
                             R"(,"x":{"note":[{"shape":[-1]},null],"shape":[1],"data_offsets":[3,4],"dtype":"I8"}})";
  const tk::SafetensorsFile file(scratch.write(file_of(header, "abc\xFE")));
  CHECK(file.load<int>("x").item() == -2);
  CHECK(file.info("tiny").type == "F8_E8M0");
  CHECK_THROWS_WITH(file.load<float>("tiny"), ContainsSubstring("'F8_E8M0' is not supported"));
  CHECK_THROWS_WITH(file.load<float>("deep"), ContainsSubstring("9 dimensions"));
  CHECK_THROWS_AS(file.info("y"), tk::FileError);
  CHECK_THROWS_WITH(file.load<float>("y"),
                    "SafetensorsFile: '" + scratch.path.string() + "': tensor 'y': the file has none of that name");
}

TEST_CASE("safetensors: a bad file is refused by name, with the cause", "[safetensors]") {
  const ScratchFile scratch;
  const std::string first = "{" + item("x", "U8", "[2]", "[0,2]") + ",";
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"", "empty"},
      {"PK\x03\x04 and so on", "zip archive"},
      {"\x93NUMPY\x01\0 and so on"s, "load_npy"},
      {"version 1 of a pointer", "Git LFS"},
      {"1.0,2.0,3.0\n", "not a safetensors file"},
      {file_of(""), "not valid JSON"},
      {file_of("{} {}"), "not valid JSON"},
      {file_of("{}\0x"s), "not valid JSON"},
      {file_of("{\"\xFF\":{}}"), "UTF-8"},
      {file_of("[]"), "not a JSON object"},
      {file_of(R"({"x":[]})"), "tensor 'x': it is not described"},
      {file_of(R"({"__metadata__":{"a":1}})"), "strings to strings"},
      {file_of(R"({"__metadata__":{"a":"1","a":"2"}})"), "key 'a' twice"},
      {file_of(R"({"x":{"dtype":"U8","shape":[0]}})"), "no 'data_offsets'"},
      {file_of(R"({"x":{"shape":[1],"shape":[1]}})"), "'shape' twice"},
      {file_of(R"({"x":{"dtype":4}})"), "'dtype' must be"},
      {only("U8", "[-1]", "[0,0]", ""), "'shape' must be"},
      {only("U8", "[[1]]", "[0,1]", "a"), "'shape' must be"},
      {only("U8", "[1]", "[0]", "a"), "'data_offsets' must be"},
      {only("U8", "[1]", "[0,1,1]", "a"), "'data_offsets' must be"},
      {only("U8", "[1]", "[1,0]", "a"), "ends before it begins"},
      {only("U8", "[0,4294967296,4294967296]", "[0,0]", ""), "overflows"},
      {only("F32", "[2]", "[0,4]", "1234"), "need 8 bytes, but its offsets span 4"},
      {only("U8", "[1000000,1000000]", "[0,1000000000000]", "a"), "truncated: the tensors need 1000000000000 bytes"},
      {only("U8", "[1]", "[0,1]", "ab"), "need 1 bytes, but there are 2"},
      {file_of(first + item("y", "U8", "[2]", "[1,3]") + "}", "abc"), "'y' begins at offset 1"},
      {file_of(first + item("y", "U8", "[1]", "[3,4]") + "}", "abcd"), "'y' begins at offset 3"},
      {file_of(first + item("x", "U8", "[1]", "[2,3]") + "}", "abc"), "name 'x' twice"},
  };
  for (const auto& bad : cases) {
    CHECK_THROWS_WITH(
        tk::SafetensorsFile(scratch.write(bad.first)),
        StartsWith("SafetensorsFile: '" + scratch.path.string() + "': ") && ContainsSubstring(bad.second));
  }
  const std::string whole = only("F32", "[1]", "[0,4]", "1234");
  for (std::size_t size = 1; size < whole.size(); ++size) {
    CHECK_THROWS_WITH(tk::SafetensorsFile(scratch.write(whole.substr(0, size))), ContainsSubstring("truncated"));
  }
}

TEST_CASE("safetensors: saving aligns every tensor, and evaluates views and expressions", "[safetensors]") {
  const ScratchFile scratch;
  const auto x = tk::tensor<float>({{1, 2}, {3, 4}});
  tk::save_safetensors(scratch.path, {{"a", x[1] > 3}, {"b", x.transpose(0, 1)}}, {{"k", "v"}});
  std::string header = R"({"__metadata__":{"k":"v"},"a":{"data_offsets":[16,18],"dtype":"BOOL","shape":[2]},)"
                       R"("b":{"data_offsets":[0,16],"dtype":"F32","shape":[2,2]}})";
  header.resize(144, ' ');
  CHECK(scratch.read() == file_of(header, bytes_of<float>({1, 3, 2, 4}) + "\0\1"s));
  tk::save_safetensors(scratch.path, {});
  CHECK(scratch.read() == file_of("{}      "));
}

TEST_CASE("safetensors: a failed save leaves the old file whole", "[safetensors]") {
  const ScratchFile scratch;
  scratch.write("old");
  const auto x = tk::zeros<float>({1000});
  const auto error_of = [&](const std::vector<tk::NamedTensor>& tensors) {
    return testing::thrown_by([&] { tk::save_safetensors(scratch.path, tensors); });
  };
  CHECK(error_of({{"x", x}, {"x", x}}) == "ValueError: save_safetensors: the name 'x' is given twice");
  CHECK(error_of({{"__metadata__", x}}) == "ValueError: save_safetensors: the name '__metadata__' is reserved");
  CHECK(error_of({{"\xFF", x}}) == "ValueError: save_safetensors: names and metadata must be valid UTF-8");
  CHECK(error_of({{"x", x}, {"y", tk::Tensor<float>()}}) == "ValueError: save_safetensors: the tensor is not defined");
  CHECK_THAT(testing::error_on_full_disk([&] { tk::save_safetensors(scratch.path, {{"x", x}}); }),
             ContainsSubstring("cannot write"));
  CHECK(scratch.read() == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.folder), {}) == 1);
}

TEST_CASE("safetensors: an index file opens its shards", "[safetensors]") {
  const ScratchFile scratch;
  tk::save_safetensors(scratch.folder / "1", {{"a", tk::tensor<float>({1, 2})}, {"unlisted", tk::tensor<int>(0)}});
  tk::save_safetensors(scratch.folder / "2", {{"b", tk::tensor<int>({3})}, {"c", tk::tensor<int>(4)}});
  // Some editors begin a file with a byte order mark.
  const tk::SafetensorsFile file(
      scratch.write("\xEF\xBB\xBF"
                    R"({"metadata": {"total_size": 16, "by": "me"},)"
                    "\r\n"
                    R"("weight_map": {"b": "2", "a": "1", "c": "2"}})"));
  CHECK(file.names() == std::vector{"a"s, "b"s, "c"s});
  CHECK(file.metadata() == std::map<std::string, std::string>{{"by", "me"}, {"total_size", "16"}});
  CHECK(file.view<float>("a").to_vector() == std::vector{1.0F, 2.0F});
  CHECK(file.load<double>("c").item() == 4);
  CHECK(file.info("b").shape == tk::Shape{1});
  CHECK(!file.contains("unlisted"));

  for (const auto& [map, cause] : std::vector<std::pair<std::string, const char*>>{
           {R"({"a": "3"})", "/3': cannot open it"},
           {R"({"a": "2"})", "/2': tensor 'a': the index lists it"},
           {R"({"a": "array"})", "the JSON index"},
           {R"({"a": "../1"})", "not the name of a file in the index's folder"},
           {R"({"a": "/1"})", "not the name of a file in the index's folder"},
           {R"({"a": 1})", "not the name of a file"},
           {"[]", "no \"weight_map\" object"},
           {R"({"a": "1")", "not valid JSON"},
           {std::string(100'000, '['), "nested too deeply"}}) {
    CHECK_THROWS_WITH(tk::SafetensorsFile(scratch.write(R"({"weight_map": )" + map + "}")), ContainsSubstring(cause));
  }
}

}  // namespace safetensors_test
