#include "accuracy/weight_digests.hpp"

#include <fmt/ranges.h>

#include "base/bytes.hpp"
#include "base/hash.hpp"
#include "formats/calibration_cache.hpp"
#include "frontend/onnx/syntax.hpp"

namespace tinforge {
namespace {

// TensorRT reads every line of a calibration cache as a scale, so a digest is a finite float.
constexpr std::uint32_t kFiniteFloatBits = 0x3fffffff;

// ONNX's numbers for float32, float16, float64 and bfloat16.
bool is_float_code(std::int64_t code) {
  return code == 1 || code == 10 || code == 11 || code == 16;
}

class Digester {
 public:
  Digester(const Source& source, bool only_floats) : only_floats_(only_floats) {
    if (source.kind != SourceKind::onnx) {
      for (int position = 0; const auto& [name, bytes] : source.model.weights) {
        add(name.empty() ? fmt::format("constant {}", position++) : name, {bytes.size()}, bytes);
      }
      return;
    }
    const syntax::Model model = syntax::parse(source.model);
    add_graph(model.graph);
    for (const auto& [name, function] : model.functions) add_graph(function.body);
  }

  std::map<std::string, std::uint64_t> digests;

 private:
  void add(const std::string& name, const Ints& shape, const Tensor& bytes) {
    // Subgraphs may use one name for several.
    std::uint64_t& known = digests[calibration_name(name) + to_string(shape)];
    known = hash_combine(known, hash64(bytes_of(bytes)));
    release_mapped_pages(bytes.data(), bytes.bytes());
  }

  void add(const std::string& name, const syntax::StoredTensor& tensor) {
    if (only_floats_ && !is_float_code(tensor.type_code)) return;
    add(name, tensor.shape, tensor.bytes);
    if (tensor.sparse_indices) add(name, tensor.shape, tensor.sparse_indices->bytes);
  }

  void add_graph(const syntax::Graph& graph) {
    for (const auto& [name, tensor] : graph.initializers) add(name, tensor);
    for (const syntax::Node& node : graph.nodes) {
      for (const syntax::Attribute& attribute : node.attributes) {
        if (const syntax::Graph* inner = attribute.graph()) add_graph(*inner);
        const auto* tensor = std::get_if<syntax::StoredTensor>(&attribute.value);
        if (tensor != nullptr && !node.outputs.empty()) add(node.outputs[0], *tensor);
      }
    }
  }

  bool only_floats_;
};

}  // namespace

std::string digest_of_values(const Source& source) {
  return digest(fmt::format("{}", Digester(source, false).digests));
}

std::map<std::string, std::uint32_t> float_weight_digests(const Source& source) {
  const Digester digester(source, true);
  std::map<std::string, std::uint32_t> digests;
  for (const auto& [name, value] : digester.digests) digests[name] = value & kFiniteFloatBits;
  return digests;
}

}  // namespace tinforge
