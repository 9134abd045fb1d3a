// From ONNX's protobuf classes to the structs of syntax.hpp.
#include "frontend/onnx/syntax.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <onnx/onnx_pb.h>

#include <charconv>
#include <cstring>
#include <limits>
#include <set>
#include <unordered_set>

#include "base/error.hpp"
#include "frontend/onnx/lift_weights.hpp"

namespace tinforge::syntax {
namespace {

namespace pb = ::ONNX_NAMESPACE;

const pb::ModelProto& read_proto(std::string_view bytes, google::protobuf::Arena& arena) {
  if (bytes.size() > std::numeric_limits<int>::max()) {
    fail<UnsupportedError>("the model is above 2 GB even without its weights");
  }
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  // A subgraph is three messages deep: graph, node, attribute.
  stream.SetRecursionLimit(3 * kMaxNesting + 32);
  auto& model = *google::protobuf::Arena::Create<pb::ModelProto>(&arena);
  if (!model.ParseFromCodedStream(&stream)) throw MalformedModel("it cannot be parsed", false);
  if (!model.has_graph()) throw MalformedModel("it has no graph", true);
  // Operator sets follow the graph, so a file that is cut just there still parses.
  if (model.opset_import().empty() && model.ir_version() >= 3) {
    throw MalformedModel("it names no operator set", true);
  }
  return model;
}

bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string qualified(std::string_view domain, std::string_view name) {
  return is_standard(domain) ? std::string(name) : fmt::format("{}.{}", domain, name);
}

// Where a domain is listed twice, ONNX binds nodes to the highest version.
Opsets opsets_of(const auto& imports) {
  Opsets opsets;
  for (const pb::OperatorSetIdProto& opset : imports) {
    std::int64_t& version = opsets[is_standard(opset.domain()) ? "" : opset.domain()];
    version = std::max(version, opset.version());
  }
  return opsets;
}

// Exporters use these for "unknown", not to say that two sizes are equal.
bool is_placeholder(std::string_view name) {
  return name.empty() || name == "?" || name == "*" || name == "-1" || name == "None" ||
         name[0] == '#';
}

Declaration declaration_of(const pb::ValueInfoProto& info) {
  const pb::TypeProto& type = info.type();
  Declaration declared{.name = info.name(), .type_code = type.tensor_type().elem_type()};
  if (type.has_sequence_type()) declared.kind = "a sequence";
  if (type.has_map_type()) declared.kind = "a map";
  if (type.has_optional_type()) declared.kind = "an optional value";
  if (type.has_sparse_tensor_type()) declared.kind = "a sparse one";
  if (!type.tensor_type().has_shape()) return declared;
  Shape& shape = declared.shape.emplace();
  for (const auto& dim : type.tensor_type().shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      shape.emplace_back(dim.dim_value());
    } else if (is_placeholder(dim.dim_param())) {
      shape.push_back(Dim::symbol(fmt::format("{}.{}", info.name(), shape.size())));
    } else {
      shape.push_back(Dim::symbol(dim.dim_param()));
    }
  }
  return declared;
}

// The low `width` bytes of each number.
template <class Number>
Tensor low_bytes(const google::protobuf::RepeatedField<Number>& numbers, std::size_t width) {
  width = std::min(width, sizeof(Number));
  Tensor bytes(DataType::uint8, {static_cast<std::int64_t>(numbers.size() * width)});
  for (int i = 0; i < numbers.size(); ++i) {
    std::memcpy(static_cast<std::byte*>(bytes.data()) + i * width, &numbers[i], width);
  }
  return bytes;
}

Tensor typed_bytes(const pb::TensorProto& tensor) {
  if (!tensor.float_data().empty()) return low_bytes(tensor.float_data(), sizeof(float));
  if (!tensor.double_data().empty()) return low_bytes(tensor.double_data(), sizeof(double));
  if (tensor.int32_data().empty() && tensor.int64_data().empty() && tensor.uint64_data().empty()) {
    return copy_bytes({});
  }
  const std::size_t width = size_of(element_type(tensor.data_type()));
  if (!tensor.int32_data().empty()) return low_bytes(tensor.int32_data(), width);
  if (!tensor.int64_data().empty()) return low_bytes(tensor.int64_data(), width);
  return low_bytes(tensor.uint64_data(), width);
}

void find_outer_names(Graph& graph) {
  std::unordered_set<std::string_view> seen{""};
  for (const Declaration& input : graph.inputs) seen.insert(input.name);
  for (const auto& [name, tensor] : graph.initializers) seen.insert(name);
  for (const Node& node : graph.nodes) seen.insert(node.outputs.begin(), node.outputs.end());
  const auto use = [&](std::string_view name) {
    if (seen.insert(name).second) graph.outer_names.emplace_back(name);
  };
  for (const Node& node : graph.nodes) std::ranges::for_each(names_read(node), use);
  for (const Declaration& output : graph.outputs) use(output.name);
}

class Reader {
 public:
  explicit Reader(const std::vector<OnnxModel::Weight>& weights) : weights_(weights) {}

  Graph graph(const pb::GraphProto& proto) const {
    Graph graph;
    for (const auto& stored : proto.initializer()) {
      graph.initializers[stored.name()] = tensor(stored);
    }
    for (const auto& stored : proto.sparse_initializer()) {
      graph.initializers[stored.values().name()] = sparse_tensor(stored);
    }
    for (const auto& input : proto.input()) {
      if (!graph.initializers.contains(input.name())) graph.inputs.push_back(declaration_of(input));
    }
    for (const auto& output : proto.output()) graph.outputs.push_back(declaration_of(output));
    for (const auto& step : proto.node()) graph.nodes.push_back(node(step));
    return graph;
  }

  Function function(const pb::FunctionProto& proto) const {
    Function function{.opsets = opsets_of(proto.opset_import())};
    for (const auto& name : proto.input()) function.body.inputs.push_back({name});
    for (const auto& name : proto.output()) function.body.outputs.push_back({name});
    for (const auto& step : proto.node()) function.body.nodes.push_back(node(step));
    for (const auto& value : proto.attribute_proto()) function.defaults.push_back(attribute(value));
    return function;
  }

 private:
  Node node(const pb::NodeProto& proto) const {
    Node node{.name = proto.name(),
              .op = qualified(proto.domain(), proto.op_type()),
              .inputs = {proto.input().begin(), proto.input().end()},
              .outputs = {proto.output().begin(), proto.output().end()}};
    node.callee = node.op + ":" + proto.overload();
    if (node.name.empty()) {
      node.name = proto.op_type() + "->" + (node.outputs.empty() ? "" : node.outputs[0]);
    }
    for (const auto& value : proto.attribute()) node.attributes.push_back(attribute(value));
    return node;
  }

  // Goes by the fields that are set, since the oldest files do not state the type.
  Attribute attribute(const pb::AttributeProto& proto) const {
    using Kind = pb::AttributeProto;
    const auto with = [&](auto value) { return Attribute{proto.name(), std::move(value)}; };
    const Kind::AttributeType type = proto.type();
    if (!proto.ref_attr_name().empty()) return with(Attribute::Reference{proto.ref_attr_name()});
    if (proto.has_t()) return with(tensor(proto.t()));
    if (proto.has_sparse_tensor()) return with(sparse_tensor(proto.sparse_tensor()));
    if (proto.has_g()) {
      Graph subgraph = graph(proto.g());
      find_outer_names(subgraph);
      return with(std::make_shared<const Graph>(std::move(subgraph)));
    }
    const bool is_untyped = type == Kind::UNDEFINED;
    if (type == Kind::INT || (is_untyped && proto.has_i())) return with(Ints{proto.i()});
    if (type == Kind::FLOAT || (is_untyped && proto.has_f())) {
      return with(std::vector<double>{proto.f()});
    }
    if (type == Kind::STRING || (is_untyped && proto.has_s())) return with(std::vector{proto.s()});
    if (type == Kind::FLOATS || !proto.floats().empty()) {
      return with(std::vector<double>(proto.floats().begin(), proto.floats().end()));
    }
    if (type == Kind::STRINGS || !proto.strings().empty()) {
      return with(std::vector<std::string>(proto.strings().begin(), proto.strings().end()));
    }
    if (type == Kind::INTS || is_untyped)
      return with(Ints(proto.ints().begin(), proto.ints().end()));
    return {proto.name()};
  }

  StoredTensor tensor(const pb::TensorProto& proto) const {
    StoredTensor stored{
        proto.name(), proto.data_type(), {proto.dims().begin(), proto.dims().end()}};
    if (proto.data_location() == pb::TensorProto::EXTERNAL) {
      stored.bytes = weight(proto);
    } else {
      stored.bytes = proto.raw_data().empty() ? typed_bytes(proto) : copy_bytes(proto.raw_data());
    }
    return stored;
  }

  StoredTensor sparse_tensor(const pb::SparseTensorProto& proto) const {
    StoredTensor stored = tensor(proto.values());
    stored.sparse_indices = std::make_shared<const StoredTensor>(tensor(proto.indices()));
    stored.dense_shape.assign(proto.dims().begin(), proto.dims().end());
    return stored;
  }

  const Tensor& weight(const pb::TensorProto& proto) const {
    std::size_t position = weights_.size();
    for (const auto& entry : proto.external_data()) {
      const std::string_view text = entry.value();
      if (entry.key() == "location") std::from_chars(text.begin(), text.end(), position);
    }
    if (position >= weights_.size()) fail<FileError>("tensor '{}' has no data", proto.name());
    return weights_[position].bytes;
  }

  const std::vector<OnnxModel::Weight>& weights_;
};

}  // namespace

const Graph* Attribute::graph() const {
  const auto* held = std::get_if<std::shared_ptr<const Graph>>(&value);
  return held == nullptr ? nullptr : held->get();
}

void check_structure(std::string_view structure) {
  google::protobuf::Arena arena;
  read_proto(structure, arena);
}

Model parse(const OnnxModel& model) {
  google::protobuf::Arena arena;
  const pb::ModelProto& proto = read_proto(model.structure, arena);
  const Reader reader(model.weights);
  Model parsed{.graph = reader.graph(proto.graph()), .opsets = opsets_of(proto.opset_import())};
  parsed.opsets.emplace("", 1);
  for (const pb::FunctionProto& function : proto.functions()) {
    parsed.functions[qualified(function.domain(), function.name()) + ":" + function.overload()] =
        reader.function(function);
  }
  return parsed;
}

}  // namespace tinforge::syntax
