// Opens the decoders that optimum or onnxruntime-genai has exported: finds their caches, and edits
// them to update those in place.
#include <algorithm>

#include "engine/open.hpp"
#include "generation/exported_decoder.hpp"
#include "jit/engine_core.hpp"

namespace tinforge::generation {
namespace {

using Path = std::filesystem::path;

// An export's masks grow with the square of the tokens that it reads at once.
constexpr std::int64_t kExportChunk = 256;
constexpr std::int64_t kLongestFirstChunk = 4096;
constexpr std::int64_t kUnstatedContextLength = 1 << 20;
constexpr std::int64_t kTunedPast = 128;

struct Layout {
  Export::Ports ports;
  /// Names the output that replaces an input, or gives nothing.
  std::function<std::string(const std::string&)> present_of;
  /// Of a cache [1, heads, 0, head size], where the file gives them only as names. 0 if unknown.
  std::int64_t heads = 0;
  std::int64_t head_size = 0;
  std::optional<Export::Source> source;
};

Tensor empty_cache(const OnnxSignature::Port& input, const Layout& layout) {
  const auto size = [&](int axis, std::int64_t otherwise) {
    const Dim& dim = input.shape.value()[axis];
    return dim.is_constant() ? dim.value() : otherwise;
  };
  if (!input.shape || input.shape->size() != 4 || size(2, 0) != 0 || size(1, layout.heads) == 0 ||
      size(3, layout.head_size) == 0) {
    fail<UnsupportedError>("the cache '{}' is not [batch, heads, any length, head size]",
                           input.name);
  }
  return {input.dtype.value(), {1, size(1, layout.heads), 0, size(3, layout.head_size)}};
}

std::shared_ptr<EngineCore> open_edited(const edit::Model& model, const Path& file,
                                        const EngineOptions& options,
                                        const EngineCore* sibling = nullptr) {
  // Each branch of a merged export lacks some of its inputs.
  EngineOptions own = options;
  std::erase_if(own.input_shapes, [&](const auto& pair) {
    return std::ranges::count(model.graph.inputs, pair.first, &edit::Declaration::name) == 0;
  });
  return open_core({SourceKind::onnx, edit::to_onnx(model)}, file, own, sibling);
}

// The branch of a merged export that reads a prompt, on the weights of the other.
Engine open_starter(edit::Model model, const Path& file, const Export::Ports& ports,
                    const TensorMap& empty_caches, EngineOptions options,
                    const EngineCore& decoder) {
  for (const std::string& name : {ports.ids, ports.positions, ports.mask})
    options.input_shapes[name] = {1, kTunedPast};
  for (const auto& [name, empty] : empty_caches) options.input_shapes[name] = empty.shape();
  options.knobs.try_emplace("weight_packings", "1");
  keep_last_logits(model.graph, ports.logits);
  return Engine(open_edited(model, file, options, &decoder));
}

bool is_of_source(const std::string& name) { return name.find("encoder") != std::string::npos; }

Model open_export(const Path& file, edit::Model model, const Layout& layout, ModelFacts facts,
                  EngineOptions options) {
  const Export::Ports& ports = layout.ports;
  Carried carried;
  Carried held;
  TensorMap first;
  // A branch for runs with a past may have been traced for one token, with no causal mask.
  bool is_merged = false;
  bool reads_one = layout.source.has_value();
  for (const OnnxSignature::Port& input : signature_of(edit::to_onnx(model)).inputs) {
    const std::string& name = input.name;
    if (layout.source && is_of_source(name)) {
      held[name] = "";
    } else if (const std::string present = layout.present_of(name); !present.empty()) {
      carried[name] = present;
      first[name] = empty_cache(input, layout);
      (options.input_shapes[name] = first[name].shape())[2] = kTunedPast;
    } else if (name == ports.ids || name == ports.positions || name == ports.mask) {
      options.input_shapes[name] = {1, name == ports.mask ? kTunedPast + 1 : 1};
      reads_one |=
          name == ports.ids && input.shape && !input.shape->empty() && input.shape->back() == 1;
    } else if (name == ports.has_past) {
      is_merged = true;
    } else {
      fail<UnsupportedError>("'{}' has the input '{}', which a text decoder does not",
                             file.string(), name);
    }
  }
  if (carried.empty() || !options.input_shapes.contains(ports.ids)) {
    fail<UnsupportedError>(
        "'{}' takes no ids and cache; export it for a task that ends in -with-past", file.string());
  }
  const IsKept is_kept = [&](const std::string& name) {
    return name == ports.logits ||
           std::ranges::any_of(carried, [&](const auto& pair) { return pair.second == name; });
  };
  std::optional<edit::Model> starting = is_merged ? std::optional(model) : std::nullopt;
  if (starting &&
      !(take_branch(starting->graph, false, is_kept) && take_branch(model.graph, true, is_kept))) {
    starting.reset();
  }
  Export::Caches caches = Export::Caches::copied;
  if (share_buffers(model.graph, ports.mask, carried)) {
    caches = Export::Caches::shared;
    options.input_shapes[ports.mask] = {1, kTunedPast};
  } else if (append_in_place(model.graph, carried)) {
    caches = Export::Caches::appended;
    options.input_shapes[kPastMarker] = {kTunedPast};
    for (const auto& [name, empty] : first) options.input_shapes[name][2] = 2 * kTunedPast;
  }
  keep_outputs(model.graph, is_kept);
  keep_last_logits(model.graph, ports.logits);
  const std::shared_ptr<EngineCore> core = open_edited(model, file, options);
  const Engine engine(core);
  const TensorSpec* logits = find_port(engine.signature().outputs, ports.logits);
  if (logits == nullptr || !logits->type || !is_float(*logits->type))
    fail<UnsupportedError>("'{}' has no float output '{}'", file.string(), ports.logits);
  facts.logits_type = *logits->type;
  if (logits->shape && !logits->shape->empty() && logits->shape->back().size > 0)
    facts.vocabulary = logits->shape->back().size;
  carried.merge(held);
  Export whole{.decoder = engine,
               .ports = ports,
               .carried = carried,
               .first = first,
               .caches = caches,
               .vocabulary = facts.vocabulary,
               .first_chunk = reads_one   ? 1
                              : is_merged ? kLongestFirstChunk
                                          : kExportChunk,
               .later_chunk = reads_one || is_merged ? 1 : kExportChunk,
               .source = layout.source};
  if (starting)
    whole.starter = open_starter(std::move(*starting), file, ports, first, options, *core);
  return {engine, facts, [whole](Queue& queue) { return make_exported_decoder(whole, queue); }};
}

// Leaves the decoder its branch for runs with a past, which also serves an empty one. Of the other
// branch only the projections stay, so that no weight is held twice.
Export::Source split_off_source(const Path& file, edit::Model& model,
                                const EngineOptions& options) {
  const Path encoder = file.parent_path() / "encoder_model.onnx";
  edit::Model projections = model;
  if (!exists(encoder) || !take_branch(projections.graph, false, is_of_source) ||
      !take_branch(model.graph, true, std::not_fn(is_of_source))) {
    fail<UnsupportedError>(
        "an encoder-decoder export needs encoder_model.onnx beside decoder_model_merged.onnx; "
        "export it for a task that ends in -with-past");
  }
  edit::Model encoding = edit::from_onnx(load_onnx(encoder));
  std::vector<edit::Declaration>& outputs = encoding.graph.outputs;
  outputs.resize(std::min<std::size_t>(outputs.size(), 1));
  return {Engine(open_edited(encoding, encoder, options)),
          Engine(open_edited(projections, file, options))};
}

void describe_source(const Engine& encoder, const Export::Ports& ports, const Config& config,
                     ModelFacts& facts) {
  if (find_port(encoder.signature().inputs, ports.features) != nullptr) {
    facts.source = ModelFacts::Source::features;
    facts.feature_shape = {config.size("num_mel_bins"), 2 * config.size("max_source_positions")};
    facts.context_length = config.size("max_target_positions");
  } else if (find_port(encoder.signature().inputs, ports.ids) != nullptr) {
    facts.source = ModelFacts::Source::tokens;
    facts.first_token = config.whole("decoder_start_token_id", config.whole("pad_token_id", 0));
  } else {
    fail<UnsupportedError>("the encoder takes neither '{}' nor '{}'", ports.ids, ports.features);
  }
}

}  // namespace

Model open_optimum_export(const Path& file, const Config& config, const GeneratorOptions& options) {
  // T5 states a number of positions, but its relative ones set no limit.
  const bool has_encoder = config.flag("is_encoder_decoder", false);
  const std::int64_t positions =
      has_encoder ? kUnstatedContextLength : config.size("n_positions", kUnstatedContextLength);
  ModelFacts facts{{.vocabulary = config.size("vocab_size"),
                    .context_length = config.size("max_position_embeddings", positions)}};
  Layout layout{.present_of = [](const std::string& input) {
    return input.starts_with(kPastPrefix)
               ? std::string(kPresentPrefix) + input.substr(kPastPrefix.size())
               : "";
  }};
  edit::Model model = edit::from_onnx(load_onnx(file));
  if (has_encoder) {
    layout.source = split_off_source(file, model, options.engine);
    describe_source(layout.source->encoder, layout.ports, config, facts);
  }
  return open_export(file, std::move(model), layout, facts, options.engine);
}

Model open_genai_export(const Path& folder, const Config& genai_config,
                        const GeneratorOptions& options) {
  const Config model = genai_config.section("model");
  if (model.has("encoder"))
    fail<UnsupportedError>("an encoder-decoder model needs its safetensors or optimum's export");
  const Config decoder = model.section("decoder");
  const Config inputs = decoder.section("inputs");
  const Config outputs = decoder.section("outputs");
  Layout layout;
  Export::Ports& ports = layout.ports;
  ports.ids = inputs.text("input_ids", ports.ids);
  ports.mask = inputs.text("attention_mask", ports.mask);
  ports.positions = inputs.text("position_ids", ports.positions);
  ports.logits = outputs.text("logits", ports.logits);
  layout.heads = decoder.size("num_key_value_heads");
  layout.head_size = decoder.size("head_size");
  // Names have "%d" in place of the layer's number.
  layout.present_of = [&](const std::string& input) -> std::string {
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
  const Path file = folder / decoder.text("filename", "model.onnx");
  return open_export(file, edit::from_onnx(load_onnx(file)), layout, facts, options.engine);
}

}  // namespace tinforge::generation
