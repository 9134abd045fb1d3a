// Opens a model's folder, whatever form it holds.
#include "generation/generator.hpp"

#include "jit/engine_core.hpp"

namespace tinforge {
namespace generation {
namespace {

using Path = std::filesystem::path;

// The generator makes these itself, or has several engines that would each need their own.
void refuse_engine_options(const EngineOptions& options) {
  const TacticOptions& tactics = options.tactics;
  for (const auto& [name, is_given] : std::initializer_list<std::pair<const char*, bool>>{
           {"input_shapes", !options.input_shapes.empty()},
           {"profiles", !options.profiles.empty()},
           {"signature", options.signature.has_value()},
           {"graph_version", !options.graph_version.empty()},
           {"weights", !options.weights.empty()},
           {"quantization", options.quantization != Quantization::none},
           {"guard_inputs", static_cast<bool>(options.guard.samples)},
           {"load_tactics", !tactics.load_tactics.empty()},
           {"save_tactics", !tactics.save_tactics.empty()}}) {
    if (is_given) fail<InputError>("a generator does not take the option {}", name);
  }
}

std::optional<Path> find_onnx_decoder(const Path& folder) {
  for (const Path& place : {folder, folder / "onnx"}) {
    for (const char* name : {"decoder_model_merged.onnx", "model.onnx"}) {
      if (exists(place / name)) return place / name;
    }
  }
  return std::nullopt;
}

// The first configuration that has each list gives it.
void read_token_lists(ModelFacts& facts, const std::vector<Config>& configs) {
  for (const auto& [key, list] : {std::pair("eos_token_id", &facts.stop_tokens),
                                  {"suppress_tokens", &facts.suppressed},
                                  {"begin_suppress_tokens", &facts.suppressed_first}}) {
    const auto found =
        std::ranges::find_if(configs, [&](const Config& one) { return one.has(key); });
    if (found != configs.end()) *list = found->tokens(key);
  }
}

Model open_model(const Path& folder, const GeneratorOptions& options) {
  std::error_code unreadable;
  if (!is_directory(folder, unreadable)) fail<FileError>("'{}' is not a folder", folder.string());
  if (exists(folder / "genai_config.json")) {
    const Config config = Config::read(folder / "genai_config.json");
    const Config section = config.section("model");
    Model model = open_genai_export(folder, config, options);
    model.facts.family = section.text("type", "");
    read_token_lists(model.facts, {section});
    return model;
  }
  const Config config = Config::read(folder / "config.json");
  std::vector<Config> configs{config};
  if (exists(folder / "generation_config.json"))
    configs.insert(configs.begin(), Config::read(folder / "generation_config.json"));
  const bool has_checkpoint =
      exists(folder / "model.safetensors") || exists(folder / "model.safetensors.index.json");
  const std::optional<Path> file = find_onnx_decoder(folder);
  Model model = file && !has_checkpoint ? open_optimum_export(*file, config, options)
                                        : open_checkpoint(folder, config, options);
  model.facts.family = config.text("model_type", "");
  read_token_lists(model.facts, configs);
  return model;
}

}  // namespace

Lane::Lane(const Model& model, SamplingEngines& engines)
    : queue(core_of(model.engine)->backend().create_queue()),
      reader(core_of(model.engine)->backend().create_queue()),
      chosen(core_of(model.engine)->backend().create_event()),
      decoder(model.create_decoder(*queue)),
      sampler(engines, core_of(model.engine)->backend(), *queue) {}

}  // namespace generation

GeneratorCore::GeneratorCore(generation::Model model, const EngineOptions& options)
    : model_(std::move(model)),
      samplers_(model_.facts, options, core_of(model_.engine)->backend().info().name) {}

std::unique_ptr<generation::Lane> GeneratorCore::take_lane() {
  if (const std::scoped_lock lock(mutex_); idle_) return std::move(idle_);
  return std::make_unique<generation::Lane>(model_, samplers_);
}

void GeneratorCore::give_back(std::unique_ptr<generation::Lane> lane) {
  const std::scoped_lock lock(mutex_);
  idle_ = std::move(lane);
}

const GeneratorInfo& Generator::info() const { return core_->model().facts; }
const Engine& Generator::engine() const { return core_->model().engine; }

Generator open_generator(const std::string& folder, const GeneratorOptions& options) {
  generation::refuse_engine_options(options.engine);
  if (options.batch_size < 1)
    fail<InputError>("the batch size must be positive, not {}", options.batch_size);
  return Generator(
      std::make_shared<GeneratorCore>(generation::open_model(folder, options), options.engine));
}

}  // namespace tinforge
