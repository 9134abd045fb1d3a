#include "fuzz/targets.hpp"

#include <algorithm>
#include <ranges>
#include <stdexcept>

#include "base/bytes.hpp"
#include "base/convert.hpp"
#include "formats/npy.hpp"
#include "formats/safetensors.hpp"
#include "formats/section_file.hpp"
#include "frontend/onnx/edit/messages.hpp"
#include "jit/context_core.hpp"

namespace tinforge::test {
namespace {

constexpr std::int64_t kMostBytesRun = 1 << 16;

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

// Checksums would stop every change, so the input is "NAME=CONTENT" parts that are sealed here.
std::string sealed(std::string_view bytes) {
  if (is_section_file(bytes)) return std::string(bytes);
  std::vector<Section> sections;
  for (const auto range : std::views::split(bytes, std::string_view("\n#section "))) {
    const std::string_view part(range.begin(), range.end());
    const std::size_t equals = part.find('=');
    if (equals > 16) continue;
    sections.push_back(
        {std::string(part.substr(0, equals)), byte_tensor(part.substr(equals + 1), {})});
  }
  std::string file;
  write_sections(sections, [&](std::string_view part) { file += part; });
  return file;
}

// A small model with no loops is run too, on bytes of the file as its inputs.
void load_engine(std::string_view bytes) {
  const Engine engine = engine_from_bytes(
      sealed(bytes),
      {.device = "cpu", .threads = 1, .optimization_level = 0, .cache = {.mode = CacheMode::off}});
  const EngineInfo info = engine.info();
  if (info.layers == 0 || info.activation_bytes > kMostBytesRun || bytes.find("Loop") != bytes.npos)
    return;
  TensorMap inputs;
  for (const TensorSpec& input : engine.signature().inputs) {
    Ints shape;
    for (const Dimension& size : input.shape.value_or(std::vector<Dimension>())) {
      shape.push_back(size.size < 0 ? 2 : size.size);
    }
    if (element_count(shape) > kMostBytesRun) return;
    Ints values(element_count(shape));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = bytes[i % bytes.size()] % 5;
    const DataType type = input.type.value();
    inputs[input.name] =
        is_opaque(type) ? Tensor(type, shape) : integer_tensor(type, shape, values);
  }
  engine.create_context().run(inputs);
}

// Copying each tensor reads all the bytes that it claims.
void read_tensors(std::string_view bytes) {
  const Tensor file = copy_of(byte_tensor(bytes, {}));
  const TensorMap tensors = bytes.starts_with("PK")        ? parse_npz(file)
                            : bytes.starts_with("\x93NUM") ? TensorMap{{"", parse_npy(file)}}
                                                           : parse_safetensors(file).tensors;
  for (const auto& [name, tensor] : tensors) copy_of(tensor);
}

}  // namespace

void feed(std::string_view target, std::string_view bytes) {
  try {
    if (target == "onnx") return import_bytes(bytes);
    if (target == "engine") return load_engine(bytes);
    if (target == "tensors") return read_tensors(bytes);
    if (target == "pb") return void(copy_of(edit::parse_tensor(bytes).second));
  } catch (const Error&) {
    return;
  }
  throw std::invalid_argument("the targets are onnx, engine, tensors and pb");
}

}  // namespace tinforge::test
