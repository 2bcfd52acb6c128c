#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <limits>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <tensorkit/tensorkit.hpp>

#include "support/files.hpp"

namespace tk = tensorkit;
namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using namespace std::string_literals;

namespace {

using testing::bytes_of;

struct Scratch : testing::ScratchFile {
  template <class T>
  std::vector<T> load(const std::string& bytes) const {
    return tk::load_npy<T>(write(bytes)).to_vector();
  }

  /// The message of the FileError that loading gives, which must name the file.
  template <class T = float>
  std::string refusal(const std::string& bytes) const {
    try {
      tk::load_npy<T>(write(bytes));
    } catch (const tk::FileError& error) {
      CHECK(std::string_view(error.what()).starts_with("load_npy: '" + path.string() + "': "));
      return error.what();
    }
    return "it was loaded";
  }
};

std::string with_header(const std::string& header, const std::string& data = "", char version = 1) {
  std::string length = bytes_of<std::uint32_t>({static_cast<std::uint32_t>(header.size())});
  if (version == 1) length.resize(2);
  return "\x93NUMPY"s + version + '\0' + length + header + data;
}

std::string npy(const std::string& type, const std::string& shape, const std::string& data,
                const std::string& fortran = "False") {
  return with_header("{'descr': '" + type + "', 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n", data);
}

template <class T>
std::string npy_of(const std::string& type, const std::vector<T>& values) {
  return npy(type, "(" + std::to_string(values.size()) + ",)", bytes_of(values));
}

}  // namespace

TEST_CASE("load_npy reads every header version and spelling", "[npy]") {
  const Scratch scratch;
  const char version = GENERATE(as<char>{}, 1, 2, 3);
  const std::string header =
      GENERATE("{'descr': '<i2', 'fortran_order': False, 'shape': (1, 2), }" + std::string(300, ' ') + "\n",
               R"({"shape":(1,2),"fortran_order":False,"descr":"=i2"})"s,
               "{'descr': '<i2', 'fortran_order': False, 'shape': (1L, 2L)}\n"s);
  const auto x = tk::load_npy<std::int16_t>(scratch.write(with_header(header, "\x01\x02\xFF\xFF", version)));
  CHECK(x.shape() == tk::Shape{1, 2});
  CHECK(x.to_vector() == std::vector<std::int16_t>{513, -1});
}

TEST_CASE("load_npy reads every type in both byte orders", "[npy]") {
  const Scratch scratch;
  const auto [type, big_endian, value] = GENERATE(table<std::string, std::string, double>({
      {"b1", "\x01", 1},
      {"i1", "\xFE", -2},
      {"u1", "\xFE", 254},
      {"i2", "\xFF\x01", -255},
      {"u2", "\xFF\x01", 65281},
      {"i4", "\xFF\xFF\xFF\x01", -255},
      {"u4", "\xFF\xFF\xFF\x01", 4294967041},
      {"i8", "\xFF\xFF\xFF\xFF\0\0\0\0"s, -0x1p32},
      {"u8", "\x80\0\0\0\0\0\0\0"s, 0x1p63},
      {"f2", "\xC1\0"s, -2.5},
      {"f4", "\xC0\x20\0\0"s, -2.5},
      {"f8", "\xC0\x04\0\0\0\0\0\0"s, -2.5},
  }));
  CAPTURE(type);
  const std::string little_endian(big_endian.rbegin(), big_endian.rend());
  CHECK(scratch.load<double>(npy(">" + type, "(2,)", big_endian + big_endian)) == std::vector{value, value});
  CHECK(scratch.load<double>(npy("<" + type, "(2,)", little_endian + little_endian)) == std::vector{value, value});
}

TEST_CASE("load_npy gives Fortran order back row-major", "[npy]") {
  const Scratch scratch;
  constexpr int a = 7, b = 31, c = 23;  // More than one chunk of the reader.
  std::vector<int> stored, expected(a * b * c);
  std::iota(expected.begin(), expected.end(), 0);
  for (int k = 0; k < c; ++k) {
    for (int j = 0; j < b; ++j) {
      for (int i = 0; i < a; ++i) stored.push_back((i * b + j) * c + k);
    }
  }
  const auto x = tk::load_npy<int>(scratch.write(npy("<i4", "(7, 31, 23)", bytes_of(stored), "True")));
  CHECK(x.shape() == tk::Shape{a, b, c});
  CHECK(x.is_contiguous());
  CHECK(x.to_vector() == expected);
}

TEST_CASE("load_npy reads 0-d and empty arrays, and the first of several", "[npy]") {
  const Scratch scratch;
  const std::string fortran = GENERATE("False", "True");
  const auto scalar = tk::load_npy<float>(scratch.write(npy("|u1", "()", "\x07", fortran)));
  CHECK(scalar.dim() == 0);
  CHECK(scalar.item() == 7);
  CHECK(tk::load_npy<float>(scratch.write(npy("<f4", "(0, 3)", "", fortran))).shape() == tk::Shape{0, 3});
  CHECK(scratch.load<int>(npy_of<int>("<i4", {1, 2}) + npy_of<int>("<i4", {3})) == std::vector{1, 2});
}

TEST_CASE("load_npy converts as a cast does", "[npy]") {
  const Scratch scratch;
  CHECK(scratch.load<bool>(npy_of<float>("<f4", {0, -0.5F, NAN})) == std::vector{false, true, true});
  CHECK(scratch.load<int>(npy("|b1", "(2,)", "\0\xFF"s)) == std::vector{0, 1});
  CHECK(std::isinf(scratch.load<float>(npy_of<double>("<f8", {1e300}))[0]));
  // Rounding through float would give 1.
  CHECK(scratch.load<tk::half>(npy_of<double>("<f8", {1 + 0x1p-11 + 0x1p-40}))[0] == 1 + 0x1p-10F);
  CHECK(scratch.load<tk::bfloat16>(npy("<f2", "(1,)", "\0\xC1"s))[0] == -2.5F);
  constexpr auto highest = std::numeric_limits<std::int64_t>::max();
  CHECK(scratch.load<std::int64_t>(npy_of<std::uint64_t>("<u8", {highest}))[0] == highest);
  CHECK(scratch.load<std::int64_t>(npy_of<double>("<f8", {-0x1p63}))[0] == -highest - 1);
  CHECK(scratch.load<std::uint8_t>(npy_of<float>("<f4", {-0.0F, 255})) == std::vector<std::uint8_t>{0, 255});
}

TEST_CASE("load_npy refuses a value that an integer type cannot hold", "[npy]") {
  const Scratch scratch;
  const std::string data = bytes_of<int>({1, 300, 3, 4, 5, 6});
  CHECK_THAT(scratch.refusal<std::uint8_t>(npy("<i4", "(2, 3)", data)),
             ContainsSubstring("the value 300 at [0, 1] does not fit in uint8"));
  CHECK_THAT(scratch.refusal<std::uint8_t>(npy("<i4", "(2, 3)", data, "True")), ContainsSubstring("300 at [1, 0]"));
  CHECK_THAT(scratch.refusal<std::uint64_t>(npy_of<int>("<i4", {-1})), ContainsSubstring("value -1 at [0]"));
  CHECK_THAT(scratch.refusal<std::int64_t>(npy_of<std::uint64_t>("<u8", {std::uint64_t{1} << 63})),
             ContainsSubstring("9223372036854775808"));
  CHECK_THAT(scratch.refusal<int>(npy_of<float>("<f4", {1, 0.1F})), ContainsSubstring("value 0.1 at [1]"));
  const double value = GENERATE(as<double>{}, 0x1p63, -0x1p64, INFINITY, NAN);
  CHECK_THAT(scratch.refusal<std::int64_t>(npy_of<double>("<f8", {value})), ContainsSubstring("fit in int64"));
}

TEST_CASE("load_npy says what is wrong with a file", "[npy]") {
  const Scratch scratch;
  const auto [bytes, cause] = GENERATE(table<std::string, std::string>({
      {"", "empty"},
      {"1.0,2.0,3.0\n", "not a .npy file"},
      {"PK\x03\x04 and so on", ".npz"},
      {with_header("{}", "", 4), "version 4.0"},
      {"\x93NUMPY\x02\0\xFF\xFF\xFF\xFF"s, "claims 4294967295 bytes"},
      {npy("|O", "(1,)", "pickled"), "object arrays"},
      {npy("<c8", "(1,)", "12345678"), "'<c8' is not supported"},
      {npy("<V2", "(1,)", "12"), "bfloat16"},
      {npy("\x1B[2J", "()", ""), "'?[2J'"},
      {with_header("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (), }"), "structured"},
      {with_header("{'descr': '<f4', 'shape': (0,)}"), "no 'fortran_order'"},
      {with_header("{'descr': '<f4', 'order': 'C'}"), "unknown key 'order'"},
      {with_header("{'descr': '<f4"), "malformed"},
      {npy("<f4", "(0,)", "", "0"), "True or False"},
      {npy("<f4", "(1.5,)", ""), "malformed"},
      {npy("<f4", "(-1,)", ""), "negative extent -1"},
      {npy("|u1", "(1, 1, 1, 1, 1, 1, 1, 1, 1)", "x"), "9 dimensions"},
      {npy("<f4", "(99999999999999999999,)", ""), "overflows"},
      {npy("<f4", "(0, 4294967296, 4294967296)", ""), "overflows"},
      {npy("<f4", "(1000000, 1000000)", "1234"), "needs 4000000000000 bytes, but only 4 are left"},
      {npy("<f4", "(1,)", "123456789012"), "needs 4 bytes, but there are 12"},
  }));
  CHECK_THAT(scratch.refusal(bytes), ContainsSubstring(cause));
}

TEST_CASE("load_npy refuses a file that is cut off anywhere", "[npy]") {
  const Scratch scratch;
  const std::string whole = npy_of<float>("<f4", {1, 2, 3});
  for (std::size_t size = 1; size < whole.size(); ++size) {
    CHECK_THAT(scratch.refusal(whole.substr(0, size)), ContainsSubstring("truncated"));
  }
}

TEST_CASE("npy_info gives the type and shape, and checks the file's length", "[npy]") {
  const Scratch scratch;
  const tk::ArrayInfo info = tk::npy_info(scratch.write(npy(">u2", "(3, 1)", "aabbcc", "True")));
  CHECK(info.type == "uint16");
  CHECK(info.shape == tk::Shape{3, 1});
  CHECK((info.holds<std::uint16_t>() && !info.holds<tk::half>()));
  CHECK(tk::load_npy<int>(scratch.path, tk::Cpu{}).to_vector() == std::vector{0x6161, 0x6262, 0x6363});
  CHECK_THROWS_WITH(tk::npy_info(scratch.write(npy("<f8", "(2,)", "12345678"))),
                    ContainsSubstring("npy_info: '" + scratch.path.string() + "': truncated"));
}

TEST_CASE("load_npy takes any kind of path, and names one that it cannot open", "[npy]") {
  const Scratch scratch;
  const std::string path = scratch.path.string();
  CHECK_THROWS_AS(tk::load_npy<float>(path), tk::FileError);
  CHECK_THROWS_WITH(tk::load_npy<float>(path.c_str()), ContainsSubstring(path) && ContainsSubstring("No such file"));
  CHECK_THROWS_WITH(tk::load_npy<float>(std::string_view(path)), ContainsSubstring(path));
  CHECK_THROWS_WITH(tk::load_npy<float>(scratch.folder), ContainsSubstring("folder"));
}

TEST_CASE("save_npy writes the bytes that NumPy does", "[npy]") {
  const Scratch scratch;
  const auto numpy_file = [](std::string header, const std::string& data) {
    header.resize(117, ' ');
    return with_header(header + "\n", data);
  };
  const auto x = tk::from_vector(std::vector<float>{1, 2, 3, 4, 5, 6}, {2, 3});
  tk::save_npy(scratch.path, x.transpose(0, 1));
  CHECK(scratch.read() ==
        numpy_file("{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2), }", bytes_of<float>({1, 4, 2, 5, 3, 6})));
  tk::save_npy(scratch.path, x[1] > 4);
  CHECK(scratch.read() == numpy_file("{'descr': '|b1', 'fortran_order': False, 'shape': (3,), }", "\0\1\1"s));
  tk::save_npy(scratch.path, x[1][2]);
  CHECK(scratch.read() == numpy_file("{'descr': '<f4', 'fortran_order': False, 'shape': (), }", bytes_of<float>({6})));
  tk::save_npy(scratch.path, tk::empty<float>({0, 3}));
  CHECK(scratch.read() == numpy_file("{'descr': '<f4', 'fortran_order': False, 'shape': (0, 3), }", ""));
}

TEMPLATE_TEST_CASE("load_npy reads back what save_npy wrote", "[npy]", std::int8_t, std::uint16_t, std::int32_t,
                   std::uint64_t, tk::half, double) {
  const Scratch scratch;
  const std::vector<TestType> values{std::numeric_limits<TestType>::lowest(), std::numeric_limits<TestType>::max()};
  tk::save_npy(scratch.path, tk::from_vector(values, {2}));
  CHECK(bytes_of(tk::load_npy<TestType>(scratch.path).to_vector()) == bytes_of(values));
}

TEST_CASE("a failed save leaves the old file whole", "[npy]") {
  const Scratch scratch;
  scratch.write("old");
  // The smaller one fails only when the file is closed.
  const auto x = tk::zeros<float>({GENERATE(100, 100000)});

  const std::string message = testing::error_on_full_disk([&] { tk::save_npy(scratch.path, x); });
  CHECK_THAT(message, ContainsSubstring("save_npy: '" + scratch.path.string() + "': cannot write"));
  CHECK(scratch.read() == "old");
  CHECK(std::distance(fs::directory_iterator(scratch.folder), {}) == 1);
  CHECK_THROWS_AS(tk::save_npy(scratch.folder / "absent" / "x.npy", x), tk::FileError);
  CHECK_THROWS_AS(tk::save_npy(scratch.folder, x), tk::FileError);
}

TEST_CASE("save_npy writes through a link, and keeps the file's permissions", "[npy]") {
  const Scratch scratch;
  const auto permissions = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(scratch.write("old"), permissions);
  fs::create_symlink(scratch.path, scratch.folder / "link.npy");
  tk::save_npy(scratch.folder / "link.npy", tk::zeros<float>({2}));
  CHECK(fs::is_symlink(scratch.folder / "link.npy"));
  CHECK(fs::status(scratch.path).permissions() == permissions);
  CHECK(tk::load_npy<float>(scratch.path).numel() == 2);
}
