#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/onnx/import.hpp"
#include "frontend/onnx/stored_tensor.hpp"
#include "tinforge/options.hpp"

#pragma GCC visibility push(default)

/// The syntax tree of an ONNX model, to import or to edit. Each part keeps, in `rest`, the protobuf
/// that it came from, less the parts that have structs of their own, so what is not edited is
/// written as it was read. Copies share their weights.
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
  /// Or "a sequence", "a map" and the like, whose type is only in `rest`.
  std::string_view kind = "tensor";
  std::string rest;

  bool is_tensor() const { return kind == "tensor"; }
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

  enum class Kind : std::uint8_t { other, integers, floats, strings, tensor, graph };
  /// What it held when it was read, even as an empty list. A sparse tensor is in `rest`.
  Kind kind = Kind::other;
  /// In a function's body, the attribute of the call that it stands for.
  std::string reference;
};

/// With the domain in front, unless that is the standard one.
inline std::string full_name(const std::string& domain, const std::string& name) {
  return domain.empty() || domain == "ai.onnx" ? name : domain + "." + name;
}

struct Node {
  std::string name;
  std::string op;
  std::string domain;
  Names inputs;
  Names outputs;
  std::vector<Attribute> attributes;
  std::string rest;
  /// Tells functions of one name apart.
  std::string overload;

  bool is_standard() const { return domain.empty() || domain == "ai.onnx"; }
  bool is(std::string_view standard_op) const { return op == standard_op && is_standard(); }
  std::string full_op() const { return full_name(domain, op); }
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

struct Opset {
  std::string domain;
  std::int64_t version = 0;
};

struct Function {
  std::string name;
  std::string domain;
  std::string overload;
  /// Its ports have only names, and only its nodes are written.
  Graph body;
  std::vector<Attribute> defaults;
  std::vector<Opset> opsets;
  std::string rest;
};

struct Model {
  Graph graph;
  std::vector<Function> functions;
  /// Those that are added at the end are written too.
  std::vector<Opset> opsets;
  std::string rest;
};

/// Throws MalformedModel unless the bytes are a ModelProto with a graph.
void check_structure(std::string_view structure);
Model from_onnx(const OnnxModel& model);
OnnxModel to_onnx(const Model& model);

/// Its data as bytes, in whichever way the file holds it. Throws FileError if that was not read.
syntax::StoredTensor stored_form(const Constant& constant);
/// For one of the kind `tensor`.
syntax::StoredTensor stored_form(const Attribute& attribute);

/// The model's settings and functions around another graph.
inline Model with_graph(const Model& model, Graph graph) {
  return {std::move(graph), model.functions, model.opsets, model.rest};
}

}  // namespace tinforge::edit

#pragma GCC visibility pop
