#pragma once

// scaled_dot_product_attention. Link what matmul.hpp needs, and under nvcc also cuDNN if the headers of its version 9
// can be included.

#include <tensorkit/matmul.hpp>
#include <tensorkit/ops/attention.hpp>
