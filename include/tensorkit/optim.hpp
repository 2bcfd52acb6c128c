#pragma once

// Optimizers over lists of tensors, and clipping by the global norm.

#include <tensorkit/optim/adam.hpp>
#include <tensorkit/optim/clipping.hpp>
#include <tensorkit/optim/sgd.hpp>
#include <tensorkit/tensorkit.hpp>
