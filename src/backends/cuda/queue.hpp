#pragma once

#include "backends/backend.hpp"
#include "backends/cuda/device.hpp"
#include "backends/cuda/weight_stream.hpp"

namespace tinforge::cuda {

std::unique_ptr<Queue> make_queue(const Device& device);
std::unique_ptr<Event> make_event(const Device& device);
/// Where a launch on a queue of `make_queue` goes now.
CUstream stream_of(Queue& queue);

/// Tells the queue what the next launch reads. Only a CUDA graph knows its future; otherwise the
/// result asks for nothing.
Lookahead announce_launch(Queue& queue, const std::function<WeightUse()>& describe);

}  // namespace tinforge::cuda
