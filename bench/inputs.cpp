#include <cstdint>

#include "workload.hpp"

namespace bench {

template <class T, class B>
void fill_normal(tk::Tensor<T, B>& tensor, std::uint64_t seed) {
  tensor.assign(tk::cast<T>(tk::randn<float>(tensor.shape(), {.seed = seed}, B{})));
}

template <class T, class B>
void fill_integers(tk::Tensor<T, B>& tensor, std::uint64_t seed, int low, int high, int step) {
  const int choices = (high - low + step - 1) / step;
  const auto uniform = tk::rand<float>(tensor.shape(), {.seed = seed}, B{});
  tensor.assign(tk::cast<T>(tk::floor(uniform * choices) * step + low));
}

template void fill_normal(tk::Tensor<tk::half, Backend>&, std::uint64_t);
template void fill_normal(tk::Tensor<tk::bfloat16, Backend>&, std::uint64_t);
template void fill_normal(tk::Tensor<float, Backend>&, std::uint64_t);
template void fill_normal(tk::Tensor<double, Backend>&, std::uint64_t);

template void fill_integers(tk::Tensor<std::int8_t, Backend>&, std::uint64_t, int, int, int);
template void fill_integers(tk::Tensor<std::uint8_t, Backend>&, std::uint64_t, int, int, int);
template void fill_integers(tk::Tensor<std::int64_t, Backend>&, std::uint64_t, int, int, int);
template void fill_integers(tk::Tensor<float, Backend>&, std::uint64_t, int, int, int);

}  // namespace bench
