#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "frontend/onnx/import.hpp"
#include "tinforge/options.hpp"

/// An ONNX model to edit. Each part keeps, in `rest`, the protobuf that it came from, less the
/// parts that have structs of their own, so what is not edited is written as it was read.
/// Copies share their weights.
namespace tinforge::edit {

using Names = std::vector<std::string>;
using Dimensions = std::vector<Dimension>;

/// ONNX's numbers for the element types that edits name.
enum TypeCode : std::uint8_t { kUnknown = 0, kFloat32 = 1, kFloat16 = 10 };

struct Type {
  int code = kUnknown;
  std::optional<Dimensions> shape;

  bool operator==(const Type&) const = default;
};

/// What a graph says of an input, an output or an inner value.
struct Declaration {
  std::string name;
  Type type;
  /// Otherwise it is a sequence, a map or the like, whose type is only in `rest`.
  bool is_tensor = true;
  std::string rest;
};

struct Constant {
  std::string name;
  int code = kUnknown;
  Ints shape;
  std::string doc;
  /// As uint8. Data that is sparse, unread or stored as a list of numbers is in `rest` instead.
  std::optional<Tensor> bytes;
  bool is_sparse = false;
  std::string rest;
};

struct Graph;

/// At most one of its lists has elements: exactly one, unless it `is_list`.
struct Attribute {
  std::string name;
  bool is_list = false;
  Ints integers;
  std::vector<float> floats;
  Names strings;
  std::vector<Constant> tensors;
  std::vector<Graph> graphs;
  std::string rest;
};

struct Node {
  std::string name;
  std::string op;
  std::string domain;
  Names inputs;
  Names outputs;
  std::vector<Attribute> attributes;
  std::string rest;

  bool is_standard() const { return domain.empty() || domain == "ai.onnx"; }
  bool is(std::string_view standard_op) const { return op == standard_op && is_standard(); }
  /// What errors, layers and per-layer options call it, even if it has no name.
  std::string label() const;
  const Attribute* find(std::string_view attribute) const;
  std::int64_t integer(std::string_view attribute, std::int64_t otherwise) const;
};

struct Graph {
  std::string name;
  std::vector<Declaration> inputs;  ///< Old models also list their initializers here.
  std::vector<Declaration> outputs;
  std::vector<Declaration> values;
  std::vector<Constant> initializers;
  std::vector<Node> nodes;
  std::string rest;
};

struct Function {
  std::string name;
  std::string domain;
  std::vector<Node> nodes;
  std::vector<Attribute> defaults;
  std::string rest;
};

struct Opset {
  std::string domain;
  std::int64_t version = 0;
};

struct Model {
  Graph graph;
  std::vector<Function> functions;
  /// Those that are added at the end are written too.
  std::vector<Opset> opsets;
  std::string rest;
};

Model from_onnx(const OnnxModel& model);
OnnxModel to_onnx(const Model& model);

/// The model's settings and functions around another graph.
inline Model with_graph(const Model& model, Graph graph) {
  return {std::move(graph), model.functions, model.opsets, model.rest};
}

}  // namespace tinforge::edit
