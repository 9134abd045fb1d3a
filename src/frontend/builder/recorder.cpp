#include "frontend/builder/recorder.hpp"

#include <algorithm>
#include <filesystem>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace tinforge {

GraphValue GraphRecorder::add(GraphCall call, const std::vector<GraphValue>& inputs,
                              const std::vector<Dimension>& sizes) {
  if (is_finished_) fail<ModelError>("{}: the graph's function has already returned", call.op);
  for (const GraphValue& input : inputs) {
    if (input.graph_.get() != this) fail<ModelError>("{}: a value is of another graph", call.op);
    call.inputs.push_back(input.id_);
  }
  for (const Dimension& size : sizes) {
    if (!size.name.empty() && !size_by_name_.contains(size.name)) {
      fail<ModelError>("{}: no tensor so far has a size named '{}'", call.op, size.name);
    }
    call.sizes.push_back(size.name.empty() ? SizeRef{size.size} : size_by_name_.at(size.name));
  }
  player_.play(call);
  const int id = static_cast<int>(calls_.size());
  calls_.push_back(std::move(call));
  const Shape& shape = player_.result(id).shape();
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!shape[axis].is_constant())
      size_by_name_.emplace(to_string(shape[axis]), SizeRef{axis, id});
  }
  return {shared_from_this(), id};
}

GraphValue GraphRecorder::add_constant(const std::string& name, const Tensor& value) {
  const std::pair key(name, value.data());
  if (call_by_weight_.contains(key)) return {shared_from_this(), call_by_weight_.at(key)};
  GraphCall call{
      .op = "constant", .integers = value.shape(), .texts = {std::string(name_of(value.type()))}};
  call.integers.insert(call.integers.begin(), std::ssize(weights_));
  weights_.push_back({name, byte_tensor(bytes_of(value), std::make_shared<Tensor>(value))});
  GraphValue constant = add(std::move(call));
  call_by_weight_[key] = constant.id_;
  return constant;
}

void GraphRecorder::claim_port_name(const std::string& name) {
  if (name.empty()) fail<ModelError>("an input or output needs a name");
  if (!port_names_.insert(name).second) fail<ModelError>("the name '{}' is already in use", name);
}

std::vector<std::string> GraphRecorder::weight_files(const std::vector<std::string>& paths) {
  if (paths.empty() && declared_files_.empty()) {
    fail<InputError>("no weight files are named, in the call or in the options");
  }
  for (const std::string& path : paths) {
    const auto is_same = [&](const std::string& declared) {
      std::error_code missing;
      return std::filesystem::equivalent(path, declared, missing);
    };
    if (is_versioned_ && std::ranges::none_of(declared_files_, is_same)) {
      fail<InputError>(
          "with a graph_version, '{}' must be among the options' weights: a hit "
          "does not call the function that names it",
          path);
    }
    std::erase_if(unread_files_, is_same);
  }
  if (paths.empty()) unread_files_.clear();
  return paths.empty() ? declared_files_ : paths;
}

Source GraphRecorder::finish() {
  is_finished_ = true;
  // With a version they are in the key, for a function that reads them in its own way.
  if (!is_versioned_ && !unread_files_.empty()) {
    fail<InputError>(
        "the options' weights have '{}', but the graph's function never asks for that file",
        unread_files_[0]);
  }
  return {SourceKind::calls, {serialize_calls(calls_), weights_}};
}

}  // namespace tinforge
