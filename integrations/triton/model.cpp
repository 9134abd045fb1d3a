#include "model.hpp"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>

#include "tinforge/batching.hpp"
#include "tinforge/option_text.hpp"

namespace tinforge::triton {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using OwnedMessage = std::unique_ptr<Message, decltype(&TRITONSERVER_MessageDelete)>;

constexpr std::string_view kAssumption = "assume_independent_rows";

Json json_of(Message* message) {
  const char* text = nullptr;
  std::size_t size = 0;
  check(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  return Json::parse(text, text + size);
}

Json config_of(ModelHandle* model) {
  Message* message = nullptr;
  check(TRITONBACKEND_ModelConfig(model, kConfigVersion, &message));
  return json_of(OwnedMessage(message, TRITONSERVER_MessageDelete).get());
}

void set_config(ModelHandle* model, const Json& config) {
  const std::string text = config.dump();
  Message* message = nullptr;
  check(TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size()));
  const OwnedMessage owned(message, TRITONSERVER_MessageDelete);
  check(TRITONBACKEND_ModelSetConfig(model, kConfigVersion, message));
}

int default_batch_size(ModelHandle* model) {
  Backend* backend = nullptr;
  Message* message = nullptr;
  check(TRITONBACKEND_ModelBackend(model, &backend));
  check(TRITONBACKEND_BackendConfig(backend, &message));
  return std::stoi(json_of(message).value("/cmdline/default-max-batch-size"_json_pointer, "0"));
}

std::string find_file(ModelHandle* model, const std::string& named) {
  int kind = 0;
  const char* root = nullptr;
  std::uint64_t version = 0;
  check(TRITONBACKEND_ModelRepository(model, &kind, &root));
  check(TRITONBACKEND_ModelVersion(model, &version));
  const fs::path folder = fs::path(root) / std::to_string(version);
  if (!named.empty()) return folder / named;
  if (!fs::exists(folder / "model.engine")) return folder / "model.onnx";
  if (!fs::exists(folder / "model.onnx")) return folder / "model.engine";
  throw InputError("'" + folder.string() +
                   "' has both model.onnx and model.engine: name one in default_model_filename");
}

std::string type_in_config(const TensorSpec& spec) {
  return std::string("TYPE_") + triton_name_of(spec.type.value());
}

Json describe(const TensorSpec& spec, bool has_batches) {
  if (!spec.type || !spec.shape || (has_batches && spec.shape->empty()))
    throw InputError("the model does not give the shape of '" + spec.name + "': config.pbtxt must");
  Json port = {{"name", spec.name}, {"data_type", type_in_config(spec)}, {"dims", Json::array()}};
  for (std::size_t axis = has_batches ? 1 : 0; axis < spec.shape->size(); ++axis)
    port["dims"].push_back((*spec.shape)[axis].size);
  // Triton has no scalars, so clients see an axis of 1.
  if (!port["dims"].empty()) return port;
  port["dims"].push_back(1);
  if (has_batches) port["reshape"]["shape"] = Json::array();
  return port;
}

void complete_ports(Json& config, const Signature& signature, bool joins_requests) {
  const bool has_batches = config.value("max_batch_size", 0) > 0;
  Json& inputs = config["input"];
  for (const TensorSpec& spec : signature.inputs) {
    if (std::ranges::any_of(inputs, [&](const Json& one) { return one.at("name") == spec.name; }))
      continue;
    inputs.push_back(describe(spec, has_batches));
    // The scheduler would end a batch at each change of shape. The instance sorts by shape.
    const Json& sizes = inputs.back()["dims"];
    if (joins_requests && std::ranges::count(sizes, Json(-1)) > 0)
      inputs.back()["allow_ragged_batch"] = true;
  }
  if (!config["output"].empty()) return;
  for (const TensorSpec& spec : signature.outputs)
    config["output"].push_back(describe(spec, has_batches));
}

void check_ports(const Json& ports, const std::vector<TensorSpec>& specs, const std::string& role) {
  for (const Json& port : ports) {
    const std::string name = port.at("name");
    const auto spec = std::ranges::find(specs, name, &TensorSpec::name);
    if (spec == specs.end()) throw InputError("the model has no " + role + " '" + name + "'");
    if (spec->type && port.at("data_type") != type_in_config(*spec))
      throw InputError(role + " '" + name + "' must be " + type_in_config(*spec));
  }
}

}  // namespace

const char* triton_name_of(DataType type) {
  using enum DataType;
  switch (type) {
    case boolean: return "BOOL";
    case int8: return "INT8";
    case int16: return "INT16";
    case int32: return "INT32";
    case int64: return "INT64";
    case uint8: return "UINT8";
    case uint16: return "UINT16";
    case uint32: return "UINT32";
    case uint64: return "UINT64";
    case float16: return "FP16";
    case bfloat16: return "BF16";
    case float32: return "FP32";
    case float64: return "FP64";
    default: throw UnsupportedError("Triton has no type for " + std::string(name_of(type)));
  }
}

Model::Model(ModelHandle* handle) {
  Json config = config_of(handle);
  path_ = find_file(handle, config.value("default_model_filename", ""));
  bool assumes_rows = false;
  for (const auto& [name, value] : config["parameters"].items()) {
    const std::string text = value.at("string_value");
    if (name != kAssumption) {
      set_option_from_text(options_, name, text);
    } else if (text == "true" || text == "false") {
      assumes_rows = text == "true";
    } else {
      throw InputError(name + " must be true or false");
    }
  }
  const std::string kind = config.value("/instance_group/0/kind"_json_pointer, "");
  const Engine engine = engine_for(kind == "KIND_CPU"   ? InstanceKind::cpu
                                   : kind == "KIND_GPU" ? InstanceKind::gpu
                                                        : InstanceKind(),
                                   config.value("/instance_group/0/gpus/0"_json_pointer, 0));

  bool may_complete = false;
  check(TRITONBACKEND_ModelAutoCompleteConfig(handle, &may_complete));
  // Whether listed shapes have a batch axis is for their author to say.
  const bool is_blank = may_complete && config["input"].empty() && config["output"].empty();
  const int given_size = config.value("max_batch_size", 0);
  const int size = given_size == 0 && is_blank ? default_batch_size(handle) : given_size;
  const auto obstacle = size > 0 && !assumes_rows ? find_batching_obstacle(engine) : std::nullopt;
  joins_requests = size > 0 && !obstacle;
  has_batches = joins_requests || given_size > 0;
  if (obstacle) {
    const std::string name = config.value("name", "");
    log(Severity::warning, ("'" + name + "' runs each request alone, as " + *obstacle).c_str());
  }

  if (may_complete) {
    config["max_batch_size"] = has_batches ? size : 0;
    complete_ports(config, engine.signature(), joins_requests);
    if (joins_requests && !config.contains("dynamic_batching") &&
        !config.contains("sequence_batching"))
      config["dynamic_batching"] = Json::object();
    set_config(handle, config);
  }
  check_ports(config["input"], engine.signature().inputs, "input");
  check_ports(config["output"], engine.signature().outputs, "output");
  if (config["input"].size() != engine.signature().inputs.size())
    throw InputError("config.pbtxt must list each of the model's inputs");
}

Engine Model::engine_for(InstanceKind kind, int gpu) {
  EngineOptions options = options_;
  if (options.device.empty() && kind == InstanceKind::cpu) options.device = "cpu";
  if (options.device.empty() && kind == InstanceKind::gpu)
    options.device = "cuda:" + std::to_string(gpu);
  const std::scoped_lock lock(mutex_);
  if (!engines_.contains(options.device))
    engines_.emplace(options.device, open_engine(path_, options));
  return engines_.at(options.device);
}

}  // namespace tinforge::triton
