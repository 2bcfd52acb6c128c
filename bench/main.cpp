// Times tensorkit on a fixed set of workloads, and checks every result against plain loops in double.
//
// A row's share is the fewest bytes that its work must move, over its time, over the bandwidth of a large copy
// measured in the same run. Outputs are allocated beforehand. On the CPU, sizes are divided by 16.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "device.hpp"
#include "harness.hpp"
#include "report.hpp"

namespace bench {
namespace {

constexpr const char* usage =
    "usage: bench [--device cpu|cuda] [--suite workloads|engines|cub|launch|scaling | --sweep SEED] "
    "[--only NAME,NAME] [--json FILE]";

struct Options {
  std::string device;
  std::string suite = "workloads";
  std::uint64_t seed = 0;
  std::set<std::string> only;
  std::string json;
};

bool is_present(const std::string& device) { return devices().contains(device) && devices().at(device)->is_present(); }

Options parse_options(int argc, char** argv) {
  Options options;
  for (int i = 1; i < argc; i += 2) {
    const std::string flag = argv[i];
    if (i + 1 == argc) throw std::invalid_argument(usage);
    if (flag == "--device") {
      options.device = argv[i + 1];
    } else if (flag == "--suite") {
      options.suite = argv[i + 1];
    } else if (flag == "--sweep") {
      options.suite = "sweep";
      std::istringstream seed(argv[i + 1]);
      if (!(seed >> options.seed) || !seed.eof()) throw std::invalid_argument("the seed must be a whole number");
    } else if (flag == "--json") {
      options.json = argv[i + 1];
    } else if (flag == "--only") {
      std::istringstream names(argv[i + 1]);
      for (std::string name; std::getline(names, name, ',');) options.only.insert(name);
    } else {
      throw std::invalid_argument(usage);
    }
  }
  if (options.device.empty()) options.device = is_present("cuda") ? "cuda" : "cpu";
  if (!is_present(options.device)) {
    throw std::invalid_argument("this build finds no device '" + options.device + "' on this machine");
  }
  return options;
}

std::vector<Workload> select_workloads(const Options& options) {
  std::vector<Workload> selected;
  std::set<std::string> known;
  for (const Workload& workload : options.suite == "sweep" ? sweeps().at(options.device)(options.seed) : workloads()) {
    if (workload.device != options.device || workload.suite != options.suite) continue;
    if (!known.insert(workload.name).second) throw std::logic_error("two workloads are named " + workload.name);
    if (options.only.empty() || options.only.contains(workload.name)) selected.push_back(workload);
  }
  if (known.empty()) throw std::invalid_argument("there is no suite '" + options.suite + "' for " + options.device);
  for (const std::string& name : options.only) {
    if (known.contains(name)) continue;
    std::string message = "there is no workload '" + name + "'; these exist:";
    for (const std::string& other : known) message += "\n  " + other;
    throw std::invalid_argument(message);
  }
  return selected;
}

bool run_all(const Options& options) {
  const std::vector<Workload> selected = select_workloads(options);
  const Device& device = *devices().at(options.device);
  Report report(options.device, device.name(), device.measure_copy());
  for (const Workload& workload : selected) {
    Result result{.name = workload.name};
    try {
      workload.run(device, result);
    } catch (const std::exception& error) {
      result.error = error.what();
    }
    report.add(result);
    if (!options.json.empty()) report.write_json(options.json);
  }
  report.print_summary(options.suite);
  return report.all_correct();
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  try {
    return bench::run_all(bench::parse_options(argc, argv)) ? EXIT_SUCCESS : EXIT_FAILURE;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
