#include "declared_shapes.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <string>

namespace tinforge::ort {

DeclaredShapes::DeclaredShapes(const onnx::GraphProto& graph, const EngineOptions& options) {
  for (const onnx::ValueInfoProto& value : graph.input()) {
    Input& input = inputs_.emplace_back();
    const onnx::TypeProto::Tensor& type = value.type().tensor_type();
    const auto names_it = [&](const auto& by_name) { return by_name.contains(value.name()); };
    if (type.has_shape()) {
      input.rank = Input::Rank::fixed;
    } else if (names_it(options.input_shapes) || std::ranges::any_of(options.profiles, names_it)) {
      // The first run's shape could contradict the options.
      input.rank = Input::Rank::any;
    }
    for (const auto& size : type.shape().dim()) {
      input.shape.push_back(size.has_dim_value() ? Dimension(size.dim_value())
                                                 : Dimension(size.dim_param()));
    }
  }
}

bool DeclaredShapes::is_complete() const {
  return std::ranges::count(inputs_, Input::Rank::unseen, &Input::rank) == 0;
}

bool DeclaredShapes::widen(const Shapes& shapes) {
  bool has_changed = false;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    Input& input = inputs_[i];
    if (input.rank == Input::Rank::unseen) {
      input = {Input::Rank::fixed, {shapes[i].begin(), shapes[i].end()}};
      has_changed = true;
    } else if (input.rank == Input::Rank::fixed && input.shape.size() != shapes[i].size()) {
      input = {Input::Rank::any, {}};
      has_changed = true;
    }
    for (std::size_t axis = 0; axis < input.shape.size(); ++axis) {
      Dimension& declared = input.shape[axis];
      if (declared.size < 0 || declared.size == shapes[i][axis]) continue;
      declared = -1;
      has_changed = true;
    }
  }
  return free_names_that_differ(shapes) || has_changed;
}

bool DeclaredShapes::free_names_that_differ(const Shapes& shapes) {
  std::map<std::string, std::set<std::int64_t>> sizes;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    for (std::size_t axis = 0; axis < inputs_[i].shape.size(); ++axis)
      sizes[inputs_[i].shape[axis].name].insert(shapes[i][axis]);
  }
  bool has_changed = false;
  for (Input& input : inputs_) {
    for (Dimension& declared : input.shape) {
      if (declared.name.empty() || sizes[declared.name].size() == 1) continue;
      declared = -1;
      has_changed = true;
    }
  }
  return has_changed;
}

void DeclaredShapes::write_to(onnx::GraphProto& graph) const {
  for (int i = 0; i < graph.input_size(); ++i) {
    onnx::TypeProto::Tensor& type = *graph.mutable_input(i)->mutable_type()->mutable_tensor_type();
    type.clear_shape();
    if (inputs_[i].rank != Input::Rank::fixed) continue;
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (const auto& [size, name] : inputs_[i].shape) {
      auto& dimension = *shape.add_dim();
      if (size >= 0) dimension.set_dim_value(size);
      if (!name.empty()) dimension.set_dim_param(name);
    }
  }
}

}  // namespace tinforge::ort
