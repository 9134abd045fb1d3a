#include "frontend/onnx/import/operators.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include <array>
#include "frontend/onnx/edit/model.hpp"

namespace tinforge::importer {
namespace {

struct Entry {
  const Operator* known;
  std::vector<std::string_view> attributes;
  std::vector<std::pair<std::string_view, std::string_view>> defaults;
};

const Entry* find_entry(std::string_view op) {
  static const auto entries = [] {
    std::unordered_map<std::string_view, Entry> by_name;
    for (const Family& family : families()) {
      for (const Operator& known : family.operators) {
        Entry& entry = by_name[known.name] = {&known};
        for (const std::string_view word : attributes_of(known)) {
          const std::string_view name = word.substr(0, word.find('='));
          entry.attributes.push_back(name);
          if (name != word) entry.defaults.emplace_back(name, word.substr(name.size() + 1));
        }
      }
    }
    return by_name;
  }();
  // TensorRT finds its own operators by their names alone, so exporters put those in any domain.
  const std::string_view name = op.substr(op.rfind('.') + 1);
  if (name.starts_with("TRT_") || name.ends_with("_TRT")) op = name;
  const auto entry = entries.find(op);
  return entry == entries.end() ? nullptr : &entry->second;
}

std::string_view why_unknown(std::string_view op) {
  if (op.starts_with("ai.onnx.ml.")) return "the operators of ai.onnx.ml are not supported";
  if (op.starts_with("ai.onnx.preview")) return "training and preview operators are not supported";
  if (op.starts_with("String") || op == "RegexFullMatch") return "text operators are not supported";
  if (op == "ImageDecoder") return "image decoding is not supported";
  if (op.starts_with("com.microsoft.nchwc.") || op.starts_with("com.ms.internal.") ||
      op == "com.microsoft.EPContext") {
    return "ONNX Runtime has tied this file to one processor. Use the original model, or save it "
           "again with the CPU provider and graph_optimization_level = ORT_ENABLE_EXTENDED";
  }
  if (op.starts_with("com.microsoft.") && (op.ends_with("Search") || op.ends_with(".Sampling"))) {
    return "a decoding loop in one operator is not supported: export the encoder and the decoder "
           "as models of their own";
  }
  if (op == "com.microsoft.PagedAttention") {
    return "paged caches are not supported: export the model without use_paged_attention";
  }
  return "the operator is not supported";
}

std::string value_of(const Call& call, std::string_view attribute) {
  using Kind = edit::Attribute::Kind;
  const Kind kind = call.find(attribute)->kind;
  if (kind == Kind::strings) return std::string(call.text(attribute));
  return kind == Kind::integers ? std::to_string(call.integer(attribute))
                                : fmt::format("{}", static_cast<float>(call.real(attribute, 0)));
}

// In an older model, a node of such a name is someone's own operator, which may mean something
// else.
struct Recent {
  std::string_view name;
  std::int64_t opset;
};
constexpr auto kRecent = std::to_array<Recent>({{"SwiGLU", 28},
                                                {"DequantizePacked", 29},
                                                {"Expm1", 29},
                                                {"GeGLU", 29},
                                                {"GroupedMatMul", 29},
                                                {"Log1p", 29},
                                                {"LogCumSumExp", 29},
                                                {"Pack", 29},
                                                {"Unpack", 29}});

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
      {"Packed bits", packing_operators()},
      {"GGUF's blocks", gguf_operators()},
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
      {"Weight-only quantization", weight_only_operators()},
      {"Convolution", convolution_operators()},
      {"Pooling", pooling_operators()},
      {"Normalization and losses", normalization_operators()},
      {"Resizing", resize_operators()},
      {"Sampling", sampling_operators()},
      {"Detection", detection_operators()},
      {"Signals", signal_operators()},
      {"Recurrence", recurrent_operators()},
      {"Attention", attention_operators()},
      {"Linear attention", linear_attention_operators()},
      {"Mixtures of experts", expert_operators()},
      {"N-grams", ngram_operators()},
      {"Branches", branch_operators()},
      {"Loops", loop_operators()},
      {"Sequences and optionals", sequence_operators()},
      {"ONNX Runtime: attention", microsoft_attention_operators()},
      {"ONNX Runtime: attention with a cache of fixed size", microsoft_cache_operators()},
      {"ONNX Runtime: convolutions and matmuls", microsoft_layer_operators()},
      {"ONNX Runtime: quantized operators", microsoft_quantized_operators()},
      {"ONNX Runtime: other fusions", microsoft_operators()},
      {"TensorRT and ModelOpt: quantization", tensorrt_operators()},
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
      fail<UnsupportedError>("input {} is not supported", i);
    }
  }
  return *entry->known;
}

Items import_operator(const Operator& known, Call& call) {
  if (const auto recent = std::ranges::find(kRecent, known.name, &Recent::name);
      recent != kRecent.end() && call.opset() < recent->opset) {
    fail<UnsupportedError>(
        "ONNX has it only from opset {}, and the model's is {}; does it need a plugin?",
        recent->opset, call.opset());
  }
  for (const auto& [name, value] : find_entry(known.name)->defaults) {
    if (!call.has(name) || value_of(call, name) == value) continue;
    fail<UnsupportedError>("attribute '{}' is supported only as {}, not {}", name, value,
                           value_of(call, name));
  }
  return known.import(call);
}

Items import_as(Call call, std::string_view name, const Exprs& inputs) {
  const Entry* entry = find_entry(name);
  if (entry == nullptr) fail("internal error: there is no operator {}", name);
  call.items() = {inputs.begin(), inputs.end()};
  return entry->known->import(call);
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
