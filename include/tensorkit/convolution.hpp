#pragma once

// Convolutions, through cuDNN and oneDNN where their headers are found, and otherwise as matrix products.

#include <tensorkit/matmul.hpp>
#include <tensorkit/ops/convolution.hpp>
