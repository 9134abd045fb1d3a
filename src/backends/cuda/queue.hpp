#pragma once

#include "backends/backend.hpp"
#include "backends/cuda/device.hpp"

namespace tinforge::cuda {

std::unique_ptr<Queue> make_queue(const Device& device);
std::unique_ptr<Event> make_event(const Device& device);
/// Where a launch on a queue of `make_queue` goes now.
CUstream stream_of(Queue& queue);

/// Tells the queue which weights the next launch reads, and returns those of the launch after
/// it. Only a CUDA graph knows its future; otherwise the result is empty.
std::span<const std::byte> exchange_weights(Queue& queue, std::span<const std::byte> weights);

}  // namespace tinforge::cuda
