// The package's ort_graph_to_proto.h takes only whole graphs, and fails on sequences and on
// float16 attributes.
#include "host_graph.hpp"

#include <algorithm>
#include <utility>

namespace tinforge::ort {
namespace {

constexpr std::size_t kFewestExternalBytes = 1024;

std::string name_or_blank(Ort::ConstValueInfo value) {
  return value == nullptr ? "" : value.GetName();
}

onnx::ValueInfoProto declaration_of(Ort::ConstValueInfo value) {
  onnx::ValueInfoProto proto;
  proto.set_name(value.GetName());
  const OrtTypeInfo* found = nullptr;
  const Ort::Status status(Ort::GetApi().GetValueInfoTypeInfo(value, &found));
  const Ort::ConstTypeInfo type(found);
  if (!status.IsOK() || found == nullptr || type.GetONNXType() != ONNX_TYPE_TENSOR) return proto;
  const Ort::ConstTensorTypeAndShapeInfo info = type.GetTensorTypeAndShapeInfo();
  onnx::TypeProto::Tensor& tensor = *proto.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(info.GetElementType());
  if (!info.HasShape()) return proto;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  const std::vector<const char*> names = info.GetSymbolicDimensions();
  for (const std::int64_t size : info.GetShape()) {
    const char* name = names[shape.dim_size()];
    auto& dimension = *shape.add_dim();
    if (size >= 0) {
      dimension.set_dim_value(size);
    } else if (name != nullptr && *name != '\0') {
      dimension.set_dim_param(name);
    }
  }
  return proto;
}

// Describes the tensor, and returns its bytes.
std::string_view describe_tensor(Ort::ConstValue value, onnx::TensorProto& proto) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  if (info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)
    throw UnsupportedError("strings are not supported");
  proto.set_data_type(info.GetElementType());
  for (const std::int64_t size : info.GetShape()) proto.add_dims(size);
  return {static_cast<const char*>(value.GetTensorRawData()), value.GetTensorSizeInBytes()};
}

template <class Value>
Value value_of(Ort::ConstOpAttr attribute) {
  Value value{};
  check(attribute.GetValue(value));
  return value;
}

template <class Value>
void add_values(Ort::ConstOpAttr attribute, auto& field) {
  std::vector<Value> values;
  check(attribute.GetValueArray(values));
  field.Add(values.begin(), values.end());
}

void describe_attribute(Ort::ConstOpAttr attribute, onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  proto.set_name(attribute.GetName());
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT:
      proto.set_i(value_of<std::int64_t>(attribute));
      return proto.set_type(Proto::INT);
    case ORT_OP_ATTR_FLOAT:
      proto.set_f(value_of<float>(attribute));
      return proto.set_type(Proto::FLOAT);
    case ORT_OP_ATTR_STRING:
      proto.set_s(value_of<std::string>(attribute));
      return proto.set_type(Proto::STRING);
    case ORT_OP_ATTR_INTS:
      add_values<std::int64_t>(attribute, *proto.mutable_ints());
      return proto.set_type(Proto::INTS);
    case ORT_OP_ATTR_FLOATS:
      add_values<float>(attribute, *proto.mutable_floats());
      return proto.set_type(Proto::FLOATS);
    case ORT_OP_ATTR_STRINGS:
      add_values<std::string>(attribute, *proto.mutable_strings());
      return proto.set_type(Proto::STRINGS);
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value value;
      check(attribute.GetTensorAttributeAsOrtValue(value));
      onnx::TensorProto& tensor = *proto.mutable_t();
      tensor.set_raw_data(describe_tensor(value.GetConst(), tensor));
      return proto.set_type(Proto::TENSOR);
    }
    default: throw UnsupportedError("its attribute '" + proto.name() + "' cannot be read");
  }
}

}  // namespace

HostGraph::HostGraph(Ort::ConstGraph graph)
    : HostGraph(graph, graph.GetNodes(), graph.GetOutputs()) {}

HostGraph HostGraph::around(Ort::ConstGraph subgraph) {
  const Ort::ConstNode parent = subgraph.GetParentNode();
  return {subgraph, {parent}, parent.GetOutputs()};
}

HostGraph::HostGraph(Ort::ConstGraph graph, const std::vector<Ort::ConstNode>& handles,
                     const std::vector<Ort::ConstValueInfo>& outputs) {
  header_.set_ir_version(graph.GetOnnxIRVersion());
  for (const auto& output : outputs) outputs_.insert(name_or_blank(output));
  for (const auto& handle : handles) add_node(handle);
  // The host lists every domain that the process knows, in any order, which would vary the key.
  std::vector<Ort::OperatorSet> opsets = graph.GetOperatorSets();
  std::ranges::sort(opsets, {}, &Ort::OperatorSet::domain);
  for (const auto& [domain, version] : opsets) {
    if (!domains_.contains(domain)) continue;
    onnx::OperatorSetIdProto& opset = *header_.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
}

void HostGraph::add_node(Ort::ConstNode handle) {
  HostNode& node = nodes.emplace_back(handle);
  std::vector<Ort::ConstValueInfo> read = handle.GetInputs();
  std::vector<Ort::ConstValueInfo> implicit = handle.GetImplicitInputs();
  std::ranges::sort(implicit, {}, name_or_blank);
  read.insert(read.end(), implicit.begin(), implicit.end());
  std::erase_if(read, [](Ort::ConstValueInfo value) { return name_or_blank(value).empty(); });
  for (const auto& value : read) {
    const std::string& name = node.reads.emplace_back(value.GetName());
    readers_[name].push_back(nodes.size() - 1);
    if (!values_.contains(name)) values_[name] = declaration_of(value);
  }
  for (const auto& value : handle.GetOutputs()) {
    if (value != nullptr) values_[value.GetName()] = declaration_of(value);
  }
  // Earlier releases leave such values out of a fused node's inputs.
  if (host_release < 27 &&
      !std::ranges::all_of(implicit, &Ort::ConstValueInfo::IsConstantInitializer))
    node.refusal = "its subgraphs read values from outside, which needs ONNX Runtime 1.27";
  try {
    describe_node(handle, node.proto, node.external_data);
    // An initializer that a run may override is not constant, and so becomes an input.
    for (const auto& value : read) {
      if (!value.IsConstantInitializer() || constants_.contains(value.GetName())) continue;
      Constant constant;
      describe_weight(value, constant.proto, constant.external_data);
      constants_[value.GetName()] = std::move(constant);
    }
  } catch (const UnsupportedError& error) {
    node.refusal = error.what();
  } catch (const Ort::Exception& error) {
    node.refusal = error.what();
  }
}

void HostGraph::describe_node(Ort::ConstNode node, onnx::NodeProto& proto,
                              TensorMap& external_data) {
  proto.set_name(node.GetName());
  proto.set_domain(*domains_.insert(node.GetDomain()).first);
  proto.set_op_type(node.GetOperatorType());
  for (const auto& value : node.GetInputs()) proto.add_input(name_or_blank(value));
  for (const auto& value : node.GetOutputs()) proto.add_output(name_or_blank(value));
  for (const auto& attribute : node.GetAttributes()) {
    if (attribute.GetType() != ORT_OP_ATTR_GRAPH)
      describe_attribute(attribute, *proto.add_attribute());
  }
  for (const auto& [name, subgraph] : node.GetSubgraphs()) {
    onnx::AttributeProto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    attribute.set_type(onnx::AttributeProto::GRAPH);
    describe_subgraph(subgraph, *attribute.mutable_g(), external_data);
  }
  std::ranges::sort(*proto.mutable_attribute(), {}, &onnx::AttributeProto::name);
}

void HostGraph::describe_subgraph(Ort::ConstGraph graph, onnx::GraphProto& proto,
                                  TensorMap& external_data) {
  for (const auto& input : graph.GetInputs()) *proto.add_input() = declaration_of(input);
  for (const auto& output : graph.GetOutputs()) *proto.add_output() = declaration_of(output);
  std::vector<Ort::ConstValueInfo> weights = graph.GetInitializers();
  std::ranges::sort(weights, {}, name_or_blank);
  for (const auto& weight : weights) {
    if (!weight.IsFromOuterScope())
      describe_weight(weight, *proto.add_initializer(), external_data);
  }
  for (const auto& node : graph.GetNodes()) describe_node(node, *proto.add_node(), external_data);
}

void HostGraph::describe_weight(Ort::ConstValueInfo value, onnx::TensorProto& proto,
                                TensorMap& external_data) {
  Ort::ConstValue tensor(nullptr);
  check(value.GetInitializer(tensor));
  if (tensor == nullptr) throw UnsupportedError("'" + value.GetName() + "' cannot be read");
  proto.set_name(value.GetName());
  const std::string_view bytes = describe_tensor(tensor, proto);
  if (bytes.size() < kFewestExternalBytes) return proto.set_raw_data(bytes);
  const std::string location = std::to_string(locations_++);
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& entry = *proto.add_external_data();
  entry.set_key("location");
  entry.set_value(location);
  external_data[location] = {DataType::uint8, {std::ssize(bytes)}, const_cast<char*>(bytes.data())};
}

Part HostGraph::part_of(const Group& group) const {
  Part part{header_};
  onnx::GraphProto& graph = *part.model.mutable_graph();
  const auto is_inside = [&](std::size_t node) { return std::ranges::binary_search(group, node); };
  const auto share = [&](const TensorMap& data) {
    part.external_data.insert(data.begin(), data.end());
  };
  std::unordered_set<std::string> defined;
  for (const std::size_t position : group) {
    const HostNode& node = nodes[position];
    for (const std::string& name : node.reads) {
      if (!defined.insert(name).second) continue;
      if (const auto constant = constants_.find(name); constant != constants_.end()) {
        *graph.add_initializer() = constant->second.proto;
        share(constant->second.external_data);
      } else {
        *graph.add_input() = values_.at(name);
      }
    }
    *graph.add_node() = node.proto;
    share(node.external_data);
    for (const std::string& name : node.proto.output()) {
      if (name.empty()) continue;
      defined.insert(name);
      const auto readers = readers_.find(name);
      if (outputs_.contains(name) ||
          (readers != readers_.end() && !std::ranges::all_of(readers->second, is_inside)))
        *graph.add_output() = values_.at(name);
    }
  }
  return part;
}

}  // namespace tinforge::ort
