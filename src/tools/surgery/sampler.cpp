#include "tools/surgery/sampler.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "engine/open.hpp"
#include "frontend/onnx/edit/extract.hpp"
#include "jit/context_core.hpp"
#include "tools/external/onnx_runtime.hpp"
#include "tools/session/feed.hpp"

namespace tinforge {
namespace {

OnnxModel smallest_model() {
  constexpr std::string_view kVersion8 = "\x08\x08";
  const edit::Declaration port{"x", {edit::kFloat32}};
  return edit::to_onnx({.graph = {.name = "probe", .inputs = {port}, .outputs = {port}},
                        .opsets = {{"", 13}},
                        .rest = std::string(kVersion8)});
}

bool has_crashed(OnnxRuntime& runtime) {
  try {
    runtime.load(smallest_model());
    return false;
  } catch (const Error&) {
    return true;
  }
}

bool is_beyond_onnx_runtime(std::string_view message) {
  return message.find("NOT_IMPLEMENTED") != std::string_view::npos ||
         message.find("Unsupported model IR version") != std::string_view::npos ||
         message.find("under development") != std::string_view::npos;
}

}  // namespace

Sampler::Sampler(edit::Names plugins) : plugins_(std::move(plugins)) {
  if (plugins_.empty()) start();
}

void Sampler::start() {
  onnx_runtime_.reset();
  try {
    auto started = std::make_unique<OnnxRuntime>();
    started->load(smallest_model());
    onnx_runtime_ = std::move(started);
  } catch (const Error& error) {
    log(LogLevel::debug, "Tinforge runs the model itself: {}", error.what());
  }
}

Sampler::~Sampler() = default;

TensorMap Sampler::run(const edit::Model& model, const TensorMap& inputs) {
  if (onnx_runtime_) {
    try {
      onnx_runtime_->load(edit::to_onnx(model));
      return onnx_runtime_->run(inputs).outputs;
    } catch (const Error& error) {
      if (has_crashed(*onnx_runtime_)) start();
      if (!is_beyond_onnx_runtime(error.what())) throw;
    }
  }
  return run_plainly(model, inputs, "cpu", plugins_);
}

std::string cause_in(std::string message) {
  // "[ONNXRuntimeError] : NUMBER : STATUS : TEXT"
  std::size_t start = message.find("[ONNXRuntimeError]");
  for (int field = 0; field < 3 && start != std::string::npos; ++field)
    start = message.find(" : ", start + 1);
  if (start == std::string::npos) return message;
  message.erase(0, start);
  std::ranges::replace(message, '"', '`');
  for (const std::string_view noise :
       {" : ", "This is an invalid model. ", "Error: ", "Failed to load model with error: ",
        "Exception caught: ", "Exception during loading: ", "\n"}) {
    for (std::size_t at = 0; (at = message.find(noise, at)) != std::string::npos;)
      message.erase(at, noise.size());
  }
  const auto drop_through_last = [&](bool applies, std::string_view mark) {
    const std::size_t at = message.rfind(mark);
    if (applies && at != std::string::npos) message.erase(0, at + mark.size());
  };
  drop_through_last(message.starts_with("Node ("), "[ShapeInferenceError]");
  drop_through_last(message.find(" onnxruntime::", message.find(".cc:")) != std::string::npos, ")");
  drop_through_last(message.starts_with("In Node, "), ", Error ");
  drop_through_last(true, "Status Message: ");
  return message;
}

TensorMap run_plainly(const edit::Model& model, const TensorMap& inputs, const std::string& device,
                      const edit::Names& plugins) {
  const EngineOptions plain{.device = device,
                            .optimization_level = 0,
                            .cache = {.mode = CacheMode::off},
                            .plugins = plugins};
  return ContextCore(open_core({SourceKind::onnx, edit::to_onnx(model)}, "", plain), std::nullopt)
      .run(inputs);
}

TensorMap sample_inputs(const edit::Model& model, const SessionOptions& data) {
  const std::vector<edit::Declaration> inputs = edit::true_inputs(model.graph);
  const OnnxSignature ports =
      signature_of(edit::to_onnx(edit::with_graph(model, {.inputs = inputs, .outputs = inputs})));
  SessionOptions lenient = forgiven(data, ports.inputs, false);
  lenient.generator = InputGenerator::random_state;
  lenient.coerces_inputs = true;
  if (const SampleSource given = given_inputs(lenient, ports)) return first_of(given);
  return random_state_inputs(lenient, ports.inputs, {}, 0);
}

TensorMap sample_tensors(edit::Model model, const edit::Names& names, const TensorMap& inputs) {
  edit::Names computed;
  for (const std::string& name : names) {
    if (!inputs.contains(name)) computed.push_back(name);
  }
  if (computed.empty()) return inputs;
  edit::set_outputs(model.graph, computed);
  edit::declare_like(model.graph, inputs);
  edit::forget_shapes(model.graph, [](const edit::Node&) { return true; });
  edit::remove_unused(model.graph);
  TensorMap values = Sampler().run(model, inputs);
  values.insert(inputs.begin(), inputs.end());
  return values;
}

}  // namespace tinforge
