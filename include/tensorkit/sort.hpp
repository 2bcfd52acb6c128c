#pragma once

// Scans, sorting, searching and scattering. Under nvcc they use CUB's device-wide algorithms, which are slow to
// compile. They evaluate at once and give new contiguous tensors, unless they are being differentiated.

#include <tensorkit/ops/histogram.hpp>
#include <tensorkit/ops/masking.hpp>
#include <tensorkit/ops/multinomial.hpp>
#include <tensorkit/ops/order.hpp>
#include <tensorkit/ops/quantile.hpp>
#include <tensorkit/ops/scan.hpp>
#include <tensorkit/ops/scatter.hpp>
#include <tensorkit/ops/search.hpp>
#include <tensorkit/ops/unique.hpp>
#include <tensorkit/tensorkit.hpp>
