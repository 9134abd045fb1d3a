#include "frontend/onnx/import/operators.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "frontend/onnx/edit/model.hpp"

namespace tinforge::importer {
namespace {

struct Entry {
  const Operator* known;
  std::vector<std::string_view> attributes;
};

const Entry* find_entry(std::string_view op) {
  static const auto entries = [] {
    std::unordered_map<std::string_view, Entry> by_name;
    for (const Family& family : families()) {
      for (const Operator& known : family.operators) {
        by_name[known.name] = {&known, attributes_of(known)};
      }
    }
    return by_name;
  }();
  // TensorRT finds a plugin by its name alone, so exporters put those in any domain.
  if (op.ends_with("_TRT")) op = op.substr(op.rfind('.') + 1);
  const auto entry = entries.find(op);
  return entry == entries.end() ? nullptr : &entry->second;
}

std::string_view why_unknown(std::string_view op) {
  if (op.starts_with("ai.onnx.ml.")) return "the operators of ai.onnx.ml are not supported";
  if (op.starts_with("ai.onnx.preview")) return "training and preview operators are not supported";
  if (op.starts_with("String") || op == "RegexFullMatch" || op == "TfIdfVectorizer") {
    return "text operators are not supported";
  }
  if (op == "ImageDecoder") return "image decoding is not supported";
  return "the operator is not supported";
}

// Hints that change no result.
bool is_hint(std::string_view attribute) {
  return attribute == "consumed_inputs" || attribute.starts_with("__");
}

}  // namespace

const std::vector<Family>& families() {
  static const std::vector<Family> all{
      {"Arithmetic and logic", arithmetic_operators()},
      {"Activations", activation_operators()},
      {"Casts and quantization", cast_operators()},
      {"Constants and ranges", generator_operators()},
      {"Random numbers", random_operators()},
      {"Shapes", shape_operators()},
      {"Slicing and padding", slicing_operators()},
      {"Indexing", indexing_operators()},
      {"Selection", selection_operators()},
      {"Reductions", reduction_operators()},
      {"Matrices", matrix_operators()},
      {"Einsum", einsum_operators()},
      {"Quantized matmuls and convolutions", quantized_operators()},
      {"Convolution", convolution_operators()},
      {"Pooling", pooling_operators()},
      {"Normalization and losses", normalization_operators()},
      {"Resizing", resize_operators()},
      {"Sampling", sampling_operators()},
      {"Detection", detection_operators()},
      {"Signals", signal_operators()},
      {"Recurrence", recurrent_operators()},
      {"Attention", attention_operators()},
      {"Branches", branch_operators()},
      {"Loops", loop_operators()},
      {"Sequences and optionals", sequence_operators()},
      {"ONNX Runtime: attention", microsoft_attention_operators()},
      {"ONNX Runtime: quantized operators", microsoft_quantized_operators()},
      {"ONNX Runtime: other fusions", microsoft_operators()},
  };
  return all;
}

std::vector<std::string_view> attributes_of(const Operator& known) {
  std::vector<std::string_view> names;
  for (const auto word : std::views::split(known.attributes, ' ')) {
    names.emplace_back(word.begin(), word.end());
  }
  return names;
}

const Operator& operator_for(const edit::Node& node) {
  const Entry* entry = find_entry(node.full_op());
  if (entry == nullptr) fail<UnsupportedError>("{}", why_unknown(node.full_op()));
  for (const edit::Attribute& attribute : node.attributes) {
    if (std::ranges::count(entry->attributes, attribute.name) == 0 && !is_hint(attribute.name)) {
      fail<UnsupportedError>("attribute '{}' is not supported", attribute.name);
    }
  }
  for (std::size_t i = entry->known->most_inputs; i < node.inputs.size(); ++i) {
    if (!node.inputs[i].empty()) {
      fail<UnsupportedError>("input {} ('{}') is not supported", i, node.inputs[i]);
    }
  }
  return *entry->known;
}

Items import_in_float32(ImportFunction import, Call& call) {
  const DataType type = call[0].dtype();
  for (Item& input : call.items()) {
    if (input.tensor) input.tensor = input.tensor.widened();
  }
  Items outputs = import(call);
  for (Item& output : outputs) {
    if (is_half(type) && output.tensor && output.tensor.dtype() == DataType::float32) {
      output.tensor = output.tensor.cast(type);
    }
  }
  return outputs;
}

}  // namespace tinforge::importer
