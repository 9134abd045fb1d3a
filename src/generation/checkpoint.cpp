// Opens a checkpoint's engines: finds its family, chooses its types, and gives the decoder a
// profile for steps and one for prompts, which share its weights.
#include <fmt/ranges.h>

#include <algorithm>
#include <random>

#include "base/convert.hpp"
#include "engine/open.hpp"
#include "formats/safetensors.hpp"
#include "frontend/builder/recorder.hpp"
#include "generation/cached_decoder.hpp"
#include "generation/network.hpp"

namespace tinforge::generation {
namespace {

// The tokens that a run reads. Fewer leave the device idle, and more only take memory.
constexpr std::int64_t kChunkOnCpu = 256;
constexpr std::int64_t kChunkOnGpu = 2048;
constexpr std::int64_t kTunedCapacity = 2048;
constexpr std::int64_t kTunedSource = 256;
constexpr std::int64_t kGuardedSequences = 4;
constexpr std::int64_t kGuardedTokens = 16;

Family find_family(const Config& config) {
  std::vector<Family> families = decoder_families();
  std::ranges::copy(encoder_decoder_families(), std::back_inserter(families));
  const std::string name = config.text("model_type");
  const auto found = std::ranges::find(families, name, &Family::name);
  if (found != families.end()) return *found;
  fail<UnsupportedError>(
      "the architecture '{}' is not supported from safetensors; these are: {}. An export of "
      "optimum or onnxruntime-genai may be of any",
      name, fmt::join(families | std::views::transform(&Family::name), ", "));
}

std::string find_weights(const std::filesystem::path& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (std::filesystem::exists(folder / name)) return folder / name;
  }
  fail<FileError>("'{}' has no model.safetensors, model.safetensors.index.json or ONNX decoder",
                  folder.string());
}

// That of most of its bytes.
DataType own_type(const TensorMap& tensors) {
  std::map<DataType, std::size_t> bytes{{DataType::float32, 0}};
  for (const auto& [name, tensor] : tensors) {
    if (is_float(tensor.type()))
      bytes[is_half(tensor.type()) ? tensor.type() : DataType::float32] += tensor.bytes();
  }
  return std::ranges::max_element(bytes, {}, &decltype(bytes)::value_type::second)->first;
}

// A checkpoint's own 16 bits are no lower precision. Any others are the guard's to check, on a
// graph in float32.
void choose_types(Checkpoint& checkpoint, EngineOptions& options, bool is_on_gpu) {
  const DataType own = own_type(checkpoint.tensors);
  const Precision asked = options.precision;
  checkpoint.cache_type = asked == Precision::fp16                   ? DataType::float16
                          : asked == Precision::bf16                 ? DataType::bfloat16
                          : is_on_gpu && !options.precision.is_set() ? own
                                                                     : DataType::float32;
  if (checkpoint.cache_type != own) return;
  checkpoint.type = own;
  options.precision = Precision::fp32;
}

Ports inputs_of(const GraphFunction& define) {
  const auto recorder = std::make_shared<GraphRecorder>(EngineOptions());
  GraphBuilder builder(recorder);
  define(builder);
  return signature_of(recorder->finish()).inputs;
}

ShapeMap shapes_at(const Ports& inputs, const Sizes& sizes) {
  ShapeMap shapes;
  for (const auto& input : inputs) shapes[input.name] = evaluate(input.shape.value(), sizes);
  return shapes;
}

Sizes decoder_sizes(std::int64_t batch, std::int64_t tokens, std::int64_t capacity,
                    std::int64_t source) {
  return {{"batch", batch}, {"tokens", tokens}, {"capacity", capacity}, {"source", source}};
}

// With `is_for_steps`, the tokens, and a batch of one, are fixed sizes in the plan.
Profile profile_of(const Ports& inputs, const Sizes& tuned, bool is_for_steps) {
  Profile profile;
  for (const auto& [name, type, shape] : inputs) {
    ShapeRange& range = profile[name];
    range.opt = evaluate(shape.value(), tuned);
    if (!is_for_steps) continue;
    range.min = evaluate(shape.value(), decoder_sizes(1, 1, 1, 1));
    const std::int64_t batch = tuned.at("batch");
    const std::int64_t longest = kMaxElements / element_count(range.min) / batch;
    range.max = evaluate(shape.value(), decoder_sizes(batch, 1, longest, longest));
  }
  return profile;
}

// Seeded prompts at the start of empty caches. Generated lengths would be out of range.
SampleSource guard_inputs_of(const Ports& inputs, const ModelFacts& facts) {
  return [inputs, facts](const std::function<void(const TensorMap&)>& take) {
    const std::int64_t tokens = std::min(kGuardedTokens, facts.context_length);
    const ShapeMap shapes =
        shapes_at(inputs, decoder_sizes(kGuardedSequences, tokens, tokens, tokens));
    std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): it is part of the key.
    TensorMap sample;
    for (const auto& [name, type, shape] : inputs) {
      std::vector<double> values(element_count(shapes.at(name)));
      for (double& value : values) {
        if (name == port::kIds) value = static_cast<double>(random() % facts.vocabulary);
        if (name == port::kSourceLengths) value = static_cast<double>(tokens);
        if (name == port::kFeatures || name.starts_with(port::kSource))
          value = std::ldexp(static_cast<double>(random() >> 40), -23) - 1;
      }
      sample[name] = float_tensor(type.value(), shapes.at(name), values);
    }
    take(sample);
  };
}

}  // namespace

Model open_checkpoint(const std::filesystem::path& folder, const Config& config,
                      const GeneratorOptions& options) {
  const Family family = find_family(config);
  ModelFacts facts = family.describe(config);
  check_quantization(config);
  Checkpoint checkpoint{config, find_weights(folder)};
  checkpoint.tensors = load_safetensors({checkpoint.weights_path}).tensors;
  EngineOptions common = options.engine;
  const std::shared_ptr<Backend> device = open_backend(device_of(common), common.threads);
  const bool is_on_gpu = !device->info().uses_host_memory;
  choose_types(checkpoint, common, is_on_gpu);
  if (is_on_gpu) common.knobs.try_emplace("weight_packings", "1");
  if (common.name.empty()) common.name = std::filesystem::weakly_canonical(folder);

  const std::int64_t chunk = std::min(is_on_gpu ? kChunkOnGpu : kChunkOnCpu, facts.context_length);
  const std::int64_t capacity = std::min(kTunedCapacity, facts.context_length);
  const std::int64_t source =
      facts.feature_shape.empty() ? kTunedSource : facts.feature_shape[1] / 2;
  const auto open = [&](void (*write)(Network&)) {
    const GraphFunction define = [&](GraphBuilder& builder) {
      Network network(builder, checkpoint);
      write(network);
    };
    const Ports inputs = inputs_of(define);
    EngineOptions own = common;
    const bool is_lowered = own.precision != Precision::fp32 || own.weight_bits != 0;
    if (is_lowered && own.guard.enabled) own.guard.samples = guard_inputs_of(inputs, facts);
    if (write == family.encoder) {
      own.input_shapes = shapes_at(inputs, decoder_sizes(1, 1, 1, source));
    } else {
      const Sizes step = decoder_sizes(options.batch_size, 1, capacity, source);
      own.profiles = {profile_of(inputs, decoder_sizes(1, chunk, capacity, source), false)};
      // The CPU's quantised matmul suits any number of rows, and each profile takes time to load.
      if (is_on_gpu || (own.weight_bits == 0 && !config.has("quantization_config")))
        own.profiles.insert(own.profiles.begin(), profile_of(inputs, step, true));
    }
    return open_engine(define, own);
  };
  CheckpointEngines engines{open(family.decoder), std::nullopt, chunk};
  if (family.encoder != nullptr) engines.encoder = open(family.encoder);
  return {engines.decoder, facts,
          [engines, facts](Queue& queue) { return make_cached_decoder(engines, facts, queue); }};
}

}  // namespace tinforge::generation
