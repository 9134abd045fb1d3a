#include "accuracy/weight_digests.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/hash.hpp"
#include "base/mapped_file.hpp"
#include "base/parallel.hpp"
#include "formats/calibration_cache.hpp"
#include "frontend/onnx/edit/model.hpp"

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
    add_source(source);
    std::vector<std::uint64_t> hashes(weights_.size());
    parallel_jobs(std::ssize(weights_), [&](std::int64_t i) {
      const Tensor& bytes = weights_[i].second;
      hashes[i] = hash64(bytes_of(bytes));
      release_mapped_pages(bytes.data(), bytes.bytes());
    });
    // Subgraphs may use one name for several.
    for (std::size_t i = 0; i < hashes.size(); ++i) {
      std::uint64_t& known = digests[weights_[i].first];
      known = hash_combine(known, hashes[i]);
    }
  }

  std::map<std::string, std::uint64_t> digests;

 private:
  void add_source(const Source& source) {
    if (source.kind != SourceKind::onnx) {
      for (int position = 0; const auto& [name, bytes] : source.model.weights) {
        add(name.empty() ? fmt::format("constant {}", position++) : name, {bytes.size()}, bytes);
      }
      return;
    }
    edit::Model model = edit::from_onnx(source.model);
    add_graph(model.graph);
    // Stored digests combine the functions in this order.
    std::ranges::stable_sort(model.functions, {}, [](const edit::Function& one) {
      return edit::full_name(one.domain, one.name) + ":" + one.overload;
    });
    for (const edit::Function& function : model.functions) add_graph(function.body);
  }

  void add(const std::string& name, const Ints& shape, const Tensor& bytes) {
    weights_.emplace_back(calibration_name(name) + to_string(shape), bytes);
  }

  void add(const std::string& name, const syntax::StoredTensor& tensor) {
    if (only_floats_ && !is_float_code(tensor.type_code)) return;
    add(name, tensor.shape, tensor.bytes);
    if (tensor.sparse_indices) add(name, tensor.shape, tensor.sparse_indices->bytes);
  }

  void add_graph(const edit::Graph& graph) {
    for (const edit::Constant& constant : graph.initializers)
      add(constant.name, edit::stored_form(constant));
    for (const edit::Node& node : graph.nodes) {
      for (const edit::Attribute& attribute : node.attributes) {
        for (const edit::Graph& inner : attribute.graphs) add_graph(inner);
        if (attribute.kind != edit::Attribute::Kind::tensor || node.outputs.empty()) continue;
        add(node.outputs[0], edit::stored_form(attribute));
      }
    }
  }

  bool only_floats_;
  std::vector<std::pair<std::string, Tensor>> weights_;
};

}  // namespace

std::string digest_of_weights(const Source& source, Cache& cache) {
  std::map<const MappedFile*, std::string> digests;
  for (const MappedFile* file : files_of(source)) digests[file] = cache.digest_of(*file);
  std::string parts;
  for (const OnnxModel::Weight& weight : source.model.weights) {
    const std::string_view bytes = bytes_of(weight.bytes);
    const MappedFile* file = find_mapped_file(bytes.data(), bytes.size());
    parts += file == nullptr ? digest(bytes)
                             : fmt::format("{} {} {};", digests.at(file),
                                           bytes.data() - file->bytes().data(), bytes.size());
  }
  return digest(parts);
}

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
