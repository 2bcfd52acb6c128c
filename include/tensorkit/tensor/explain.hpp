#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>

#include <tensorkit/plan/plan.hpp>
#include <tensorkit/tensor/evaluate.hpp>
#include <tensorkit/tensor/run.hpp>

namespace tensorkit {

/// What `eval` would do.
struct Explanation {
  /// Kernel launches on a GPU; passes over memory on the CPU.
  int kernels = 0;
  /// The most memory that is allocated at one time, besides the outputs.
  std::size_t temporary_bytes = 0;
  /// For people to read. Its wording may change.
  std::string account;
};

inline std::string to_string(const Explanation& explanation) { return explanation.account; }

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream, const Explanation& explanation) {
  return stream << explanation.account.c_str();
}

namespace detail {

inline std::string describe_pass(const Pass& pass, const PassCost& cost) {
  Shape extents;
  for (const Axis& axis : pass.axes) extents.push_back(axis.extent);
  int reads = 0;
  for (const PassOperand& operand : pass.operands)
    reads += operand.is_read && operand.place == PassOperand::Place::memory;
  std::string text =
      "pass over " + to_string(extents) + ", " + cost.strategy + "; tensors read: " + std::to_string(reads);
  for (const Step& step : pass.steps) {
    text += std::string("\n  ") + step.op;
    if (step.reduced_axis != none) text += " along axis " + std::to_string(step.reduced_axis);
    text += step.target == none                            ? ", on chip"
            : pass.operands[step.target].temporary != none ? ", to a temporary"
                                                           : ", to an output";
  }
  return text += '\n';
}

/// Stand-ins for new outputs, aligned as those would be, and beyond any real address.
class StandInTargets {
 public:
  Access next(const Shape& shape, std::uint8_t size) {
    Access target = row_major(shape);
    target.source = Access::Source::memory;
    target.size = size;
    target.origin = address_ / size;
    address_ += round_up(shape.numel() * size, 256);
    return target;
  }

 private:
  std::int64_t address_ = std::int64_t{1} << 60;
};

template <class B>
Explanation explain_requests(const B& backend, std::span<const Request> requests,
                             decltype(KernelSet::cost) cost_of_own) {
  Plan plan("explain", requests.data(), static_cast<int>(requests.size()), fusion_predicate(backend));
  Explanation result;
  // A pass frees its own partial results before the next one runs.
  std::size_t partial_bytes = 0;
  plan.for_each_pass([&](const Pass& pass) {
    const PassCost cost = (pass.kernels ? pass.kernels->cost : cost_of_own)(&backend, pass);
    result.kernels += cost.kernels;
    if (cost.temporary_bytes > partial_bytes) partial_bytes = cost.temporary_bytes;
    result.account += describe_pass(pass, cost);
  });
  result.temporary_bytes = plan.temporary_bytes() + partial_bytes;
  result.account +=
      "kernels: " + std::to_string(result.kernels) + ", temporary bytes: " + std::to_string(result.temporary_bytes);
  return result;
}

template <class B, class... Roots>
Explanation explain_roots(const B& backend, const Roots&... roots) {
  StandInTargets targets;
  Request requests[] = {request_for(roots, targets.next(roots.shape(), sizeof(typename Roots::value_type)))...};
  for (Request& request : requests) request.kernels = kernels_of_roots<B, Roots...>();
  const auto cost = []<class... Stages>(TypeSet<Stages...> /*stages*/) { return &cost_of_pass<B, Stages...>; };
  return explain_requests(backend, requests, cost(StagesOfRoots<Roots...>{}));
}

}  // namespace detail

/// Plans `eval(xs...)` without running it or allocating anything.
template <Evaluable... Xs>
Explanation explain(const Xs&... xs) {
  return std::apply(
      []<class... Es>(const Es&... es) {
        const auto backend = detail::backend_of(es...);
        using Cuts = detail::SharedCuts<std::remove_const_t<decltype(backend)>, Es...>;
        return detail::explain_roots(
            backend, detail::root_for<typename Es::value_type>("explain", detail::divided<Cuts>("explain", es),
                                                               es.shape(), backend)...);
      },
      std::tuple_cat(detail::operands_in(xs)...));
}

}  // namespace tensorkit
