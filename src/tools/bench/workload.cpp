#include "tools/bench/workload.hpp"

#include "tinforge/error.hpp"

namespace tinforge {

Workload::Workload(std::shared_ptr<Executor> executor, std::vector<Tensor> inputs)
    : executor_(std::move(executor)),
      host_inputs_(std::move(inputs)),
      outputs_(executor_->plan().graph.outputs.size()) {
  for (const Tensor& input : host_inputs_) {
    input_memory_.push_back(executor_->plan().backend->allocate(input.bytes()));
    inputs_.push_back({input_memory_.back().get(), input.shape()});
  }
  upload();
  enqueue();
  executor_->finish();
}

Workload::~Workload() {
  try {
    executor_->queue().synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device has no work left.
  }
}

Sizes Workload::sizes() const {
  std::vector<Ints> shapes;
  shapes.reserve(inputs_.size());
  for (const DeviceTensor& input : inputs_) shapes.push_back(input.shape);
  return bind_input_sizes(executor_->plan(), shapes);
}

void Workload::upload() {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    executor_->queue().copy(inputs_[i].data, host_inputs_[i].data(), host_inputs_[i].bytes());
  }
}

void Workload::enqueue() {
  executor_->enqueue(inputs_,
                     [this](int port, const Ints& shape) { return output_address(port, shape); });
}

void Workload::download() {
  for (Output& output : outputs_) {
    output.on_host.resize(output.capacity);
    executor_->queue().copy(output.on_host.data(), output.memory.get(), output.bytes);
  }
}

void* Workload::output_address(int port, const Ints& shape) {
  const Plan& plan = executor_->plan();
  Output& output = outputs_[port];
  output.bytes = element_count(shape) * size_of(plan.graph.outputs[port].type.dtype);
  if (!output.memory || output.bytes > output.capacity) {
    executor_->queue().synchronize();
    output.memory = plan.backend->allocate(output.bytes);
    output.capacity = output.bytes;
  }
  return output.memory.get();
}

}  // namespace tinforge
