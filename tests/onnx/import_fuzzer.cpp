// A libFuzzer target: any bytes must give a graph or one of Tinforge's errors.
#include <algorithm>
#include <cstdint>

#include "base/convert.hpp"
#include "onnx/import.hpp"

namespace tinforge {
namespace {

// Makes up the inputs that the importer asks for, so that the fuzzer gets past them.
void provide(const NeedsInputs& needs, const OnnxModel& model, ImportOptions& options) {
  for (const OnnxSignature::Port& input : signature_of(model).inputs) {
    Ints sizes;
    for (const Dim& size : input.shape.value_or(Shape())) {
      sizes.push_back(size.is_constant() ? size.value() : 2);
    }
    options.input_shapes[input.name] = to_shape(sizes);
    if (std::ranges::count(needs.values, input.name) == 0 || element_count(sizes) > 128) continue;
    options.input_values[input.name] =
        integer_tensor(*input.dtype, sizes, Ints(element_count(sizes), 1));
  }
}

void import_bytes(std::string_view bytes) {
  const OnnxModel model = parse_onnx(bytes);
  ImportOptions options{.exact_broadcasts = bytes.size() % 2 == 0};
  try {
    import_onnx(model, options);
  } catch (const NeedsInputs& needs) {
    provide(needs, model, options);
    import_onnx(model, options);
  }
}

}  // namespace
}  // namespace tinforge

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    tinforge::import_bytes({reinterpret_cast<const char*>(data), size});
  } catch (const tinforge::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
  return 0;
}
