#include "tools/session/port_formats.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/graph.hpp"
#include "frontend/onnx/named_weights.hpp"
#include "frontend/onnx/stored_tensor.hpp"

namespace tinforge {
namespace {

bool is_index_type(DataType type) { return type == DataType::int32 || type == DataType::int64; }

// The nodes between one port and the tensor that stands for it inside the model.
class Adapter {
 public:
  Adapter(const edit::Declaration& port, PortFormat format, bool is_for_all)
      : port_(port), inner_(port.name + std::string(kPortMark)), code_(port.type.code) {
    if (format.type) choose_type(*format.type, is_for_all);
    if (format.axes_before_channels == 0) return;
    const std::size_t rank = port.type.shape ? port.type.shape->size() : 0;
    if (rank <= format.axes_before_channels) {
      fail<InputError>("'{}' has too few declared axes for a format with channels last", port.name);
    }
    order_.resize(rank);
    std::iota(order_.begin(), order_.end(), 0);
    const auto channels = order_.end() - format.axes_before_channels - 1;
    std::rotate(channels, channels + 1, order_.end());
  }

  bool changes_anything() const { return code_ != port_.type.code || !order_.empty(); }
  int code() const { return code_; }
  const std::string& inner() const { return inner_; }

  std::vector<edit::Node> from_input() {
    std::string x = port_.name;
    if (!order_.empty()) {
      const std::string order = add("Constant", {}, {{"value_ints", true, order_}});
      x = add("Reshape", {x, add("Gather", {add("Shape", {x}), order})});
      Ints back(order_.size());
      for (std::size_t axis = 0; axis < order_.size(); ++axis) back[order_[axis]] = axis;
      x = add("Transpose", {x}, {{"perm", true, back}});
    }
    return finish(x, port_.type.code, inner_);
  }

  std::vector<edit::Node> to_output() {
    std::string y = inner_;
    if (!order_.empty()) {
      y = add("Reshape", {add("Transpose", {y}, {{"perm", true, order_}}), add("Shape", {y})});
    }
    return finish(y, code_, port_.name);
  }

 private:
  // A format for all ports leaves alone those of another kind, such as token ids among floats.
  void choose_type(DataType wanted, bool is_for_all) {
    const DataType own = syntax::element_type(port_.type.code);
    if (wanted == own || (is_for_all && is_float(wanted) && !is_float(own))) return;
    if (!(is_float(wanted) && is_float(own)) && !(is_index_type(wanted) && is_index_type(own))) {
      fail<InputError>("'{}' is {}, and cannot be given the format {}", port_.name, own, wanted);
    }
    code_ = edit::code_of(wanted);
  }

  std::string add(std::string op, edit::Names inputs,
                  std::vector<edit::Attribute> attributes = {}) {
    const std::string name = fmt::format("{}.{}", inner_, nodes_.size());
    nodes_.push_back({name, std::move(op), "", std::move(inputs), {name}, std::move(attributes)});
    return name;
  }

  std::vector<edit::Node> finish(const std::string& tensor, int code, const std::string& result) {
    add("Cast", {tensor}, {{"to", false, {code}}});
    nodes_.back().outputs = {result};
    return std::move(nodes_);
  }

  edit::Declaration port_;
  std::string inner_;
  int code_;
  Ints order_;  ///< The axes as they lie in memory; empty for the model's own order.
  std::vector<edit::Node> nodes_;
};

void adapt(edit::Graph& graph, const edit::Names& names, const std::vector<PortFormat>& formats,
           bool is_input) {
  if (formats.empty()) return;
  if (formats.size() != 1 && formats.size() != names.size()) {
    fail<InputError>("{} formats are given for {} {}", formats.size(), names.size(),
                     is_input ? "inputs" : "outputs");
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    edit::Declaration& port = *std::ranges::find(is_input ? graph.inputs : graph.outputs, names[i],
                                                 &edit::Declaration::name);
    Adapter adapter(port, formats[i % formats.size()], formats.size() < names.size());
    if (!adapter.changes_anything()) continue;
    const bool is_computed = edit::producers_in(graph).contains(port.name);
    if (!is_input && !is_computed)
      fail<InputError>("no node computes '{}', so its format is fixed", port.name);
    port.type.code = adapter.code();
    for (edit::Node& node : graph.nodes) {
      edit::rename_reads(node, {{port.name, adapter.inner()}});
      std::ranges::replace(node.outputs, port.name, adapter.inner());
    }
    const std::vector<edit::Node> nodes = is_input ? adapter.from_input() : adapter.to_output();
    graph.nodes.insert(is_input ? graph.nodes.begin() : graph.nodes.end(), nodes.begin(),
                       nodes.end());
  }
}

}  // namespace

OnnxModel with_port_formats(const OnnxModel& model, const std::vector<PortFormat>& inputs,
                            const std::vector<PortFormat>& outputs) {
  if (inputs.empty() && outputs.empty()) return model;
  edit::Model edited = edit::from_onnx(model);
  adapt(edited.graph, edit::names_of(edit::true_inputs(edited.graph)), inputs, true);
  adapt(edited.graph, edit::names_of(edited.graph.outputs), outputs, false);
  return edit::to_onnx(edited);
}

}  // namespace tinforge
