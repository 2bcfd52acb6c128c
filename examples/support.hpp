#pragma once

// What every example needs around its own work: the command line, the choice of a back end, and error messages.

#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <tensorkit/tensorkit.hpp>

namespace tk = tensorkit;

namespace examples {

/// The command line is wrong. It is reported together with the usage line.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Arguments = std::vector<std::string>;

struct CommandLine {
  Arguments arguments;  ///< All but the program's name and the options.
  std::string device;   ///< "cpu", "cuda", or empty for the GPU if there is one.
  bool help = false;
};

inline CommandLine parse_command_line(int argc, char** argv) {
  CommandLine line;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    if (argument == "--help" || argument == "-h") {
      line.help = true;
    } else if (argument == "--device") {
      line.device = ++i < argc ? argv[i] : "";
      if (line.device != "cpu" && line.device != "cuda") throw UsageError("--device takes cpu or cuda");
    } else if (argument.starts_with("--")) {
      throw UsageError("there is no option " + argument);
    } else {
      line.arguments.push_back(argument);
    }
  }
  return line;
}

/// Calls body(tk::Cuda{}) or body(tk::Cpu{}).
template <class Body>
void with_backend(std::string_view device, const Body& body) {
#ifdef __CUDACC__
  if (device != "cpu" && tk::Cuda::device_count() > 0) return body(tk::Cuda{});
  if (device == "cuda") throw std::runtime_error("--device cuda: this machine has no CUDA device, or no driver");
#else
  if (device == "cuda") throw std::runtime_error("--device cuda: this program was built without nvcc");
#endif
  body(tk::Cpu{});
}

/// Calls body(backend, arguments), and returns the exit status: 1 after an error, and 2 for a wrong command line.
/// `usage` is the program's name and then its own arguments, such as "classify [FEATURES.npy LABELS.npy]".
template <class Body>
int run(int argc, char** argv, const std::string& usage, const Body& body) {
  const std::string name = usage.substr(0, usage.find(' '));
  const std::string help = "usage: " + usage + " [--device cpu|cuda]";
  try {
    const CommandLine line = parse_command_line(argc, argv);
    if (line.help) {
      std::puts(help.c_str());
      return 0;
    }
    with_backend(line.device, [&](auto backend) { body(backend, line.arguments); });
    return 0;
  } catch (const UsageError& error) {
    std::fprintf(stderr, "%s: %s\n%s\n", name.c_str(), error.what(), help.c_str());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name.c_str(), error.what());
    return 1;
  }
}

/// "cpu", or "cuda:0".
template <class Backend>
std::string name_of(const Backend& backend) {
  return tk::backend_traits<Backend>::name(backend);
}

}  // namespace examples
