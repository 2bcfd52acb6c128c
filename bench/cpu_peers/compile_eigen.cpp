// Only compiled, and timed against compile_tensorkit.cpp. Like that, it uses threads.

#define EIGEN_USE_THREADS
#include <unsupported/Eigen/CXX11/Tensor>

template <int Rank>
using Floats = Eigen::Tensor<float, Rank, Eigen::RowMajor>;

void run(const Eigen::ThreadPoolDevice& pool, Floats<2>& out, Floats<1>& sums, const Floats<2>& a, const Floats<2>& b) {
  out.device(pool) = a + b * 2.5F;
  sums.device(pool) = a.sum(Eigen::array<int, 1>{1});
}
