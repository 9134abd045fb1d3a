#include "frontend/onnx/edit/standard.hpp"

#include <onnx/checker.h>
#include <onnx/defs/schema.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>

#include "base/log.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "frontend/onnx/edit/protobuf.hpp"

namespace tinforge::edit {
namespace {

const pb::OpSchema* schema_of(const Model& model, const Node& node) {
  const auto opset = std::ranges::find_if(model.opsets, [&](const Opset& one) {
    return node.is_standard() ? Node{.domain = one.domain}.is_standard()
                              : one.domain == node.domain;
  });
  if (opset == model.opsets.end()) return nullptr;
  return pb::OpSchemaRegistry::Schema(node.op, static_cast<int>(opset->version),
                                      node.is_standard() ? "" : node.domain);
}

// Inference would do arithmetic on the -1 that some exporters write for an unknown size.
void blank_negative_sizes(pb::GraphProto& graph) {
  for (auto* list : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
    for (pb::ValueInfoProto& info : *list) {
      if (!info.type().tensor_type().has_shape()) continue;
      for (auto& dim :
           *info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
        if (dim.dim_value() < 0) dim.clear_dim_value();
      }
    }
  }
}

// ONNX's rules read some inputs without asking whether they are there.
bool has_enough_operands(const Model& model, const Node& node) {
  const pb::OpSchema* schema = schema_of(model, node);
  return schema == nullptr || (std::ssize(node.inputs) >= schema->min_input() &&
                               std::ssize(node.outputs) >= schema->min_output());
}

void check_last_node(const Model& model, const pb::ModelProto& proto) {
  pb::checker::CheckerContext context;
  context.set_ir_version(static_cast<int>(proto.ir_version()));
  std::unordered_map<std::string, int> versions;
  for (const Opset& opset : model.opsets) versions[opset.domain] = static_cast<int>(opset.version);
  context.set_opset_imports(std::move(versions));
  pb::checker::LexicalScopeContext scope;
  for (const std::string& name : names_read(model.graph.nodes.back())) scope.add(name);
  pb::checker::check_node(*proto.graph().node().rbegin(), context, scope);
}

// The checker looks for a lifted tensor's file, unless its location starts with '#'.
void mark_in_memory(pb::GraphProto& graph) {
  const auto mark = [](pb::TensorProto& tensor) {
    for (auto& entry : *tensor.mutable_external_data()) entry.set_value("#");
  };
  std::ranges::for_each(*graph.mutable_initializer(), mark);
  for (pb::NodeProto& node : *graph.mutable_node()) {
    for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) mark(*attribute.mutable_t());
      if (attribute.has_g()) mark_in_memory(*attribute.mutable_g());
    }
  }
}

std::optional<std::string> objection_of(const Model& model,
                                        const std::function<void(pb::ModelProto&)>& check) {
  pb::ModelProto proto;
  std::vector<OnnxModel::Weight> weights;
  encode(model, proto, weights);
  blank_negative_sizes(*proto.mutable_graph());
  mark_in_memory(*proto.mutable_graph());
  try {
    check(proto);
  } catch (const std::exception& error) {
    // Inference cannot read large tensors, which is no fault of the model.
    const std::string message = error.what();
    if (message.find("external tensors") == std::string::npos) return message;
  }
  return std::nullopt;
}

std::vector<bool> accept_half(const std::vector<pb::OpSchema::FormalParameter>& parameters,
                              std::size_t count) {
  std::vector<bool> accepts(count);
  for (std::size_t i = 0; i < count && !parameters.empty(); ++i) {
    accepts[i] = std::ranges::any_of(parameters[std::min(i, parameters.size() - 1)].GetTypes(),
                                     [](pb::DataType type) { return *type == "tensor(float16)"; });
  }
  return accepts;
}

}  // namespace

bool infer_shapes(Model& model) {
  std::optional<std::string> obstacle;
  for_each_graph(model.graph, [&](Graph& graph) {
    sort_nodes(graph);
    for (const Node& node : graph.nodes) {
      if (!has_enough_operands(model, node)) obstacle = node.label();
    }
  });
  if (obstacle) {
    log(LogLevel::warning, "shapes are not inferred: node '{}' lacks inputs or outputs", *obstacle);
    return false;
  }
  google::protobuf::Arena arena;
  auto& proto = *google::protobuf::Arena::Create<pb::ModelProto>(&arena);
  std::vector<OnnxModel::Weight> weights;
  encode(model, proto, weights);
  blank_negative_sizes(*proto.mutable_graph());
  bool has_finished = true;
  try {
    pb::shape_inference::InferShapes(proto, pb::OpSchemaRegistry::Instance(),
                                     pb::ShapeInferenceOptions(false, 0, true));
  } catch (const std::exception& error) {
    log(LogLevel::warning, "shape inference stopped early: {}", error.what());
    has_finished = false;
  }
  std::vector<Declaration> inputs = std::move(model.graph.inputs);
  model.graph = decode(proto, weights).graph;
  model.graph.inputs = std::move(inputs);
  return has_finished;
}

bool is_defined(const Model& model, const Node& node) {
  return schema_of(model, node) != nullptr ||
         std::ranges::any_of(model.functions, [&](const Function& function) {
           return function.name == node.op && function.domain == node.domain;
         });
}

std::optional<std::string> find_model_violation(const Model& model) {
  return objection_of(model, [](pb::ModelProto& proto) { pb::checker::check_model(proto); });
}

std::optional<std::string> find_violation(const Model& model) {
  return objection_of(model, [&](pb::ModelProto& proto) {
    check_last_node(model, proto);
    pb::shape_inference::InferShapes(proto, pb::OpSchemaRegistry::Instance(),
                                     pb::ShapeInferenceOptions(true, 1, false));
  });
}

std::optional<HalfForm> half_form_of(const Model& model, const Node& node) {
  const pb::OpSchema* schema = schema_of(model, node);
  if (schema == nullptr) return std::nullopt;
  return HalfForm{accept_half(schema->inputs(), node.inputs.size()),
                  accept_half(schema->outputs(), node.outputs.size())};
}

}  // namespace tinforge::edit
