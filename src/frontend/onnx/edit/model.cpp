// Between ONNX's protobuf classes and the structs of model.hpp.
#include "frontend/onnx/edit/model.hpp"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <set>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/protobuf.hpp"
#include "frontend/onnx/lift_weights.hpp"
#include "frontend/onnx/stored_tensor.hpp"

namespace tinforge::edit {
namespace {

constexpr std::int64_t kFirstVersionWithFreeInitializers = 4;

pb::ModelProto& read_proto(std::string_view bytes, google::protobuf::Arena& arena) {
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

std::vector<Opset> opsets_of(const auto& proto) {
  std::vector<Opset> opsets;
  for (const auto& opset : proto.opset_import())
    opsets.push_back({opset.domain(), opset.version()});
  return opsets;
}

std::string_view kind_of_value(const pb::TypeProto& type) {
  if (type.has_tensor_type() || type.value_case() == pb::TypeProto::VALUE_NOT_SET) return "tensor";
  if (type.has_sequence_type()) return "a sequence";
  if (type.has_map_type()) return "a map";
  if (type.has_optional_type()) return "an optional value";
  return type.has_sparse_tensor_type() ? "a sparse one" : "an opaque value";
}

// Goes by the fields that are set, since the oldest files do not state the type.
Attribute::Kind kind_held(const pb::AttributeProto& proto) {
  using enum Attribute::Kind;
  using Proto = pb::AttributeProto;
  if (!proto.ref_attr_name().empty()) return other;
  if (proto.has_t() || proto.has_sparse_tensor()) return tensor;
  if (proto.has_g()) return graph;
  const Proto::AttributeType type = proto.type();
  const bool is_untyped = type == Proto::UNDEFINED;
  if (type == Proto::INT || (is_untyped && proto.has_i())) return integers;
  if (type == Proto::FLOAT || (is_untyped && proto.has_f())) return floats;
  if (type == Proto::STRING || (is_untyped && proto.has_s())) return strings;
  if (type == Proto::FLOATS || !proto.floats().empty()) return floats;
  if (type == Proto::STRINGS || !proto.strings().empty()) return strings;
  return type == Proto::INTS || is_untyped ? integers : other;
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
    return syntax::copy_bytes({});
  }
  const std::size_t width = size_of(syntax::element_type(tensor.data_type()));
  if (!tensor.int32_data().empty()) return low_bytes(tensor.int32_data(), width);
  if (!tensor.int64_data().empty()) return low_bytes(tensor.int64_data(), width);
  return low_bytes(tensor.uint64_data(), width);
}

syntax::StoredTensor stored_in(const pb::TensorProto& proto) {
  if (proto.data_location() == pb::TensorProto::EXTERNAL) {
    fail<FileError>("tensor '{}' has no data", proto.name());
  }
  return {proto.name(),
          proto.data_type(),
          {proto.dims().begin(), proto.dims().end()},
          proto.raw_data().empty() ? typed_bytes(proto) : syntax::copy_bytes(proto.raw_data())};
}

syntax::StoredTensor stored_in(const pb::SparseTensorProto& proto) {
  syntax::StoredTensor stored = stored_in(proto.values());
  stored.sparse_indices = std::make_shared<const syntax::StoredTensor>(stored_in(proto.indices()));
  stored.dense_shape.assign(proto.dims().begin(), proto.dims().end());
  return stored;
}

template <class Proto>
Proto rest_of(const auto& part) {
  Proto proto;
  if (!proto.ParseFromString(part.rest)) fail("internal error: a part of the model is damaged");
  return proto;
}

Type type_of(const pb::TypeProto::Tensor& proto) {
  Type type{proto.elem_type()};
  if (!proto.has_shape()) return type;
  type.shape.emplace();
  for (const auto& dim : proto.shape().dim()) {
    type.shape->push_back(dim.has_dim_value()
                              ? Dimension(std::max<std::int64_t>(dim.dim_value(), -1))
                              : Dimension(dim.dim_param()));
  }
  return type;
}

// Takes its argument apart.
class Decoder {
 public:
  explicit Decoder(const std::vector<OnnxModel::Weight>& weights) : weights_(weights) {}

  Model decode(pb::ModelProto& proto) const {
    Model model{decode(*proto.mutable_graph()), take<Function>(*proto.mutable_functions()),
                opsets_of(proto)};
    proto.clear_graph();
    return with_rest(std::move(model), proto);
  }

 private:
  template <class Part>
  static Part with_rest(Part part, const google::protobuf::MessageLite& proto) {
    part.rest = proto.SerializeAsString();
    return part;
  }

  template <class Part, class List>
  std::vector<Part> take(List& list) const {
    std::vector<Part> parts;
    for (auto& element : list) {
      if constexpr (std::is_same_v<Part, typename List::value_type>) {
        parts.push_back(std::move(element));
      } else {
        parts.push_back(decode(element));
      }
    }
    list.Clear();
    return parts;
  }

  Function decode(pb::FunctionProto& proto) const {
    Function function{proto.name(),
                      proto.domain(),
                      proto.overload(),
                      {.nodes = take<Node>(*proto.mutable_node())},
                      take<Attribute>(*proto.mutable_attribute_proto()),
                      opsets_of(proto)};
    for (const auto& name : proto.input()) function.body.inputs.push_back({name});
    for (const auto& name : proto.output()) function.body.outputs.push_back({name});
    return with_rest(std::move(function), proto);
  }

  Graph decode(pb::GraphProto& proto) const {
    Graph graph{proto.name(),
                take<Declaration>(*proto.mutable_input()),
                take<Declaration>(*proto.mutable_output()),
                take<Declaration>(*proto.mutable_value_info()),
                take<Constant>(*proto.mutable_initializer()),
                take<Node>(*proto.mutable_node())};
    std::ranges::move(take<Constant>(*proto.mutable_sparse_initializer()),
                      std::back_inserter(graph.initializers));
    return with_rest(std::move(graph), proto);
  }

  static Declaration decode(pb::ValueInfoProto& proto) {
    const pb::TypeProto& type = proto.type();
    return with_rest(Declaration{proto.name(), type_of(type.tensor_type()), kind_of_value(type)},
                     proto);
  }

  Node decode(pb::NodeProto& proto) const {
    return with_rest(
        Node{proto.name(), proto.op_type(), proto.domain(),
             take<std::string>(*proto.mutable_input()), take<std::string>(*proto.mutable_output()),
             take<Attribute>(*proto.mutable_attribute()), "", proto.overload()},
        proto);
  }

  Attribute decode(pb::AttributeProto& proto) const {
    const Attribute::Kind kind = kind_held(proto);
    // A writer may leave out a zero.
    if (kind != Attribute::Kind::other) {
      if (proto.type() == pb::AttributeProto::INT) proto.set_i(proto.i());
      if (proto.type() == pb::AttributeProto::FLOAT) proto.set_f(proto.f());
      if (proto.type() == pb::AttributeProto::STRING) proto.mutable_s();
    }
    Attribute attribute{
        proto.name(),
        !(proto.has_i() || proto.has_f() || proto.has_s() || proto.has_t() || proto.has_g()),
        take<std::int64_t>(*proto.mutable_ints()),
        take<float>(*proto.mutable_floats()),
        take<std::string>(*proto.mutable_strings()),
        take<Constant>(*proto.mutable_tensors()),
        take<Graph>(*proto.mutable_graphs()),
        "",
        kind,
        proto.ref_attr_name()};
    if (proto.has_i()) attribute.integers = {proto.i()};
    if (proto.has_f()) attribute.floats = {proto.f()};
    if (proto.has_s()) attribute.strings = {proto.s()};
    if (proto.has_t()) attribute.tensors = {decode(*proto.mutable_t())};
    if (proto.has_g())
      attribute.graphs.insert(attribute.graphs.begin(), decode(*proto.mutable_g()));
    if (proto.has_sparse_tensor()) embed_weights(*proto.mutable_sparse_tensor());
    proto.clear_t();
    proto.clear_g();
    return with_rest(std::move(attribute), proto);
  }

  Constant decode(pb::TensorProto& proto) const {
    Constant constant{proto.name(), proto.data_type(), take<std::int64_t>(*proto.mutable_dims()),
                      proto.doc_string(), take_weight(proto)};
    if (proto.has_raw_data() && !constant.bytes)
      constant.bytes = syntax::copy_bytes(proto.raw_data());
    proto.clear_raw_data();
    // External data with no length runs to the end of its file.
    const std::optional<std::int64_t> needed = stored_size(constant);
    if (constant.bytes && needed && *needed < constant.bytes->size()) {
      constant.bytes = byte_range(*constant.bytes, 0, *needed);
    }
    return with_rest(std::move(constant), proto);
  }

  Constant decode(pb::SparseTensorProto& proto) const {
    embed_weights(proto);
    return with_rest(Constant{.name = proto.values().name(),
                              .code = proto.values().data_type(),
                              .shape = {proto.dims().begin(), proto.dims().end()},
                              .is_sparse = true},
                     proto);
  }

  void embed_weights(pb::SparseTensorProto& proto) const {
    for (pb::TensorProto* part : {proto.mutable_values(), proto.mutable_indices()}) {
      if (const auto bytes = take_weight(*part)) part->set_raw_data(bytes_of(*bytes));
    }
  }

  std::optional<Tensor> take_weight(pb::TensorProto& proto) const {
    if (proto.data_location() != pb::TensorProto::EXTERNAL) return std::nullopt;
    std::size_t position = weights_.size();
    for (const auto& entry : proto.external_data()) {
      const std::string_view text = entry.value();
      if (entry.key() != "location") continue;
      if (text.starts_with(kUnreadMark)) return std::nullopt;
      std::from_chars(text.begin(), text.end(), position);
    }
    if (position >= weights_.size()) fail<FileError>("tensor '{}' has no data", proto.name());
    proto.clear_external_data();
    proto.clear_data_location();
    return weights_[position].bytes;
  }

  const std::vector<OnnxModel::Weight>& weights_;
};

class Encoder {
 public:
  explicit Encoder(std::vector<OnnxModel::Weight>& weights) : weights_(weights) {}

  void encode(const Model& model, pb::ModelProto& proto) {
    restore(model, proto);
    for (std::size_t i = proto.opset_import_size(); i < model.opsets.size(); ++i) {
      pb::OperatorSetIdProto& opset = *proto.add_opset_import();
      opset.set_domain(model.opsets[i].domain);
      opset.set_version(model.opsets[i].version);
    }
    encode(model.graph, *proto.mutable_graph());
    put(model.functions, *proto.mutable_functions());
    if (has_free_initializer_ && proto.ir_version() < kFirstVersionWithFreeInitializers) {
      proto.set_ir_version(kFirstVersionWithFreeInitializers);
    }
  }

 private:
  // Leaves a field that was absent so, unless it has got a value.
  template <class Part, class Proto>
  static void restore(const Part& part, Proto& proto) {
    if (!proto.ParseFromString(part.rest)) fail("internal error: a part of the model is damaged");
    if constexpr (requires { proto.name(); }) {
      if (proto.name() != part.name) proto.set_name(part.name);
    }
  }

  void put(const auto& parts, auto& list) {
    for (const auto& part : parts) encode(part, *list.Add());
  }

  void encode(const Function& function, pb::FunctionProto& proto) {
    restore(function, proto);
    put(function.body.nodes, *proto.mutable_node());
    put(function.defaults, *proto.mutable_attribute_proto());
  }

  void encode(const Graph& graph, pb::GraphProto& proto) {
    restore(graph, proto);
    put(graph.inputs, *proto.mutable_input());
    put(graph.outputs, *proto.mutable_output());
    put(graph.values, *proto.mutable_value_info());
    put(graph.nodes, *proto.mutable_node());
    std::set<std::string_view> inputs;
    for (const Declaration& input : graph.inputs) inputs.insert(input.name);
    for (const Constant& constant : graph.initializers) {
      has_free_initializer_ |= !inputs.contains(constant.name);
      if (constant.is_sparse) {
        restore(constant, *proto.add_sparse_initializer());
        proto.mutable_sparse_initializer()->rbegin()->mutable_values()->set_name(constant.name);
      } else {
        encode(constant, *proto.add_initializer());
      }
    }
  }

  static void encode(const Declaration& declared, pb::ValueInfoProto& proto) {
    restore(declared, proto);
    if (!declared.is_tensor() || declared.type == type_of(proto.type().tensor_type())) return;
    pb::TypeProto::Tensor& type = *proto.mutable_type()->mutable_tensor_type();
    type.set_elem_type(declared.type.code);
    if (declared.type.shape == type_of(type).shape) return;
    type.clear_shape();
    if (!declared.type.shape) return;
    pb::TensorShapeProto& shape = *type.mutable_shape();
    for (const Dimension& size : *declared.type.shape) {
      auto& dim = *shape.add_dim();
      if (size.size >= 0) dim.set_dim_value(size.size);
      if (!size.name.empty()) dim.set_dim_param(size.name);
    }
  }

  void encode(const Node& node, pb::NodeProto& proto) {
    restore(node, proto);
    proto.set_op_type(node.op);
    if (proto.domain() != node.domain) proto.set_domain(node.domain);
    proto.mutable_input()->Add(node.inputs.begin(), node.inputs.end());
    proto.mutable_output()->Add(node.outputs.begin(), node.outputs.end());
    put(node.attributes, *proto.mutable_attribute());
  }

  void encode(const Attribute& attribute, pb::AttributeProto& proto) {
    restore(attribute, proto);
    if (attribute.rest.empty()) proto.set_type(kind_of(attribute));
    if (attribute.is_list) {
      proto.mutable_ints()->Add(attribute.integers.begin(), attribute.integers.end());
      proto.mutable_floats()->Add(attribute.floats.begin(), attribute.floats.end());
      proto.mutable_strings()->Add(attribute.strings.begin(), attribute.strings.end());
      put(attribute.tensors, *proto.mutable_tensors());
      put(attribute.graphs, *proto.mutable_graphs());
      return;
    }
    for (const std::int64_t value : attribute.integers) proto.set_i(value);
    for (const float value : attribute.floats) proto.set_f(value);
    for (const std::string& value : attribute.strings) proto.set_s(value);
    for (const Constant& value : attribute.tensors) encode(value, *proto.mutable_t());
    for (const Graph& value : attribute.graphs) encode(value, *proto.mutable_g());
  }

  static pb::AttributeProto::AttributeType kind_of(const Attribute& attribute) {
    using Kind = pb::AttributeProto;
    if (!attribute.floats.empty()) return attribute.is_list ? Kind::FLOATS : Kind::FLOAT;
    if (!attribute.strings.empty()) return attribute.is_list ? Kind::STRINGS : Kind::STRING;
    if (!attribute.tensors.empty()) return attribute.is_list ? Kind::TENSORS : Kind::TENSOR;
    if (!attribute.graphs.empty()) return attribute.is_list ? Kind::GRAPHS : Kind::GRAPH;
    return attribute.is_list ? Kind::INTS : Kind::INT;
  }

  void encode(const Constant& constant, pb::TensorProto& proto) {
    restore(constant, proto);
    proto.set_data_type(constant.code);
    proto.mutable_dims()->Add(constant.shape.begin(), constant.shape.end());
    if (proto.doc_string() != constant.doc) proto.set_doc_string(constant.doc);
    if (!constant.bytes) return;
    proto.clear_float_data();
    proto.clear_double_data();
    proto.clear_int32_data();
    proto.clear_int64_data();
    proto.clear_uint64_data();
    proto.clear_external_data();
    proto.clear_data_location();
    // Shape inference reads only the tensors that are in the protobuf.
    if (constant.bytes->bytes() < kFewestBytesLifted) {
      proto.set_raw_data(bytes_of(*constant.bytes));
      return;
    }
    proto.set_data_location(pb::TensorProto::EXTERNAL);
    pb::StringStringEntryProto& entry = *proto.add_external_data();
    entry.set_key("location");
    entry.set_value(std::to_string(weights_.size()));
    weights_.push_back({constant.name, *constant.bytes});
  }

  std::vector<OnnxModel::Weight>& weights_;
  bool has_free_initializer_ = false;
};

}  // namespace

Model decode(pb::ModelProto& proto, const std::vector<OnnxModel::Weight>& weights) {
  return Decoder(weights).decode(proto);
}

void encode(const Model& model, pb::ModelProto& proto, std::vector<OnnxModel::Weight>& weights) {
  Encoder(weights).encode(model, proto);
}

syntax::StoredTensor stored_form(const Constant& constant) {
  if (constant.is_sparse) return stored_in(rest_of<pb::SparseTensorProto>(constant));
  const bool has_bytes = constant.bytes && constant.bytes->size() > 0;
  return {constant.name, constant.code, constant.shape,
          has_bytes ? *constant.bytes : stored_in(rest_of<pb::TensorProto>(constant)).bytes};
}

syntax::StoredTensor stored_form(const Attribute& attribute) {
  if (!attribute.is_list && !attribute.tensors.empty()) return stored_form(attribute.tensors[0]);
  return stored_in(rest_of<pb::AttributeProto>(attribute).sparse_tensor());
}

void check_structure(std::string_view structure) {
  google::protobuf::Arena arena;
  read_proto(structure, arena);
}

Model from_onnx(const OnnxModel& model) {
  google::protobuf::Arena arena;
  return decode(read_proto(model.structure, arena), model.weights);
}

OnnxModel to_onnx(const Model& model) {
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::Create<pb::ModelProto>(&arena);
  OnnxModel encoded;
  encode(model, proto, encoded.weights);
  if (!proto.SerializeToString(&encoded.structure)) {
    fail<UnsupportedError>("the model is above 2 GB even without its weights");
  }
  return encoded;
}

}  // namespace tinforge::edit
