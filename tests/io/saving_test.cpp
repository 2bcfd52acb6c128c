// Where saved bytes go, and what is left if a save is cut short. Everything happens in a private folder.

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <iterator>
#include <string>
#include <vector>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fcntl.h>
#include <grp.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tensorkit/safetensors.hpp>

#include "support/child.hpp"
#include "support/files.hpp"

namespace saving_test {

namespace fs = std::filesystem;
namespace tk = tensorkit;
using Catch::Matchers::ContainsSubstring;
using testing::ScratchFile;
using testing::status_of_child;
using tk::detail::Descriptor;
using Floats = std::vector<float>;

constexpr uid_t nobody = 65534;

void save(const fs::path& path, const Floats& values) { tk::save_npy(path, tk::from_vector(values, {values.size()})); }
Floats load(const fs::path& path) { return tk::load_npy<float>(path).to_vector(); }
auto entries(const fs::path& folder) { return std::distance(fs::directory_iterator(folder), {}); }
std::string proc_path(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

struct stat status_of(const fs::path& path) {
  struct stat status{};
  ::stat(path.c_str(), &status);
  return status;
}

std::string error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const tk::FileError& error) {
    return error.what();
  }
  return "";
}

/// In a child that permissions apply to, as they do not to root.
bool holds_for_plain_user(const std::function<bool()>& check) {
  return status_of_child([&] {
           return (geteuid() != 0 || (setgroups(0, nullptr) == 0 && setgid(nobody) == 0 && setuid(nobody) == 0)) &&
                  check();
         }) == 0;
}

TEST_CASE("saving makes the target of a dangling link", "[saving]") {
  const ScratchFile scratch;
  fs::create_directory(scratch.folder / "inner");
  fs::create_symlink("inner/second", scratch.folder / "first");
  fs::create_symlink("../array", scratch.folder / "inner/second");
  save(scratch.folder / "first", {1, 2});
  CHECK((fs::is_symlink(scratch.folder / "first") && fs::is_symlink(scratch.folder / "inner/second")));
  CHECK(load(scratch.path) == Floats{1, 2});

  fs::create_symlink("loop", scratch.folder / "loop");
  CHECK_THROWS_AS(save(scratch.folder / "loop", {1}), tk::FileError);
  CHECK(fs::is_symlink(scratch.folder / "loop"));
}

TEST_CASE("saving to a descriptor continues from its position", "[saving]") {
  const ScratchFile scratch;
  save(scratch.path, {1, 2});
  const std::string array = scratch.read();
  const fs::path link = scratch.folder / "link";
  fs::create_symlink(proc_path(STDOUT_FILENO), link);
  CHECK(status_of_child([&] {
          dup2(open(scratch.path.c_str(), O_WRONLY | O_TRUNC), STDOUT_FILENO);
          std::fputs("before", stdout);
          save(link, {1, 2});
          save(link, {1, 2});
          return write(STDOUT_FILENO, "after", 5) == 5;
        }) == 0);
  CHECK(scratch.read() == "before" + array + array + "after");
  CHECK(fs::is_symlink(link));
}

TEST_CASE("a link that is named like a descriptor is an ordinary link", "[saving]") {
  const ScratchFile scratch;
  const Descriptor file(open(scratch.write("old").c_str(), O_WRONLY | O_APPEND));
  const fs::path link = scratch.folder / std::to_string(file.get());
  fs::create_symlink(scratch.path, link);
  save(link, {1});
  CHECK(load(scratch.path) == Floats{1});
}

TEST_CASE("a memfd holds what was saved last, and a pipe gets every byte", "[saving]") {
  const Descriptor memory(memfd_create("array", 0));
  for (const Floats& values : {Floats{1, 2}, Floats(300'000, 3), Floats{4}}) {
    save(proc_path(memory.get()), values);
    CHECK(load(proc_path(memory.get())) == values);
  }

  const ScratchFile scratch;
  const fs::path pipe = scratch.folder / "pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  const Descriptor reader(open(pipe.c_str(), O_RDONLY | O_NONBLOCK));
  save(pipe, {5});
  std::string bytes(132, ' ');
  CHECK(read(reader.get(), bytes.data(), bytes.size()) == 132);
  CHECK(load(scratch.write(bytes)) == Floats{5});
  CHECK(fs::is_fifo(pipe));
}

TEST_CASE("saving keeps the owner and mode, and shows nobody a part of the file", "[saving]") {
  const ScratchFile scratch;
  scratch.write("old");
  if (geteuid() == 0) REQUIRE(chown(scratch.path.c_str(), nobody, nobody) == 0);
  REQUIRE(chmod(scratch.path.c_str(), 0640) == 0);
  const struct stat before = status_of(scratch.path);
  tk::detail::OutputFile file({.op = "save", .path = scratch.path});
  file.write("new", 3);
  for (const auto& entry : fs::directory_iterator(scratch.folder)) CHECK(status_of(entry).st_mode == before.st_mode);
  CHECK(scratch.read() == "old");
  file.commit();
  const struct stat after = status_of(scratch.path);
  CHECK((after.st_uid == before.st_uid && after.st_gid == before.st_gid && after.st_mode == before.st_mode));
  CHECK(after.st_ino != before.st_ino);
  CHECK(scratch.read() == "new");

  const mode_t usual = umask(027);
  save(scratch.folder / "fresh", {1});
  umask(usual);
  CHECK(status_of(scratch.folder / "fresh").st_mode == (S_IFREG | 0640));
}

TEST_CASE("a writable file that cannot be replaced is overwritten", "[saving]") {
  const ScratchFile scratch;
  // The first folder is read-only. In the second, the file is another user's if the tests run as root.
  for (const mode_t mode : {0555U, 0777U}) {
    REQUIRE(chmod(scratch.write(std::string(1000, 'x')).c_str(), 0666) == 0);
    REQUIRE(chmod(scratch.folder.c_str(), mode) == 0);
    CHECK(holds_for_plain_user([&] {
      save(scratch.path, {1, 2});
      return !testing::error_on_full_disk([&] { save(scratch.path, Floats(1000)); }).empty();
    }));
    CHECK(load(scratch.path) == Floats{1, 2});
    CHECK(status_of(scratch.path).st_uid == geteuid());
    CHECK(entries(scratch.folder) == 1);
  }
  REQUIRE(chmod(scratch.path.c_str(), 0444) == 0);
  CHECK(holds_for_plain_user([&] { return error_of([&] { save(scratch.path, {3}); }).ends_with("denied)"); }));
  CHECK(load(scratch.path) == Floats{1, 2});
}

TEST_CASE("a file is not overwritten in place under a view of it", "[saving]") {
  const Descriptor memory(memfd_create("model", 0));
  const std::string path = proc_path(memory.get());
  const auto x = tk::tensor<float>({1, 2});
  tk::save_safetensors(path, {{"x", x}});
  auto view = tk::SafetensorsFile(path).view<float>("x");
  CHECK_THROWS_WITH(tk::save_safetensors(path, {}), ContainsSubstring("in use"));
  CHECK(view.to_vector() == Floats{1, 2});
  view = {};
  tk::save_safetensors(path, {});
  CHECK(tk::SafetensorsFile(path).names().empty());
}

TEST_CASE("a program that is killed while saving leaves the old file, and nothing else", "[saving]") {
  const ScratchFile scratch;
  // Other file systems need a named temporary.
  if (!Descriptor(open(scratch.folder.c_str(), O_TMPFILE | O_RDWR, 0600))) return;
  scratch.write("old");
  for (const int signal : {SIGTERM, SIGKILL}) {
    CHECK(status_of_child([&] {
            tk::detail::OutputFile file({.op = "save", .path = scratch.path});
            file.write("new", 3);
            return std::raise(signal) == 0;
          }) == signal);
    CHECK(scratch.read() == "old");
    CHECK(entries(scratch.folder) == 1);
  }
}

}  // namespace saving_test
