// Damaged archives. tests/python/round_trip.py has NumPy's own files.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <tensorkit/npz.hpp>

#include "support/files.hpp"

namespace npz_test {

namespace tk = tensorkit;
using Catch::Matchers::ContainsSubstring;
using testing::ScratchFile;

const std::vector<int> values{7, 8, 9, 10};

std::string archive(const ScratchFile& scratch, bool compressed) {
  tk::save_npz(scratch.path, {{"x", tk::from_vector(values, {2, 2})}}, {.compressed = compressed});
  return scratch.read();
}

TEST_CASE("npz: a changed or missing byte gives an error, or changes no value", "[npz]") {
  const ScratchFile scratch;
  for (const bool compressed : {false, true}) {
    const std::string whole = archive(scratch, compressed);
    CHECK(tk::NpzFile(scratch.path).info("x").shape == tk::Shape{2, 2});
    int refused = 0;
    for (std::size_t at = 0; at < whole.size(); ++at) {
      CHECK_THROWS_AS(tk::NpzFile(scratch.write(whole.substr(0, at))), tk::FileError);
      std::string changed = whole;
      changed[at] ^= 0x41;
      std::vector<int> found = values;
      try {
        found = tk::NpzFile(scratch.write(changed)).load<int>("x").to_vector();
      } catch (const tk::FileError&) {
        ++refused;
      }
      CHECK(found == values);
    }
    CHECK(refused > 100);
  }
}

TEST_CASE("npz: an error names its cause", "[npz]") {
  const ScratchFile scratch;
  // The offsets are those of the fields in the directory's record of a member.
  const auto load_with = [&](bool compressed, std::size_t offset, const std::string& bytes) {
    std::string whole = archive(scratch, compressed);
    return tk::NpzFile(scratch.write(whole.replace(whole.find("PK\x01\x02") + offset, bytes.size(), bytes)))
        .load<int>("x");
  };
  CHECK_THROWS_WITH(load_with(false, 8, "\x01"), ContainsSubstring("array 'x': it is encrypted"));
  CHECK_THROWS_WITH(load_with(false, 10, "\x0C"), ContainsSubstring("method 12"));
  CHECK_THROWS_WITH(load_with(false, 16, "1234"), ContainsSubstring("CRC"));
  CHECK_THROWS_WITH(load_with(true, 27, "\x70"), ContainsSubstring("it claims 1879048"));
  CHECK_THROWS_WITH(load_with(false, 47, ".txt"), ContainsSubstring("without any .npy"));
  CHECK_THROWS_WITH(tk::NpzFile(scratch.write(archive(scratch, false).substr(0, 99))), ContainsSubstring("truncated"));
  CHECK_THROWS_WITH(tk::NpzFile(scratch.write(archive(scratch, true))).info("y"),
                    ContainsSubstring("none of that name"));
  tk::save_npy(scratch.path, tk::tensor<int>(1));
  CHECK_THROWS_WITH(tk::NpzFile(scratch.path), ContainsSubstring("use load_npy"));
}

TEST_CASE("npz: a failed save leaves the earlier file whole", "[npz]") {
  const ScratchFile scratch;
  const std::string before = archive(scratch, false);
  const auto x = tk::from_vector(std::vector<int>(1000), {1000});
  CHECK_THROWS_WITH(tk::save_npz(scratch.path, {{"x", x}, {"x", x}}), ContainsSubstring("twice"));
  CHECK_THROWS_WITH(tk::save_npz(scratch.path, {{"\xFF", x}}), ContainsSubstring("UTF-8"));
  CHECK_THROWS_WITH(tk::save_npz(scratch.path, {{"x", tk::tensor<tk::bfloat16>(1)}}), ContainsSubstring("bfloat16"));
  CHECK_THAT(testing::error_on_full_disk([&] { tk::save_npz(scratch.path, {{"x", x}}); }),
             ContainsSubstring("cannot write"));
  CHECK(scratch.read() == before);
}

}  // namespace npz_test
