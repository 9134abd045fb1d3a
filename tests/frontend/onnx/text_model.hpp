#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "frontend/onnx/import.hpp"

/// The only tests that use ONNX's own headers.
namespace tinforge::test {

/// A serialised model from ONNX's text syntax. Without a header, it gets one for `opset`.
std::string model_bytes(std::string_view text, int opset = 21);
inline OnnxModel text_model(std::string_view text, int opset = 21) {
  return parse_onnx(model_bytes(text, opset));
}

/// y = x + w, where w is float32[count] with these bytes, or with these external data entries.
std::string model_with_weight(std::int64_t count, const std::string& bytes,
                              const std::map<std::string, std::string>& external = {});

/// From a serialised TensorProto.
Tensor parse_tensor(const std::string& bytes);

struct Schema {
  std::set<std::string> attributes;
  int most_inputs = 0;
};
/// ONNX's standard operators, each over all its versions that are in force from opset 6 on.
std::map<std::string, Schema> standard_schemas();
int newest_opset();

}  // namespace tinforge::test
