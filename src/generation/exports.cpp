// Decoders that optimum or onnxruntime-genai has exported. A State carries their caches on the
// device, and each sequence has one of its own, so none is padded. GroupQueryAttention's caches
// have a fixed capacity and are updated in place; any others grow with each run.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include "base/convert.hpp"
#include "engine/open.hpp"
#include "frontend/onnx/edit/model.hpp"
#include "generation/model.hpp"
#include "jit/engine_core.hpp"
#include "tinforge/state.hpp"

namespace tinforge::generation {
namespace {

// An export gives the logits of every token that it reads, so this bounds their memory.
constexpr std::int64_t kExportChunk = 256;
constexpr std::int64_t kUnstatedContextLength = 1 << 20;

struct ExportPorts {
  std::string ids = "input_ids";
  std::string mask = "attention_mask";
  std::string positions = "position_ids";
  std::string has_past = "use_cache_branch";
  std::string logits = "logits";
  std::map<std::string, std::string> carried;
  /// Of a cache [1, heads, 0, head size], where the file gives them only as names. 0 if unknown.
  std::int64_t heads = 0;
  std::int64_t head_size = 0;
  std::int64_t vocabulary = 0;
  bool shares_buffers = false;
  /// The empty caches.
  TensorMap first;
};

const TensorSpec* find_port(const std::vector<TensorSpec>& specs, const std::string& name) {
  const auto found = std::ranges::find(specs, name, &TensorSpec::name);
  return found == specs.end() ? nullptr : &*found;
}

// [1, heads, capacity, head size], with zeros after each head's tokens.
Tensor with_capacity(const Tensor& cache, std::int64_t capacity) {
  const Ints& shape = cache.shape();
  Tensor larger(cache.type(), {1, shape[1], capacity, shape[3]});
  for (std::int64_t head = 0; head < shape[1] && cache.size() > 0; ++head) {
    std::memcpy(static_cast<std::byte*>(larger.data()) + head * (larger.bytes() / shape[1]),
                static_cast<const std::byte*>(cache.data()) + head * (cache.bytes() / shape[1]),
                std::min(cache.bytes(), larger.bytes()) / shape[1]);
  }
  return larger;
}

class ExportedDecoder final : public Decoder {
 public:
  ExportedDecoder(Engine engine, ExportPorts ports, Queue& queue)
      : engine_(std::move(engine)), ports_(std::move(ports)), queue_(queue) {}

  void reserve(std::int64_t batch, std::int64_t capacity) override {
    while (std::ssize(states_) < batch) {
      State& state = states_.emplace_back(engine_, ports_.carried);
      for (const auto& [name, empty] : ports_.first) state.set(name, empty);
    }
    lengths_.resize(batch);
    if (!ports_.shares_buffers) return;
    try {
      for (State& state : states_) {
        for (const auto& [name, empty] : ports_.first)
          state.set(name, with_capacity(state.get(name), capacity));
      }
    } catch (const DeviceError& error) {
      fail<DeviceError>("the cache for {} tokens is too large for the device ({}); ask for fewer",
                        batch * capacity, error.what());
    }
    std::ranges::fill(lengths_, capacity);
  }

  std::int64_t read(int row, std::span<const std::int64_t> ids, std::int64_t start,
                    void* logits) override {
    const std::int64_t count = std::min(std::ssize(ids), kExportChunk);
    Ints positions(count);
    std::iota(positions.begin(), positions.end(), start);
    TensorMap inputs;
    const auto give = [&](const std::string& name, Ints shape, const Ints& values) {
      if (const TensorSpec* spec = find_port(engine_.signature().inputs, name))
        inputs[name] = integer_tensor(spec->type.value(), std::move(shape), values);
    };
    give(ports_.ids, {1, count}, {ids.begin(), ids.begin() + count});
    if (!ports_.shares_buffers) lengths_[row] = start + count;
    Ints mask(start + count, 1);
    mask.resize(lengths_[row]);
    give(ports_.mask, {1, lengths_[row]}, mask);
    give(ports_.positions, {1, count}, positions);
    give(ports_.has_past, {1}, {start > 0 ? 1 : 0});
    const Tensor all = states_[row].run(inputs).at(ports_.logits);
    if (all.size() == 0 || all.shape().empty() || all.shape().back() != ports_.vocabulary) {
      fail<ModelError>("the logits have shape {}, but the vocabulary has {} tokens",
                       to_string(all.shape()), ports_.vocabulary);
    }
    const std::size_t bytes = ports_.vocabulary * size_of(all.type());
    queue_.copy(logits, static_cast<const std::byte*>(all.data()) + all.bytes() - bytes, bytes);
    queue_.synchronize();
    return count;
  }

  void clear() override {
    states_.clear();
    lengths_.clear();
  }

  std::size_t cache_bytes() const override {
    std::size_t token_bytes = 0;
    for (const auto& [name, empty] : ports_.first)
      token_bytes += empty.shape()[1] * empty.shape()[3] * size_of(empty.type());
    return (ports_.shares_buffers ? 1 : 2) * token_bytes *
           std::reduce(lengths_.begin(), lengths_.end());
  }

 private:
  Engine engine_;
  ExportPorts ports_;
  Queue& queue_;
  std::vector<State> states_;
  Ints lengths_;  ///< Of the caches.
};

Tensor empty_cache(const OnnxSignature::Port& input, const ExportPorts& ports) {
  const auto size = [&](int axis, std::int64_t otherwise) {
    const Dim& dim = input.shape.value()[axis];
    return dim.is_constant() ? dim.value() : otherwise;
  };
  if (!input.shape || input.shape->size() != 4 || size(2, 0) != 0 || size(1, ports.heads) == 0 ||
      size(3, ports.head_size) == 0) {
    fail<UnsupportedError>("the cache '{}' is not [batch, heads, any length, head size]",
                           input.name);
  }
  return {input.dtype.value(), {1, size(1, ports.heads), 0, size(3, ports.head_size)}};
}

// Whether a tensor only reaches GroupQueryAttention, as its inputs from `first` to `last`. The sum
// of a mask counts its tokens, but its shape may only stand for the total length, input 6.
bool only_feeds_attention(const edit::Graph& graph, const std::string& name, int first, int last,
                          int depth = 0) {
  constexpr int kLongestChain = 8;
  static const std::set<std::string> kCounting{"Cast",    "Gather", "ReduceMax", "ReduceSum",
                                               "Reshape", "Shape",  "Squeeze",   "Sub"};
  return std::ranges::all_of(graph.nodes, [&](const edit::Node& node) {
    const auto place = std::ranges::find(node.inputs, name) - node.inputs.begin();
    if (place == std::ssize(node.inputs)) return true;
    if (node.op == "GroupQueryAttention") return place >= first && place <= last;
    return last == 6 && depth < kLongestChain && kCounting.contains(node.op) &&
           node.outputs.size() == 1 &&
           only_feeds_attention(graph, node.outputs[0], node.is("Shape") ? 6 : first, 6, depth + 1);
  });
}

// Gives the mask the caches' length, by which the importer knows a shared buffer. That is right
// only if nothing else reads their shapes.
bool share_buffers(OnnxModel& file, const ExportPorts& ports) {
  edit::Model model = edit::from_onnx(file);
  edit::Graph& graph = model.graph;
  const auto has_subgraph = [](const edit::Node& node) {
    return std::ranges::any_of(node.attributes,
                               [](const auto& one) { return !one.graphs.empty(); });
  };
  const auto mask = std::ranges::find(graph.inputs, ports.mask, &edit::Declaration::name);
  if (mask == graph.inputs.end() || !mask->type.shape || mask->type.shape->size() != 2 ||
      std::ranges::any_of(graph.nodes, has_subgraph) ||
      !only_feeds_attention(graph, ports.mask, 5, 6) ||
      !std::ranges::all_of(ports.carried, [&](const auto& pair) {
        return only_feeds_attention(graph, pair.first, 3, 4);
      })) {
    return false;
  }
  mask->type.shape->at(1) = "capacity";
  for (edit::Declaration& input : graph.inputs) {
    if (ports.carried.contains(input.name)) input.type.shape.value().at(2) = "capacity";
  }
  file = edit::to_onnx(model);
  return true;
}

// `present_of` names the output that replaces an input, or gives nothing.
Model open_export(const std::filesystem::path& file, ExportPorts ports, ModelFacts facts,
                  const std::function<std::string(const std::string&)>& present_of,
                  EngineOptions options) {
  constexpr std::int64_t kTunedPast = 128;
  OnnxModel onnx = load_onnx(file);
  const OnnxSignature declared = signature_of(onnx);
  for (const OnnxSignature::Port& input : declared.inputs) {
    const std::string& name = input.name;
    if (const std::string present = present_of(name); !present.empty()) {
      ports.carried[name] = present;
      ports.first[name] = empty_cache(input, ports);
      (options.input_shapes[name] = ports.first[name].shape())[2] = kTunedPast;
    } else if (name == ports.ids || name == ports.positions || name == ports.mask) {
      options.input_shapes[name] = {1, name == ports.mask ? kTunedPast + 1 : 1};
    } else if (name != ports.has_past) {
      fail<UnsupportedError>("'{}' has the input '{}', which a text decoder does not",
                             file.string(), name);
    }
  }
  if (ports.carried.empty() || !options.input_shapes.contains(ports.ids)) {
    fail<UnsupportedError>(
        "'{}' takes no ids and cache; export it for the task text-generation-with-past",
        file.string());
  }
  ports.shares_buffers = share_buffers(onnx, ports);
  if (ports.shares_buffers) options.input_shapes[ports.mask] = {1, kTunedPast};
  const Engine engine(open_core({SourceKind::onnx, onnx}, file, options));
  const TensorSpec* logits = find_port(engine.signature().outputs, ports.logits);
  if (logits == nullptr || !logits->type || !is_float(*logits->type))
    fail<UnsupportedError>("'{}' has no float output '{}'", file.string(), ports.logits);
  facts.logits_type = *logits->type;
  if (logits->shape && !logits->shape->empty() && logits->shape->back().size > 0)
    facts.vocabulary = logits->shape->back().size;
  ports.vocabulary = facts.vocabulary;
  return {engine, facts, [engine, ports](Queue& queue) -> std::unique_ptr<Decoder> {
            return std::make_unique<ExportedDecoder>(engine, ports, queue);
          }};
}

}  // namespace

Model open_optimum_export(const std::filesystem::path& file, const Config& config,
                          const GeneratorOptions& options) {
  constexpr std::string_view kPast = "past_key_values.";
  if (config.flag("is_encoder_decoder", false))
    fail<UnsupportedError>("an encoder-decoder model needs its safetensors, not an ONNX export");
  const std::int64_t positions = config.size("n_positions", kUnstatedContextLength);
  const ModelFacts facts{{.vocabulary = config.size("vocab_size"),
                          .context_length = config.size("max_position_embeddings", positions)}};
  const auto present_of = [&](const std::string& input) {
    return input.starts_with(kPast) ? "present." + input.substr(kPast.size()) : "";
  };
  return open_export(file, {}, facts, present_of, options.engine);
}

Model open_genai_export(const std::filesystem::path& folder, const Config& genai_config,
                        const GeneratorOptions& options) {
  const Config model = genai_config.section("model");
  if (model.has("encoder"))
    fail<UnsupportedError>("an encoder-decoder model needs its safetensors, not an ONNX export");
  const Config decoder = model.section("decoder");
  const Config inputs = decoder.section("inputs");
  const Config outputs = decoder.section("outputs");
  ExportPorts ports;
  ports.ids = inputs.text("input_ids", ports.ids);
  ports.mask = inputs.text("attention_mask", ports.mask);
  ports.positions = inputs.text("position_ids", ports.positions);
  ports.logits = outputs.text("logits", ports.logits);
  ports.heads = decoder.size("num_key_value_heads");
  ports.head_size = decoder.size("head_size");
  // Names have "%d" in place of the layer's number.
  const auto present_of = [&](const std::string& input) -> std::string {
    for (const std::string part : {"key", "value"}) {
      const std::string past = inputs.text("past_" + part + "_names", "past_key_values.%d." + part);
      std::string present = outputs.text("present_" + part + "_names", "present.%d." + part);
      const std::size_t at = past.find("%d");
      if (at == std::string::npos || present.find("%d") == std::string::npos ||
          input.size() + 2 <= past.size() || !input.starts_with(past.substr(0, at)) ||
          !input.ends_with(past.substr(at + 2))) {
        continue;
      }
      return present.replace(present.find("%d"), 2, input, at, input.size() + 2 - past.size());
    }
    return "";
  };
  const ModelFacts facts{
      {.vocabulary = model.size("vocab_size"), .context_length = model.size("context_length")}};
  return open_export(folder / decoder.text("filename", "model.onnx"), ports, facts, present_of,
                     options.engine);
}

}  // namespace tinforge::generation
