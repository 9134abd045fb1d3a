#include "frontend/onnx/named_weights.hpp"

#include <fmt/ranges.h>
#include <onnx/onnx_pb.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/suggest.hpp"
#include "frontend/onnx/stored_tensor.hpp"

namespace tinforge {
namespace {

namespace pb = ::ONNX_NAMESPACE;
using Nodes = google::protobuf::RepeatedPtrField<pb::NodeProto>;

std::string without_port_mark(const std::string& name) {
  return name.substr(0, name.find(kPortMark));
}

// A model's protobuf, with its tensors by name and its nodes as text.
class Inventory {
 public:
  explicit Inventory(const OnnxModel& model) {
    if (!proto_.ParseFromString(model.structure)) fail<ModelError>("the model is damaged");
    add_graph(*proto_.mutable_graph());
    for (pb::FunctionProto& function : *proto_.mutable_functions()) {
      add_nodes(*function.mutable_node());
    }
    for (auto& [name, entry] : entries) {
      if (entry.proto->data_location() != pb::TensorProto::EXTERNAL) continue;
      const std::size_t index = std::stoul(entry.proto->external_data().at(0).value());
      entry.outside = model.weights.at(index).bytes;
    }
  }

  struct Entry {
    pb::TensorProto* proto;
    /// The bytes, unless the protobuf holds them.
    std::optional<Tensor> outside;
  };

  NamedWeight describe(const std::string& name) const {
    const auto& [proto, outside] = entries.at(name);
    const Ints shape(proto->dims().begin(), proto->dims().end());
    NamedWeight weight{name, "other", shape};
    weight.is_missing = outside && outside->bytes() == 0 && element_count(shape) > 0;
    try {
      weight.type = name_of(syntax::element_type(proto->data_type()));
    } catch (const ModelError&) {  // NOLINT(bugprone-empty-catch): no node can be using it.
    }
    return weight;
  }

  OnnxModel finish() {
    OnnxModel model;
    for (auto& [name, entry] : entries) {
      if (!entry.outside) continue;
      pb::TensorProto bare;
      bare.set_name(entry.proto->name());
      bare.set_data_type(entry.proto->data_type());
      *bare.mutable_dims() = entry.proto->dims();
      bare.set_data_location(pb::TensorProto::EXTERNAL);
      pb::StringStringEntryProto& place = *bare.add_external_data();
      place.set_key("location");
      place.set_value(std::to_string(model.weights.size()));
      model.weights.push_back({bare.name(), *entry.outside});
      *entry.proto = std::move(bare);
    }
    model.structure = proto_.SerializeAsString();
    return model;
  }

  std::map<std::string, Entry> entries;
  /// What each node does, and then its attributes but for tensors and graphs.
  std::vector<std::pair<std::string, std::string>> outline;

 private:
  // Sibling subgraphs may use the same names.
  void add(const std::string& name, pb::TensorProto& tensor) {
    const int uses = ++uses_of_name_[name];
    entries[uses == 1 ? name : fmt::format("{} ({})", name, uses)] = {&tensor};
  }

  void add(const std::string& name, pb::SparseTensorProto& tensor) {
    add(name + " (values)", *tensor.mutable_values());
    add(name + " (indices)", *tensor.mutable_indices());
  }

  void add_graph(pb::GraphProto& graph) {
    for (auto& tensor : *graph.mutable_initializer()) add(tensor.name(), tensor);
    for (auto& tensor : *graph.mutable_sparse_initializer()) add(tensor.values().name(), tensor);
    add_nodes(*graph.mutable_node());
  }

  void add_nodes(Nodes& nodes) {
    for (pb::NodeProto& node : nodes) {
      if (node.name().find(kPortMark) != std::string::npos) continue;
      const std::string output = node.output().empty() ? "" : without_port_mark(node.output(0));
      std::string settings = node.domain();
      for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_t()) {
          add(output, *attribute.mutable_t());
        } else if (attribute.has_sparse_tensor()) {
          add(output, *attribute.mutable_sparse_tensor());
        } else if (attribute.has_g()) {
          add_graph(*attribute.mutable_g());
        } else {
          settings += attribute.SerializeAsString();
        }
      }
      std::vector<std::string> inputs;
      for (const std::string& input : node.input()) inputs.push_back(without_port_mark(input));
      outline.emplace_back(
          fmt::format("{} = {}({})", output, node.op_type(), fmt::join(inputs, ", ")), settings);
    }
  }

  pb::ModelProto proto_;
  std::map<std::string, int> uses_of_name_;
};

void require_same_nodes(const Inventory& own, const Inventory& other) {
  const auto [mine, theirs] = std::ranges::mismatch(own.outline, other.outline);
  if (mine == own.outline.end() || theirs == other.outline.end()) {
    if (own.outline.size() == other.outline.size()) return;
    fail<ModelError>("it has {} nodes, and the engine's model {}", other.outline.size(),
                     own.outline.size());
  }
  if (mine->first == theirs->first) fail<ModelError>("'{}' has other attributes", mine->first);
  fail<ModelError>("it has '{}' where the engine's model has '{}'", theirs->first, mine->first);
}

}  // namespace

void require_alike(const NamedWeight& weight, const NamedWeight& given) {
  if (weight.type == given.type && weight.shape == given.shape) return;
  fail<ModelError>("'{}' is {}{}, but the engine needs {}{}", weight.name, given.type,
                   to_string(given.shape), weight.type, to_string(weight.shape));
}

std::vector<NamedWeight> named_weights(const OnnxModel& model) {
  const Inventory inventory(model);
  std::vector<NamedWeight> weights;
  weights.reserve(inventory.entries.size());
  for (const auto& [name, entry] : inventory.entries) weights.push_back(inventory.describe(name));
  return weights;
}

OnnxModel with_weights_of(const OnnxModel& model, const OnnxModel& donor) {
  Inventory own(model);
  const Inventory other(donor);
  require_same_nodes(own, other);
  for (auto& [name, entry] : own.entries) {
    if (!other.entries.contains(name)) fail<ModelError>("it has no weight '{}'", name);
    require_alike(own.describe(name), other.describe(name));
    *entry.proto = *other.entries.at(name).proto;
    entry.outside = other.entries.at(name).outside;
  }
  return own.finish();
}

OnnxModel with_weights(const OnnxModel& model, const TensorMap& tensors) {
  Inventory own(model);
  for (const auto& [name, tensor] : tensors) {
    if (!own.entries.contains(name)) {
      std::vector<std::string> names;
      for (const auto& entry : own.entries) names.push_back(entry.first);
      fail<ModelError>("the engine has no weight '{}'{}", name, suggestion(name, names));
    }
    require_alike(own.describe(name), {name, std::string(name_of(tensor.type())), tensor.shape()});
    own.entries.at(name).outside = byte_tensor(bytes_of(tensor), std::make_shared<Tensor>(tensor));
  }
  return own.finish();
}

}  // namespace tinforge
