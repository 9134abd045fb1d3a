#include "backends/cuda/queue.hpp"

#include <algorithm>
#include <utility>

#include "backends/cuda/event_timeline.hpp"

namespace tinforge::cuda {
namespace {

class InstantiatedGraph final : public CudaGraph {
 public:
  InstantiatedGraph(const Device& device, CUgraphExec graph) : device_(device), graph_(graph) {}
  InstantiatedGraph(const InstantiatedGraph&) = delete;
  InstantiatedGraph& operator=(const InstantiatedGraph&) = delete;
  ~InstantiatedGraph() override {
    const Device::Scope scope(device_);
    driver().cuGraphExecDestroy(graph_);
  }

  void replay(Queue& queue) override {
    const Device::Scope scope(device_);
    check(driver().cuGraphLaunch(graph_, stream_of(queue)), "launching a graph");
  }

 private:
  const Device& device_;
  CUgraphExec graph_;
};

class CudaQueue final : public Queue, public TimelineSource {
 public:
  explicit CudaQueue(const Device& device) : device_(device) {
    const Device::Scope scope(device_);
    check(api_.cuStreamCreate(&own_, CU_STREAM_NON_BLOCKING), "creating a stream");
    stream_ = own_;
    for (CUevent* event : {&start_, &stop_})
      check(api_.cuEventCreate(event, 0), "creating an event");
    check(api_.cuMemHostAlloc(reinterpret_cast<void**>(&fault_), sizeof *fault_,
                              CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_PORTABLE),
          "mapping host memory");
    *fault_ = 0;
  }
  CudaQueue(const CudaQueue&) = delete;
  CudaQueue& operator=(const CudaQueue&) = delete;
  ~CudaQueue() override {
    const Device::Scope scope(device_);
    api_.cuMemFreeHost(fault_);
    api_.cuEventDestroy(start_);
    api_.cuEventDestroy(stop_);
    api_.cuStreamDestroy(own_);
  }

  void copy(void* target, const void* source, std::size_t bytes) override {
    if (bytes == 0) return;
    const Device::Scope scope(device_);
    check(api_.cuMemcpyAsync(device_address(target), device_address(source), bytes, stream_),
          "copying memory");
  }

  void fill(void* target, std::uint8_t byte, std::size_t bytes) override {
    if (bytes == 0) return;
    const Device::Scope scope(device_);
    check(api_.cuMemsetD8Async(device_address(target), byte, bytes, stream_), "filling memory");
  }

  void synchronize() override {
    const Device::Scope scope(device_);
    check(api_.cuStreamSynchronize(stream_), "running kernels");
  }

  double time(const std::function<void()>& work) override {
    const Device::Scope scope(device_);
    check(api_.cuEventRecord(start_, stream_), "timing");
    work();
    check(api_.cuEventRecord(stop_, stream_), "timing");
    check(api_.cuEventSynchronize(stop_), "running kernels");
    float milliseconds = 0;
    check(api_.cuEventElapsedTime(&milliseconds, start_, stop_), "timing");
    return milliseconds * 1e-3;
  }

  std::unique_ptr<Timeline> make_timeline() override {
    return make_event_timeline(device_, stream_);
  }

  // A first capture only learns the order of the weights.
  std::unique_ptr<CudaGraph> record(const std::function<void()>& work) override {
    const Device::Scope scope(device_);
    uses_.clear();
    plan_.clear();
    CUgraph graph = capture(work);
    if (device_.target().has_dependent_launch() &&
        std::ranges::any_of(uses_, [](const WeightUse& use) { return !use.weights.empty(); })) {
      api_.cuGraphDestroy(graph);
      plan_ = plan_lookahead(uses_, device_.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
      graph = capture(work);
    }
    CUgraphExec runnable = nullptr;
    const CUresult result = api_.cuGraphInstantiateWithFlags(&runnable, graph, 0);
    api_.cuGraphDestroy(graph);
    check(result, "preparing a graph");
    return std::make_unique<InstantiatedGraph>(device_, runnable);
  }

  void start_step(std::span<const int> after) override {
    if (!launches_) return;
    if (!steps_.empty()) steps_.back().last_nodes = captured_last();
    std::vector<CUgraphNode> nodes;
    for (const int earlier : after) {
      steps_[earlier].is_awaited = true;
      std::ranges::copy(steps_[earlier].last_nodes, std::back_inserter(nodes));
    }
    steps_.emplace_back();
    continue_after(std::move(nodes));
  }

  Lookahead announce_launch(const std::function<WeightUse()>& describe) {
    if (!launches_) return {};
    const std::size_t launch = (*launches_)++;
    if (launch < plan_.size()) return plan_[launch];
    uses_.push_back(describe());
    return {};
  }

  void use_stream(std::optional<void*> stream) override {
    stream_ = stream ? static_cast<CUstream>(*stream) : own_;
  }

  void* stream() const override { return stream_; }

  std::uint64_t stream_id() const override {
    const Device::Scope scope(device_);
    unsigned long long id = 0;
    check(api_.cuStreamGetId(stream_, &id), "examining a stream");
    return id;
  }

  bool is_capturing() const override {
    if (stream_ == own_) return false;
    const Device::Scope scope(device_);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check(api_.cuStreamIsCapturing(stream_, &status), "examining a stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  std::int32_t* fault() override { return fault_; }

 private:
  struct Step {
    std::vector<CUgraphNode> last_nodes;
    bool is_awaited = false;
  };

  std::vector<CUgraphNode> captured_last() const {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode* nodes = nullptr;
    std::size_t count = 0;
    check(api_.get_capture_info(own_, &status, nullptr, nullptr, &nodes, &count),
          "capturing a graph");
    return {nodes, nodes + count};
  }

  void continue_after(std::vector<CUgraphNode> nodes) {
    // A step that launched nothing ends in the nodes of others.
    std::ranges::sort(nodes);
    nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
    check(api_.update_capture_dependencies(own_, nodes.data(), nodes.size(),
                                           CU_STREAM_SET_CAPTURE_DEPENDENCIES),
          "capturing a graph");
  }

  void join_steps() {
    std::vector<int> open;
    for (int step = 0; step < std::ssize(steps_); ++step) {
      if (!steps_[step].is_awaited) open.push_back(step);
    }
    if (!open.empty()) start_step(open);
  }

  // It uses its own stream: the caller's may be the default one, which cannot be captured.
  CUgraph capture(const std::function<void()>& work) {
    check(api_.cuStreamBeginCapture(own_, CU_STREAM_CAPTURE_MODE_RELAXED), "capturing a graph");
    CUstream before = std::exchange(stream_, own_);
    launches_ = 0;
    steps_.clear();
    CUgraph graph = nullptr;
    const auto end = [&] {
      stream_ = before;
      launches_.reset();
      return api_.cuStreamEndCapture(own_, &graph);
    };
    try {
      work();
      join_steps();
    } catch (...) {
      if (end() == CUDA_SUCCESS) api_.cuGraphDestroy(graph);
      throw;
    }
    check(end(), "capturing a graph");
    return graph;
  }

  const Driver& api_ = driver();
  const Device& device_;
  CUstream own_ = nullptr;
  CUstream stream_ = nullptr;
  CUevent start_ = nullptr;
  CUevent stop_ = nullptr;
  std::int32_t* fault_ = nullptr;
  /// While it captures: the launches so far.
  std::optional<std::size_t> launches_;
  std::vector<WeightUse> uses_;
  std::vector<Lookahead> plan_;
  std::vector<Step> steps_;
};

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(const Device& device) : device_(device) {
    const Device::Scope scope(device_);
    check(api_.cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "creating an event");
  }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override {
    const Device::Scope scope(device_);
    api_.cuEventDestroy(event_);
  }

  void record(Queue& queue) override {
    const Device::Scope scope(device_);
    const unsigned flags =
        queue.is_capturing() ? CU_EVENT_RECORD_EXTERNAL : CU_EVENT_RECORD_DEFAULT;
    check(api_.cuEventRecordWithFlags(event_, stream_of(queue), flags), "ordering streams");
  }

  void hold_back(Queue& queue) override {
    const Device::Scope scope(device_);
    const unsigned flags = queue.is_capturing() ? CU_EVENT_WAIT_EXTERNAL : CU_EVENT_WAIT_DEFAULT;
    check(api_.cuStreamWaitEvent(stream_of(queue), event_, flags), "ordering streams");
  }

  bool has_happened() override {
    const Device::Scope scope(device_);
    const CUresult result = api_.cuEventQuery(event_);
    if (result != CUDA_ERROR_NOT_READY) check(result, "running kernels");
    return result == CUDA_SUCCESS;
  }

  void synchronize() override {
    const Device::Scope scope(device_);
    check(api_.cuEventSynchronize(event_), "running kernels");
  }

 private:
  const Driver& api_ = driver();
  const Device& device_;
  CUevent event_ = nullptr;
};

}  // namespace

std::unique_ptr<Event> make_event(const Device& device) {
  return std::make_unique<CudaEvent>(device);
}

std::unique_ptr<Queue> make_queue(const Device& device) {
  return std::make_unique<CudaQueue>(device);
}

CUstream stream_of(Queue& queue) { return static_cast<CUstream>(queue.stream()); }

Lookahead announce_launch(Queue& queue, const std::function<WeightUse()>& describe) {
  return static_cast<CudaQueue&>(queue).announce_launch(describe);
}

}  // namespace tinforge::cuda
