#pragma once

// Scans, sorting, selection and scattering. Under nvcc they use CUB's device-wide algorithms, which are slow to
// compile.

#include <tensorkit/ops/order.hpp>
#include <tensorkit/ops/scan.hpp>
#include <tensorkit/ops/scatter.hpp>
#include <tensorkit/tensorkit.hpp>
