#include "runtime/run_state.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "ir/printer.hpp"

namespace tinforge {

RunState::RunState(std::shared_ptr<Backend> backend)
    : backend_(std::move(backend)), queue_(backend_->create_queue()) {}

std::byte* RunState::reserve(Slot& slot, std::size_t bytes, std::size_t kept) {
  if (slot.memory && bytes <= slot.capacity) return static_cast<std::byte*>(slot.memory.get());
  // Growing by a share keeps a run of rising sizes from allocating at each of them.
  const std::size_t roomy = std::max<std::size_t>({bytes, slot.capacity + slot.capacity / 2, 1});
  Slot old = std::exchange(slot, {});
  if (was_captured_) {
    retired_.push_back(old.memory);
  } else if (old.memory && kept == 0) {
    queue_->synchronize();
    old = {};
  }
  try {
    slot = {backend_->allocate(roomy), roomy};
  } catch (const DeviceError&) {
    if (roomy <= bytes) throw;
    slot = {backend_->allocate(bytes), bytes};
  }
  if (kept > 0) {
    queue_->copy(slot.memory.get(), old.memory.get(), kept);
    queue_->synchronize();
  }
  return static_cast<std::byte*>(slot.memory.get());
}

std::byte* RunState::workspace(std::size_t bytes, bool depends_on_data) {
  if (given_workspace_ == nullptr || (depends_on_data && bytes > given_bytes_))
    return reserve(own_workspace_, bytes);
  if (bytes > given_bytes_) {
    fail<InputError>("these sizes need {} bytes of scratch memory, but {} were supplied", bytes,
                     given_bytes_);
  }
  return given_workspace_;
}

void RunState::use_workspace(void* memory, std::size_t bytes) {
  given_workspace_ = static_cast<std::byte*>(memory);
  given_bytes_ = bytes;
  if (memory == nullptr || was_captured_ || !own_workspace_.memory) return;
  queue_->synchronize();
  own_workspace_ = {};
}

std::int32_t RunState::add_fault_code(const Layer& layer) {
  layer_by_fault_code_.push_back(&layer);
  return static_cast<std::int32_t>(layer_by_fault_code_.size()) * kFaultKinds;
}

void RunState::finish() {
  queue_->synchronize();
  const std::int32_t code = std::exchange(*queue_->fault(), 0);
  if (code == 0) return;
  const Layer& layer = *layer_by_fault_code_.at(code / kFaultKinds - 1);
  const std::string place = describe_sources(layer.sources);
  const auto fault = static_cast<Fault>(code % kFaultKinds);
  if (fault == Fault::bad_index) fail<InputError>("an index is out of range in {}", place);
  if (fault == Fault::zero_divisor) fail<InputError>("an integer is divided by zero in {}", place);
  if (fault == Fault::overflow) {
    fail<RangeError>(
        "these inputs overflow the 16 bits of {}; build with such inputs as --guard-inputs "
        "(guard_inputs), so that it stays in float32, or build in fp32",
        place);
  }
  fail<RangeError>(
      "a NaN or an infinity has reached {}, whose 8 bits would turn it into a number; mend the "
      "inputs, or build without --int8 or --fp8 (quantization)",
      place);
}

}  // namespace tinforge
