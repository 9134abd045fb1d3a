#pragma once

#include <string_view>

namespace tinforge::test {

/// Gives any bytes to a reader: "onnx", "engine", "tensors" or "pb". It returns if they are read or
/// refused with one of Tinforge's errors, and lets every other exception through.
void feed(std::string_view target, std::string_view bytes);

}  // namespace tinforge::test
