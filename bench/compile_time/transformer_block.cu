// The vjp of a whole transformer block, with causal attention spelled out.

#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include <tensorkit/matmul.hpp>

namespace tk = tensorkit;
using Matrix = tk::Tensor<float, tk::Cuda>;

/// `x` is [batch, tokens, width], and `p` holds GPT-2's twelve parameters of a block.
auto transformer_block(const Matrix& cotangent, const Matrix& x, const std::vector<Matrix>& p, std::int64_t heads) {
  const std::int64_t batch = x.size(0), tokens = x.size(1), width = x.size(2), head_width = width / heads;
  const auto f = [&](const auto& h, const auto& gain1, const auto& shift1, const auto& w_qkv, const auto& b_qkv,
                     const auto& w_out, const auto& b_out, const auto& gain2, const auto& shift2, const auto& w_up,
                     const auto& b_up, const auto& w_down, const auto& b_down) {
    const auto qkv = tk::matmul(tk::layer_norm(h, {width}, gain1, shift1), w_qkv) + b_qkv;
    const auto part = [&](int i) {
      return qkv.narrow(2, i * width, width).reshape({batch, tokens, heads, head_width}).transpose(1, 2);
    };
    const auto scores = tk::matmul(part(0), part(1).transpose(2, 3)) / std::sqrt(static_cast<double>(head_width));
    const auto position = tk::iota(tokens, x.backend());
    const auto masked = tk::where(position <= position.unsqueeze(1), scores, -std::numeric_limits<float>::infinity());
    const auto mixed = tk::matmul(tk::softmax(masked, -1), part(2)).transpose(1, 2).reshape(x.shape());
    const auto middle = h + tk::matmul(mixed, w_out) + b_out;
    const auto hidden = tk::gelu(tk::matmul(tk::layer_norm(middle, {width}, gain2, shift2), w_up) + b_up);
    return middle + tk::matmul(hidden, w_down) + b_down;
  };
  return tk::eval(tk::vjp(f, cotangent, x, p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10], p[11]));
}
