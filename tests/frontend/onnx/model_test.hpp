#pragma once

#include <gmock/gmock.h>

#include "base/convert.hpp"
#include "frontend/onnx/onnx_runner.hpp"
#include "frontend/onnx/text_model.hpp"

namespace tinforge::test {

inline Tensor floats(Ints shape, const std::vector<double>& values) {
  return float_tensor(DataType::float32, std::move(shape), values);
}
inline Tensor integers_of(Ints shape, const Ints& values, DataType type = DataType::int64) {
  return integer_tensor(type, std::move(shape), values);
}
inline Tensor truth(bool value) { return integers_of({}, {value ? 1 : 0}, DataType::boolean); }
inline std::vector<double> numbers(const Tensor& tensor) { return to_vector<double>(tensor); }

/// Matches a function that throws a `Kind` whose message has all these parts.
template <class Kind>
auto throws(auto... parts) {
  return testing::ThrowsMessage<Kind>(testing::AllOf(testing::HasSubstr(parts)...));
}

/// For tests that run models in ONNX's text syntax on each device.
class ModelTest : public DeviceTest {
 protected:
  OnnxRunner runner(std::string_view text, const CompileOptions& settings = {}) const {
    return {text_model(text), backend, {}, settings};
  }
  Tensor first_output(std::string_view text, const std::vector<Tensor>& inputs,
                      const CompileOptions& settings = {}) const {
    return runner(text, settings).run(inputs).at(0);
  }
};

}  // namespace tinforge::test
