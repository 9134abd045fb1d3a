#include "kernel.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tinforge/onnx.hpp"

namespace tinforge::ort {
namespace {

constexpr std::uintptr_t kAlignment = 16;

std::uintptr_t address_of(const Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data());
}

bool is_aligned(const Tensor& tensor) { return address_of(tensor) % kAlignment == 0; }

bool overlap(const Tensor& a, const Tensor& b) {
  return address_of(a) < address_of(b) + b.bytes() && address_of(b) < address_of(a) + a.bytes();
}

void copy_elements(const Tensor& source, Tensor target) {
  if (source.size() > 0) std::memcpy(target.data(), source.data(), source.bytes());
}

// The options name the model's inputs, of which a part has only some.
EngineOptions for_inputs_of(const onnx::GraphProto& graph, EngineOptions options) {
  const auto is_foreign = [&](const auto& entry) {
    return std::ranges::count(graph.input(), entry.first, &onnx::ValueInfoProto::name) == 0;
  };
  std::erase_if(options.input_shapes, is_foreign);
  for (Profile& profile : std::exchange(options.profiles, {})) {
    std::erase_if(profile, is_foreign);
    if (std::ranges::count(options.profiles, profile) == 0) options.profiles.push_back(profile);
  }
  return options;
}

}  // namespace

struct Kernel::Build {
  DeclaredShapes declared;
  Engine engine;
  bool shares_memory;
};

/// A context, and what its last run has prepared.
class Kernel::Worker {
 public:
  Worker(const Kernel& kernel, std::shared_ptr<const Build> build)
      : kernel_(kernel), build_(std::move(build)), context_(build_->engine.create_context()) {}

  const std::shared_ptr<const Build>& build() const { return build_; }
  bool has_run_at(const std::vector<Tensor>& inputs) const {
    return shapes_ && std::ranges::equal(*shapes_, inputs, {}, {}, &Tensor::shape);
  }

  void run(const std::vector<Tensor>& inputs, Ort::KernelContext call) {
    if (!has_run_at(inputs)) set_shapes(inputs);
    if (build_->shares_memory) {
      run_in_place(inputs, call);
      return;
    }
    TensorMap by_name;
    for (std::size_t i = 0; i < inputs.size(); ++i) by_name[kernel_.inputs_[i].name] = inputs[i];
    for (const auto& [name, result] : context_.run(by_name)) {
      Ort::UnownedValue value = host_output(call, name, result.type(), result.shape());
      copy_elements(result, {result.type(), result.shape(), value.GetTensorMutableRawData()});
    }
  }

 private:
  void set_shapes(const std::vector<Tensor>& inputs) {
    ShapeMap by_name;
    shapes_.emplace();
    for (std::size_t i = 0; i < inputs.size(); ++i)
      by_name[kernel_.inputs_[i].name] = shapes_->emplace_back(inputs[i].shape());
    if (build_->shares_memory) context_.set_input_shapes(by_name);
  }

  void run_in_place(const std::vector<Tensor>& inputs, Ort::KernelContext call) {
    std::size_t spares_used = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = kernel_.inputs_[i];
      const Tensor& input = inputs[i];
      void*& buffer = buffers_[port.name] = const_cast<void*>(input.data());
      if (can_use(input, call.GetInput(port.index))) continue;
      buffer = spare(spares_used++, input.bytes());
      context_.copy(buffer, input.data(), input.bytes());
    }
    std::vector<std::pair<void*, Tensor>> detours;
    const auto allocate = [&](const std::string& name, DataType type, const auto& shape) {
      Ort::UnownedValue value = host_output(call, name, type, shape);
      Tensor output(type, shape, value.GetTensorMutableRawData());
      // With IOBinding, an output may even be in the memory of an input.
      const auto is_hit = [&](const Tensor& input) { return overlap(input, output); };
      if (can_use(output, value) && std::ranges::none_of(inputs, is_hit)) return output.data();
      return detours.emplace_back(spare(spares_used++, output.bytes()), output).first;
    };
    context_.enqueue(buffers_, kernel_.are_on_gpu_ ? call.GetGPUComputeStream() : nullptr,
                     std::cref(allocate));
    context_.check();
    for (auto& [result, output] : detours) context_.copy(output.data(), result, output.bytes());
  }

  // What comes from a node on the CPU stays in host memory, wherever the provider's tensors are.
  bool can_use(const Tensor& tensor, const auto& value) const {
    return is_aligned(tensor) &&
           (!kernel_.are_on_gpu_ ||
            value.GetTensorMemoryInfo().GetDeviceType() == OrtMemoryInfoDeviceType_GPU);
  }

  void* spare(std::size_t index, std::size_t bytes) {
    if (index == spares_.size()) spares_.emplace_back();
    auto& [size, memory] = spares_[index];
    if (!memory || size < bytes) memory = context_.allocate(bytes), size = bytes;
    return memory.get();
  }

  Ort::UnownedValue host_output(Ort::KernelContext call, const std::string& name, DataType type,
                                const std::vector<std::int64_t>& shape) const {
    const Port& port = *std::ranges::find(kernel_.outputs_, name, &Port::name);
    if (type != port.type) {
      throw ModelError("'" + name + "' is " + std::string(name_of(type)) +
                       ", but ONNX Runtime expects " + std::string(name_of(port.type)));
    }
    return call.GetOutput(port.index, shape);
  }

  const Kernel& kernel_;
  std::shared_ptr<const Build> build_;
  std::vector<std::pair<std::size_t, std::shared_ptr<void>>> spares_;
  Context context_;
  std::optional<Shapes> shapes_;
  Context::Buffers buffers_;
};

Kernel::Kernel(Part part, Ort::ConstNode fused, const EngineOptions& options, bool are_on_gpu,
               std::function<void(const std::string&)> log)
    : OrtNodeComputeInfo{ORT_API_VERSION},
      part_(std::move(part)),
      options_(for_inputs_of(part_.model.graph(), options)),
      are_on_gpu_(are_on_gpu),
      log_(std::move(log)) {
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void* /*state*/, OrtKernelContext* call) {
    return guarded([&] { static_cast<Kernel*>(self)->compute(Ort::KernelContext(call)); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};

  // The fused node has its ports in an order of its own.
  const auto match = [](const auto& values, const std::vector<Ort::ConstValueInfo>& of_node) {
    std::unordered_map<std::string, std::size_t> indices;
    for (std::size_t i = 0; i < of_node.size(); ++i) indices[of_node[i].GetName()] = i;
    std::vector<Port> ports;
    for (const onnx::ValueInfoProto& value : values) {
      if (!indices.contains(value.name()))
        throw ModelError("the fused node lacks '" + value.name() + "'");
      const DataType type = type_of_onnx_code(value.type().tensor_type().elem_type());
      ports.push_back({value.name(), type, indices.at(value.name())});
    }
    return ports;
  };
  inputs_ = match(part_.model.graph().input(), fused.GetInputs());
  outputs_ = match(part_.model.graph().output(), fused.GetOutputs());

  // The host frees its weights, and an engine reads them again whenever it specialises.
  for (auto& [location, bytes] : part_.external_data) {
    const Tensor own(bytes.type(), bytes.shape());
    copy_elements(bytes, own);
    bytes = own;
  }
  const DeclaredShapes declared(part_.model.graph(), options_);
  if (declared.is_complete()) build_ = open(declared);
}

Kernel::~Kernel() = default;

std::shared_ptr<const Kernel::Build> Kernel::open(const DeclaredShapes& declared) const {
  onnx::ModelProto model = part_.model;
  declared.write_to(*model.mutable_graph());
  const std::string bytes = model.SerializeAsString();
  const Engine engine = open_engine_in_memory({bytes, part_.external_data}, options_);
  const EngineInfo info = engine.info();
  const CacheReport& cache = engine.cache_report();
  log_("Tinforge runs " + std::to_string(info.nodes) + " nodes on " + info.device + " in " +
       std::string(name_of(info.precision)) + "; " +
       (cache.status == CacheStatus::hit ? "cache hit" : "built, as " + cache.reason));
  return std::make_shared<const Build>(declared, engine,
                                       are_on_gpu_ || !info.device.starts_with("cuda"));
}

void Kernel::compute(Ort::KernelContext call) {
  std::vector<Tensor> inputs;
  inputs.reserve(inputs_.size());
  for (const Port& port : inputs_) {
    const Ort::ConstValue value = call.GetInput(port.index);
    inputs.emplace_back(port.type, value.GetTensorTypeAndShapeInfo().GetShape(),
                        const_cast<void*>(value.GetTensorRawData()));
  }

  std::unique_ptr<Worker> worker;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Build> current = build_;
  if (!idle_.empty()) {
    worker = std::move(idle_.back());
    idle_.pop_back();
  }
  lock.unlock();

  if (!worker || !worker->has_run_at(inputs)) {
    Shapes shapes;
    for (const Tensor& input : inputs) shapes.push_back(input.shape());
    DeclaredShapes declared =
        current ? current->declared : DeclaredShapes(part_.model.graph(), options_);
    if (declared.widen(shapes)) worker = std::make_unique<Worker>(*this, open(declared));
    if (!worker) worker = std::make_unique<Worker>(*this, current);
  }
  // A run that fails takes its worker along, and so a bad input widens nothing.
  worker->run(inputs, call);

  lock.lock();
  if (build_ == current && worker->build() != current) {
    build_ = worker->build();
    idle_.clear();
  }
  if (worker->build() == build_) idle_.push_back(std::move(worker));
}

}  // namespace tinforge::ort
