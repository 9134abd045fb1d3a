#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "frontend/onnx/import.hpp"

/// A model as plain structs, so that only one source file needs ONNX's slow headers.
namespace tinforge::syntax {

/// How deep subgraphs and function calls may nest.
inline constexpr int kMaxNesting = 32;
[[noreturn]] void refuse_nesting();

/// The type with this number in ONNX. Throws UnsupportedError for strings and complex numbers.
DataType element_type(std::int64_t code);
Tensor copy_bytes(std::string_view bytes);

/// A tensor as the model stores it. It is checked and decoded only if it is used.
struct StoredTensor {
  std::string name;
  std::int64_t type_code = 0;
  Ints shape;
  Tensor bytes;
  /// For a sparse tensor, the above are its values.
  std::shared_ptr<const StoredTensor> sparse_indices;
  Ints dense_shape;
  mutable std::optional<Tensor> decoded;

  const Tensor& value() const;
};

struct Graph;

struct Attribute {
  /// In a function's body, stands for that attribute of the call.
  struct Reference {
    std::string name;
  };
  std::string name;
  /// A single number or text is a list of one.
  std::variant<std::monostate, Ints, std::vector<double>, std::vector<std::string>, StoredTensor,
               std::shared_ptr<const Graph>, Reference>
      value;

  const Graph* graph() const;
};

struct Node {
  std::string name;    ///< Never empty.
  std::string op;      ///< With its domain in front, unless that is the standard one.
  std::string callee;  ///< The key in Model::functions, if it has one.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
};

struct Declaration {
  std::string name;
  std::string_view kind = "tensor";  ///< Or "a sequence", "a map" and so on.
  std::int64_t type_code = 0;
  /// A blank size is a symbol named after the value and the axis.
  std::optional<Shape> shape;
};

struct Graph {
  std::vector<Declaration> inputs;  ///< Leaves out those that have an initializer.
  std::vector<Declaration> outputs;
  std::map<std::string, StoredTensor, std::less<>> initializers;
  std::vector<Node> nodes;
  /// The names that it and its subgraphs use but do not define.
  std::vector<std::string> outer_names;
};

/// Versions by domain. The standard domain is "".
using Opsets = std::map<std::string, std::int64_t>;

struct Function {
  Graph body;
  std::vector<Attribute> defaults;
  Opsets opsets;
};

struct Model {
  Graph graph;
  std::map<std::string, Function> functions;
  Opsets opsets;  ///< Always has the standard domain.
};

/// Throws MalformedModel unless the bytes are a ModelProto with a graph.
void check_structure(std::string_view structure);
Model parse(const OnnxModel& model);

/// Every name that a node reads, through its subgraphs too.
std::vector<std::string_view> names_read(const Node& node);
/// The nodes that the outputs need, each after its inputs, and otherwise in the file's order.
std::vector<const Node*> schedule(const Graph& graph);
/// The number of nodes once every function call is replaced by its body. Throws if a function
/// calls itself, or if nesting or that number is past its limit.
std::int64_t expanded_size(const Model& model);

}  // namespace tinforge::syntax
