#pragma once

#include <fmt/ranges.h>

#include <cmath>
#include <limits>

#include "frontend/onnx/model_test.hpp"

namespace tinforge::test {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline Tensor halves(Ints shape, const std::vector<double>& values) {
  return float_tensor(DataType::float16, std::move(shape), values);
}
inline Tensor zeros(Ints shape) { return {DataType::float32, std::move(shape)}; }

/// A few nodes in ONNX's text syntax, from the inputs a, b, c and so on to the output y.
struct Nodes {
  std::string text;
  std::vector<Tensor> inputs;
  int opset = 21;
};

/// Runs nodes with their inputs' sizes fixed, with them symbolic, and with the inputs as constants.
/// Each takes other paths through the importer.
class NodeTest : public ModelTest {
 protected:
  /// NaNs and infinities must match exactly, and the rest within a relative tolerance.
  void expect(const Nodes& nodes, const std::vector<double>& wanted,
              double tolerance = 1e-5) const {
    for (const Form form : {Form::fixed, Form::symbolic, Form::constant}) {
      const std::vector<double> found = numbers(run(nodes, form));
      const auto is_near = [&](double x, double y) {
        return std::isfinite(y) ? std::abs(x - y) <= tolerance * std::abs(y)
                                : x == y || (std::isnan(x) && std::isnan(y));
      };
      EXPECT_TRUE(std::ranges::equal(found, wanted, is_near)) << fmt::format(
          "{} in form {} gives {}, not {}", nodes.text, static_cast<int>(form), found, wanted);
    }
  }

  void expect_error(const Nodes& nodes, const char* cause) const {
    for (const Form form : {Form::fixed, Form::symbolic, Form::constant}) {
      EXPECT_THAT([&] { run(nodes, form); }, throws<Error>(cause))
          << nodes.text << " in form " << static_cast<int>(form);
    }
  }

 private:
  enum class Form : std::uint8_t { fixed, symbolic, constant };

  Tensor run(const Nodes& nodes, Form form) const {
    ImportOptions options;
    std::vector<std::string> ports;
    for (const Tensor& input : nodes.inputs) {
      const std::string name(1, static_cast<char>('a' + ports.size()));
      Shape& shape = options.input_shapes[name] = to_shape(input.shape());
      for (std::size_t axis = 0; form == Form::symbolic && axis < shape.size(); ++axis) {
        shape[axis] = Dim::symbol(fmt::format("{}{}", name, axis));
      }
      if (form == Form::constant) options.input_values[name] = input;
      const std::string_view type = input.type() == DataType::float32   ? "float"
                                    : input.type() == DataType::float64 ? "double"
                                                                        : name_of(input.type());
      ports.push_back(fmt::format("{}[] {}", type, name));
    }
    const std::string text = fmt::format(
        R"(<ir_version: 10, opset_import: ["" : {}, "com.microsoft" : 1]> g ({}) => (y) {{ {} }})",
        nodes.opset, fmt::join(ports, ", "), nodes.text);
    return OnnxRunner(text_model(text), backend, options).run(nodes.inputs).at(0);
  }
};

}  // namespace tinforge::test
