#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include <tensorkit/io/array_info.hpp>
#include <tensorkit/tensor/transfer.hpp>

namespace tensorkit {

/// An item to save: a name, and a tensor or an expression of any type on any back end.
class NamedTensor {
 public:
  template <Expression E>
  NamedTensor(std::string name, const E& e)
      : bound_{std::move(name),
               {.type = detail::stored_type_of<typename E::value_type>(), .shape = e.shape()},
               [e](const char* op) {
                 const auto host = detail::dense<typename E::value_type>(op, e).to(Cpu{});
                 return std::shared_ptr<const void>(detail::Internals::storage(host), detail::Internals::data(host));
               }} {}

  /// From an item of a map, such as an optimizer's `state_dict()`.
  template <Expression E>
  NamedTensor(const std::pair<const std::string, E>& item) : NamedTensor(item.first, item.second) {}

 private:
  friend struct detail::Internals;

  struct Item {
    std::string name;
    detail::StoredArray array;
    /// Brings the values to the host, in row-major order.
    std::function<std::shared_ptr<const void>(const char* op)> fetch;
  } bound_;
};

}  // namespace tensorkit
