// Runs the rows that were compiled on each case of a file, in several layouts, and compares with PyTorch's results.
//
//   PROGRAM CASES.txt     prints each difference, and fails if there is one
//   PROGRAM --list        prints the rows, for cases.py

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <sstream>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "differential/rows.hpp"
#include "support/random_views.hpp"

namespace differential {
namespace {

constexpr unsigned layouts = 3;

/// The expected value as a result of that type would hold it.
double rounded(double value, const std::string& type) {
  if (type == "float16") return static_cast<tk::half>(value);
  if (type == "bfloat16") return static_cast<tk::bfloat16>(value);
  return type == "float32" ? tk::math::convert<float>(value) : value;
}

/// Empty if there is none. Sums cancel, so an error may be a few roundings of the largest value, in the type computed
/// in.
std::string difference(const Recorded& actual, const Recorded& expected) {
  if (expected.type != "untyped" && actual.type != expected.type)
    return "the type is " + actual.type + ", not " + expected.type;
  if (actual.shape != expected.shape)
    return "the shape is " + to_string(actual.shape) + ", not " + to_string(expected.shape);
  static const std::map<std::string, testing::Tolerance> tolerances = {
      {"float64", {1e-12, 1e-13}}, {"float32", {4e-6, 2e-6}}, {"float16", {1e-3, 2e-6}}, {"bfloat16", {8e-3, 2e-6}}};
  const auto tolerance = tolerances.contains(actual.type) ? tolerances.at(actual.type) : testing::exact;
  double scale = 4;
  for (const double value : expected.values)
    scale = std::isfinite(value) ? std::max(scale, std::min(std::abs(value), 1e3)) : scale;
  for (std::size_t i = 0; i < actual.values.size(); ++i) {
    const double wanted = rounded(expected.values[i], actual.type);
    if (testing::is_close(actual.values[i], wanted, {tolerance.relative, tolerance.absolute * scale})) continue;
    std::ostringstream message;
    message.precision(15);
    message << "element " << i << " is " << actual.values[i] << ", not " << wanted;
    return message.str();
  }
  return {};
}

class Run {
 public:
  explicit Run(const char* file) : file_(file) {}

  template <class T>
  void check_type() {
    const int cases = entries<T>().empty() ? 0 : static_cast<int>(number("cases"));
    for (int n = 0; n < cases; ++n) {
      for (unsigned layout = 0; layout < layouts; ++layout) {
        const Inputs<T> inputs = inputs_of<T>(std::to_string(n) + ".", static_cast<unsigned>(n) * layouts + layout);
        for (const Entry<T>& entry : entries<T>()) {
          std::string key = std::to_string(n) + "." + tk::detail::type_name<T>() + "." + entry.formula;
          std::erase(key, ' ');
          check(key, layout, [&] { return entry.run(inputs); });
        }
      }
    }
  }

  bool report() const {
    std::printf("%d calls, of which %d must fail and %d have gradients: %d differences\n", calls_, failures_,
                gradients_, differences_);
    return calls_ > 0 && differences_ == 0;
  }

 private:
  double number(const std::string& key) const { return testing::recorded(file_, key).values.at(0); }

  tk::Shape list(const std::string& key) const {
    const testing::Values& values = testing::recorded(file_, key).values;
    return std::vector<std::int64_t>(values.begin(), values.end());
  }

  template <class T>
  Tensor<T> tensor(const std::string& key, testing::RandomViews& views) const {
    const Recorded& entry = testing::recorded(file_, key);
    return views.view_of<T>(entry.values, entry.shape);
  }

  template <class T>
  Inputs<T> inputs_of(const std::string& name, unsigned seed) const {
    testing::RandomViews views(seed);
    const std::string typed = name + tk::detail::type_name<T>() + ":";
    return {tensor<T>(typed + "a", views).expand(list(name + "shape")),
            tensor<T>(typed + "b", views),
            tensor<T>(typed + "c", views),
            tensor<T>(typed + "channels", views),
            tensor<T>(typed + "features", views),
            tensor<T>(typed + "image", views),
            tensor<T>(typed + "kernel", views),
            tensor<std::int64_t>(name + "index", views),
            tensor<std::int64_t>(name + "list", views),
            tensor<std::int64_t>(name + "classes", views),
            tensor<bool>(name + "mask", views),
            static_cast<int>(number(name + "dim")),
            static_cast<int>(number(name + "count")),
            list(name + "dims"),
            tk::KeepDim(number(name + "keep") != 0),
            number(name + "order"),
            static_cast<tk::Reduction>(number(name + "reduction")),
            list(name + "window"),
            list(name + "stride"),
            list(name + "padding"),
            list(name + "dilation"),
            list(name + "sizes")};
  }

  void check(const std::string& key, unsigned layout, const std::function<std::vector<Recorded>()>& run) {
    const Recorded& expected = testing::recorded(file_, key);
    if (expected.type == "unspecified") return;
    ++calls_;
    failures_ += expected.type == "fails" ? 1 : 0;
    std::string found;
    try {
      const std::vector<Recorded> results = run();
      found = expected.type == "fails" ? "it did not fail" : difference(results[0], expected);
      for (std::size_t k = 1; k < results.size() && found.empty(); ++k) {
        const Recorded* gradient = testing::find_recorded(file_, key + "." + "abc"[k - 1]);
        gradients_ += gradient && k == 1 ? 1 : 0;
        if (gradient) found = difference(results[k], *gradient);
        if (!found.empty()) found.insert(0, "in the gradient of " + std::string(1, "abc"[k - 1]) + ", ");
      }
    } catch (const tk::DeviceError&) {
      std::printf("%s, layout %u:\n", key.c_str(), layout);
      throw;
    } catch (const tk::Error& error) {
      if (expected.type != "fails") found = std::string("it failed: ") + error.what();
      forget_bad_indices();
    }
    differences_ += found.empty() ? 0 : 1;
    if (!found.empty()) std::printf("%s, layout %u: %s\n", key.c_str(), layout, found.c_str());
  }

  /// A kernel may have met one before the host found another fault.
  static void forget_bad_indices() {
    try {
      tk::synchronize(testing::backend);
    } catch (const tk::IndexError&) {  // NOLINT(bugprone-empty-catch)
    }
  }

  const char* file_;
  int calls_ = 0;
  int failures_ = 0;
  int gradients_ = 0;
  int differences_ = 0;
};

template <class T>
void list_rows() {
  for (const Entry<T>& entry : entries<T>())
    std::printf("%s %zu %s\n", tk::detail::type_name<T>(), entry.variables, entry.formula.c_str());
}

template <class... Ts>
int run(const char* argument, const std::tuple<Ts...>& /*types*/) {
  if (std::string_view(argument) == "--list") {
    (list_rows<Ts>(), ...);
    return EXIT_SUCCESS;
  }
  if (std::is_same_v<testing::Backend, tk::Cuda> && tk::Cuda::device_count() == 0) {
    std::puts("There is no CUDA device, so no case was run.");
    return testing::skipped;
  }
  Run run(argument);
  (run.check_type<Ts>(), ...);
  return run.report() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace differential

int main(int argc, char** argv) {
  try {
    if (argc == 2) return differential::run(argv[1], differential::Types{});
    std::puts("usage: PROGRAM CASES.txt | --list");
  } catch (const std::exception& error) {
    std::puts(error.what());
  }
  return EXIT_FAILURE;
}
