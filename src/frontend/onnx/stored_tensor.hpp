#pragma once

#include <cstdint>

#include "tinforge/tensor.hpp"

namespace tinforge::syntax {

/// The bits that one element takes in a model.
std::int64_t stored_bits(DataType type);

}  // namespace tinforge::syntax
