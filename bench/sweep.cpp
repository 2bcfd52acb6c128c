// Random shapes and layouts: 200 cases of add, sum, min with index, var and softmax, on float and bfloat16.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "workload.hpp"

namespace bench {
namespace {

constexpr int sweep_cases = 200;
/// The size of each input.
constexpr int64_t sweep_bytes = int64_t{cut == 1 ? 512 : 64} << 20;

/// The standard distributions differ between libraries, and a seed should mean the same cases everywhere.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  int64_t below(int64_t count) { return static_cast<int64_t>(engine_() % static_cast<std::uint64_t>(count)); }

  void shuffle(tk::Shape& values) {
    for (int i = values.size() - 1; i > 0; --i) std::swap(values[i], values[below(i + 1)]);
  }

  /// Each extent's logarithm is uniform over what the others leave.
  tk::Shape shape(int64_t elements) {
    tk::Shape extents;
    for (int64_t more = 1 + below(3); more > 0; --more) {
      const double octaves = std::log2(static_cast<double>(elements)) - static_cast<double>(more) - 1;
      const double fraction = static_cast<double>(below(1 << 20)) / (1 << 20);
      extents.push_back(static_cast<int64_t>(std::exp2(1 + fraction * std::max(octaves, 0.0))));
      elements /= extents[extents.size() - 1];
    }
    extents.push_back(elements);
    shuffle(extents);
    return extents;
  }

 private:
  std::mt19937_64 engine_;
};

/// All cases take their inputs from one pool of noise, whose copy on the host serves the references.
template <class T>
struct Pool {
  static constexpr int64_t room = sweep_bytes / static_cast<int64_t>(sizeof(T)) / 8 * 9;

  tk::Tensor<T, Backend> values = tk::empty<T>({2 * room}, Backend{});
  HostCopy<T> on_host;

  explicit Pool(const Device& device) : on_host(filled(device, values)) {}

  static HostCopy<T> filled(const Device& device, tk::Tensor<T, Backend>& tensor) {
    fill_normal(tensor, 1);
    return HostCopy<T>(device, tensor.data(), tensor.numel()).whole();
  }
};

template <class T>
class SweepCase {
 public:
  SweepCase(const Device& device, Result& result, std::uint64_t seed)
      : run_(device, result), result_(result), pool_(pool(device)), dice_(seed) {
    result.layout = to_string(shape_);
    x_ = input(0);
  }

  void add() {
    const auto y = input(1);
    auto out = run_.template output<T>(shape_);
    run_.time([&] { out.assign(x_ + y); });
    const auto result = run_.read(out);
    for (const int64_t i : sample(out.numel(), 64)) result.expect(i, at(x_, i) + at(y, i));
  }

  void sum() {
    auto out = reduced_output<T>();
    run_.time([&] { out.assign(tk::sum(x_, dim_)); });
    const auto result = run_.read(out);
    for (const int64_t r : sampled_rows()) {
      const std::vector<double> values = row(r);
      result.expect(r, std::reduce(values.begin(), values.end()), 16 * std::sqrt(length()));
    }
  }

  void min_index() {
    auto least = reduced_output<T>();
    auto indices = run_.template output<int64_t>(least.shape());
    run_.time([&] { tk::assign(tk::tie(least, indices), tk::min(x_, dim_)); });
    const auto found = run_.read(least);
    const auto found_at = run_.read(indices);
    for (const int64_t r : sampled_rows()) {
      const std::vector<double> values = row(r);
      const auto first = std::ranges::min_element(values);
      found.expect(r, *first);
      found_at.expect(r, static_cast<double>(first - values.begin()));
    }
  }

  void var() {
    auto out = reduced_output<T>();
    run_.time([&] { out.assign(tk::var(x_, dim_)); });
    const auto result = run_.read(out);
    for (const int64_t r : sampled_rows()) {
      const std::vector<double> values = row(r);
      const double mean = std::reduce(values.begin(), values.end()) / length();
      double variance = 0;
      for (const double value : values) variance += (value - mean) * (value - mean) / (length() - 1);
      result.expect(r, variance, variance);
    }
  }

  void softmax() {
    auto out = run_.template output<T>(shape_);
    result_.layout += " dim " + std::to_string(dim_);
    run_.time([&] { out.assign(tk::softmax(x_, dim_)); });
    const auto result = run_.read(out);
    for (const int64_t r : sampled_rows()) {
      const std::vector<double> values = row(r);
      double total = 0;
      for (const double value : values) total += std::exp(value);
      for (const int64_t k : sample(shape_[dim_], 4)) {
        const double expected = std::exp(values[static_cast<std::size_t>(k)]) / total;
        result.expect(position(r, k), expected, expected);
      }
    }
  }

 private:
  static const Pool<T>& pool(const Device& device) {
    static const Pool<T> made(device);
    return made;
  }

  /// Half of the inputs are permuted. Half begin at an odd address, and half of those have gaps between long rows.
  tk::Tensor<T, Backend> input(int64_t which) {
    tk::Shape order;
    for (int d = 0; d < shape_.size(); ++d) order.push_back(d);
    if (dice_.below(2) == 0) dice_.shuffle(order);
    tk::Shape stored = shape_;
    for (int d = 0; d < shape_.size(); ++d) stored[order[d]] = shape_[d];
    const int64_t offset = dice_.below(2) == 0 ? 1 + 2 * dice_.below(4) : 0;
    const int64_t inner = stored[stored.size() - 1];
    if (offset != 0 && inner >= 32 && dice_.below(2) == 0) stored[stored.size() - 1] += 1 + dice_.below(3);
    const auto block = pool_.values.narrow(0, which * Pool<T>::room + offset, stored.numel()).view(stored);
    auto view = block.narrow(-1, 0, inner).permute(order);
    result_.bytes += shape_.numel() * static_cast<int64_t>(sizeof(T));
    result_.layout += " strides " + to_string(view.strides()) + "+" + std::to_string(offset);
    return view;
  }

  template <class U>
  tk::Tensor<U, Backend> reduced_output() {
    result_.layout += " dim " + std::to_string(dim_);
    return run_.template output<U>(x_.select(dim_, 0).shape());
  }

  double length() const { return static_cast<double>(shape_[dim_]); }

  /// Fewer of long rows, but never none.
  std::vector<int64_t> sampled_rows() const {
    return sample(shape_.numel() / shape_[dim_], std::clamp<int64_t>((1 << 20) / shape_[dim_], 1, 32));
  }

  /// The row-major position of element `k` of row `r`.
  int64_t position(int64_t r, int64_t k) const {
    int64_t inner = 1;
    for (int d = dim_ + 1; d < shape_.size(); ++d) inner *= shape_[d];
    return (r / inner * shape_[dim_] + k) * inner + r % inner;
  }

  int64_t place_in_pool(const tk::Tensor<T, Backend>& view, int64_t position) const {
    int64_t place = view.data() - pool_.values.data();
    for (int d = shape_.size() - 1; d >= 0; position /= shape_[d--]) place += position % shape_[d] * view.stride(d);
    return place;
  }

  double at(const tk::Tensor<T, Backend>& view, int64_t position) const {
    return pool_.on_host[place_in_pool(view, position)];
  }

  std::vector<double> row(int64_t r) const {
    std::vector<double> values(static_cast<std::size_t>(shape_[dim_]));
    int64_t place = place_in_pool(x_, position(r, 0));
    const int64_t stride = x_.stride(dim_);
    for (double& value : values) value = pool_.on_host[std::exchange(place, place + stride)];
    return values;
  }

  Run run_;
  Result& result_;
  const Pool<T>& pool_;
  Dice dice_;
  tk::Shape shape_ = dice_.shape(sweep_bytes / static_cast<int64_t>(sizeof(T)));
  int dim_ = static_cast<int>(dice_.below(shape_.size()));
  tk::Tensor<T, Backend> x_;
};

template <class T>
Workload sweep_case(int number, const std::string& type, std::uint64_t seed) {
  using Case = SweepCase<T>;
  const std::pair<const char*, void (Case::*)()> ops[] = {{"add", &Case::add},
                                                          {"sum", &Case::sum},
                                                          {"min_index", &Case::min_index},
                                                          {"var", &Case::var},
                                                          {"softmax", &Case::softmax}};
  const auto [name, op] = ops[number % 5];
  return {device_flag, "sweep", std::to_string(number) + "_" + name + "_" + type,
          [op = op, seed](const Device& device, Result& result) { (Case(device, result, seed).*op)(); }};
}

std::vector<Workload> make_sweep(std::uint64_t seed) {
  std::mt19937_64 seeds(seed);
  std::vector<Workload> cases;
  cases.reserve(sweep_cases);
  for (int i = 0; i < sweep_cases; ++i) {
    cases.push_back(i % 2 == 0 ? sweep_case<float>(i, "f32", seeds()) : sweep_case<tk::bfloat16>(i, "bf16", seeds()));
  }
  return cases;
}

const bool sweep_is_registered = sweeps().emplace(device_flag, make_sweep).second;

}  // namespace
}  // namespace bench
