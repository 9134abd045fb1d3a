#include "instance.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <system_error>
#include <utility>

namespace tinforge::triton {
namespace {

using Sizes = std::vector<std::int64_t>;

std::uint64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void require_host_memory(Memory memory, const std::string& name) {
  if (memory == Memory::gpu) throw UnsupportedError("'" + name + "' must be in host memory");
}

// It may be a view of the request.
Tensor read_input(RequestHandle* request, const TensorSpec& spec) {
  Input* input = nullptr;
  const std::int64_t* shape = nullptr;
  std::uint32_t rank = 0;
  std::uint32_t pieces = 0;
  std::uint64_t bytes = 0;
  check(TRITONBACKEND_RequestInput(request, spec.name.c_str(), &input));
  check(TRITONBACKEND_InputProperties(input, nullptr, nullptr, &shape, &rank, &bytes, &pieces));
  const DataType type = spec.type.value();
  Sizes sizes(shape, shape + rank);
  // Triton has no scalars.
  if (spec.shape && spec.shape->empty() && sizes == Sizes{1}) sizes.clear();
  if (const std::size_t needed = Tensor(type, sizes, nullptr).bytes(); bytes != needed) {
    throw InputError("input '" + spec.name + "' has " + std::to_string(bytes) +
                     " bytes, but its shape needs " + std::to_string(needed));
  }
  std::vector<std::string_view> parts;
  for (std::uint32_t piece = 0; piece < pieces; ++piece) {
    const void* data = nullptr;
    std::uint64_t size = 0;
    Memory memory = Memory::cpu;
    std::int64_t device = 0;
    check(TRITONBACKEND_InputBuffer(input, piece, &data, &size, &memory, &device));
    require_host_memory(memory, spec.name);
    parts.emplace_back(static_cast<const char*>(data), size);
  }
  if (pieces == 1 && type != DataType::boolean)
    return {type, sizes, const_cast<char*>(parts[0].data())};
  Tensor whole(type, sizes);
  char* end = static_cast<char*>(whole.data());
  for (const std::string_view part : parts) end = std::ranges::copy(part, end).out;
  // A client may send any byte for true.
  if (type == DataType::boolean) {
    for (std::uint8_t& value : whole.values<std::uint8_t>()) value = value != 0;
  }
  return whole;
}

void write_outputs(RequestHandle* request, Response* response, const TensorMap& outputs) {
  std::uint32_t count = 0;
  check(TRITONBACKEND_RequestOutputCount(request, &count));
  for (std::uint32_t index = 0; index < count; ++index) {
    const char* name = nullptr;
    check(TRITONBACKEND_RequestOutputName(request, index, &name));
    const Tensor& result = outputs.at(name);
    const ElementType type = TRITONSERVER_StringToDataType(triton_name_of(result.type()));
    const Sizes shape = result.shape().empty() ? Sizes{1} : result.shape();
    Output* output = nullptr;
    check(TRITONBACKEND_ResponseOutput(response, &output, name, type, shape.data(), shape.size()));
    void* data = nullptr;
    Memory memory = Memory::cpu;
    std::int64_t device = 0;
    check(TRITONBACKEND_OutputBuffer(output, &data, result.bytes(), &memory, &device));
    require_host_memory(memory, name);
    if (result.size() > 0) std::memcpy(data, result.data(), result.bytes());
  }
}

Sizes with_rows(Sizes shape, std::int64_t rows) {
  shape.at(0) = rows;
  return shape;
}

Tensor rows_of(const Tensor& batch, std::int64_t first, std::int64_t rows) {
  const std::size_t offset = first == 0 ? 0 : batch.bytes() / batch.shape()[0] * first;
  return {batch.type(), with_rows(batch.shape(), rows),
          static_cast<char*>(const_cast<void*>(batch.data())) + offset};
}

}  // namespace

struct Instance::Request {
  RequestHandle* handle;
  TensorMap inputs;
  std::int64_t rows = 1;
};

Instance::Instance(InstanceHandle* handle, const Model& model, const Engine& engine)
    : handle_(handle), model_(model), engine_(engine), context_(engine.create_context()) {}

void Instance::execute(std::span<RequestHandle*> handles) noexcept {
  // Requests can be joined if their shapes differ only in the rows.
  std::map<std::vector<Sizes>, std::size_t> group_of;
  std::vector<std::vector<Request>> groups;
  for (RequestHandle* handle : handles) {
    Request request{handle};
    Failure* failure = guarded([&] {
      std::vector<Sizes> shapes;
      for (const TensorSpec& spec : engine_.signature().inputs) {
        const Tensor& input = request.inputs[spec.name] = read_input(handle, spec);
        if (!model_.has_batches) continue;
        request.rows = input.shape().at(0);
        shapes.push_back(with_rows(input.shape(), 1));
      }
      const std::size_t group = model_.joins_requests
                                    ? group_of.emplace(shapes, groups.size()).first->second
                                    : groups.size();
      groups.resize(std::max(groups.size(), group + 1));
      groups[group].push_back(request);
    });
    if (failure != nullptr) answer(request, {}, failure, {now(), now(), now()});
  }
  for (std::vector<Request>& group : groups) run(group);
}

void Instance::run(std::span<Request> group) {
  Times times{now(), now(), now()};
  std::int64_t rows = 0;
  for (const Request& request : group) rows += request.rows;
  TensorMap outputs;
  std::vector<TensorMap> shares;
  Failure* failure = guarded([&] {
    TensorMap inputs = group[0].inputs;
    for (auto& [name, joined] : inputs) {
      if (group.size() == 1) break;
      joined = Tensor(joined.type(), with_rows(joined.shape(), rows));
      char* end = static_cast<char*>(joined.data());
      for (const Request& request : group) {
        const Tensor& part = request.inputs.at(name);
        end = std::copy_n(static_cast<const char*>(part.data()), part.bytes(), end);
      }
    }
    times.run_start = now();
    outputs = context_.run(inputs);
    times.run_end = now();
    shares.assign(group.size(), outputs);
    for (const auto& [name, all] : outputs) {
      if (group.size() == 1) break;
      if (all.shape().empty() || all.shape()[0] != rows)
        throw ModelError("the first axis of output '" + name + "' is not the batch");
      for (std::int64_t i = 0, first = 0; i < std::ssize(group); first += group[i++].rows)
        shares[i][name] = rows_of(all, first, group[i].rows);
    }
  });
  if (failure == nullptr) {
    log_if_failed(TRITONBACKEND_ModelInstanceReportBatchStatistics(
        handle_, rows, times.start, times.run_start, times.run_end, now()));
    answer_all({group.begin(), group.end()}, outputs, shares, times);
  } else if (group.size() == 1) {
    answer(group[0], {}, failure, times);
  } else {
    // Halving finds the requests that are at fault, or a batch that a profile allows.
    TRITONSERVER_ErrorDelete(failure);
    run(group.first(group.size() / 2));
    run(group.subspan(group.size() / 2));
  }
}

// Triton compresses a response on the thread that sends it, if the client accepts that, as most
// HTTP libraries do. So the next batch runs meanwhile.
void Instance::answer_all(const std::vector<Request>& group, const TensorMap& outputs,
                          const std::vector<TensorMap>& shares, const Times& times) {
  const auto send = [this, group, owner_of_shares = outputs, shares, times] {
    for (std::size_t i = 0; i < group.size(); ++i) answer(group[i], shares[i], nullptr, times);
  };
  if (sender_.joinable()) sender_.join();
  if (group.size() == 1) return send();
  try {
    sender_ = std::jthread(send);
  } catch (const std::system_error& /*no_thread*/) {
    send();
  }
}

void Instance::answer(const Request& request, const TensorMap& outputs, Failure* failure,
                      const Times& times) {
  Response* response = nullptr;
  log_if_failed(TRITONBACKEND_ResponseNew(&response, request.handle));
  if (response != nullptr && failure == nullptr)
    failure = guarded([&] { write_outputs(request.handle, response, outputs); });
  log_if_failed(TRITONBACKEND_ModelInstanceReportStatistics(
      handle_, request.handle, response != nullptr && failure == nullptr, times.start,
      times.run_start, times.run_end, now()));
  if (response != nullptr)
    log_if_failed(TRITONBACKEND_ResponseSend(response, kFinalResponse, failure));
  if (failure != nullptr) TRITONSERVER_ErrorDelete(failure);
  log_if_failed(TRITONBACKEND_RequestRelease(request.handle, kReleaseAll));
}

}  // namespace tinforge::triton
