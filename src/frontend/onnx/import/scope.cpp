#include "frontend/onnx/import/scope.hpp"

#include <algorithm>

#include "frontend/onnx/import/external.hpp"
#include "frontend/onnx/lift_weights.hpp"
#include "frontend/short_sizes.hpp"

namespace tinforge::importer {
namespace {

// Not a ModelError, so that no fallback catches it and tries again.
class OutOfSteps : public Blocked {};

std::string about(const edit::Node& node, const std::string& name, std::string_view problem) {
  return fmt::format("node '{}' ({}): {}", name, node.full_op(), problem);
}

Blocked::Refusal refusal_of(const edit::Node& node, const std::string& name,
                            const UnsupportedError& error) {
  return {fmt::format("({}): {}", node.full_op(), error.what()), name};
}

void merge(Blocked& all, const Blocked& more, const edit::Node& node, const std::string& name) {
  all.refusals.insert(all.refusals.end(), more.refusals.begin(), more.refusals.end());
  for (const std::string& need : more.needs) all.needs.push_back(about(node, name, need));
  all.values.insert(more.values.begin(), more.values.end());
  all.shapes.insert(more.shapes.begin(), more.shapes.end());
}

}  // namespace

Session::Session(ModelIndex& imported, const ImportOptions& options)
    : index(imported),
      external_ops(options.external_ops),
      exact_reshapes(options.exact_reshapes),
      steps_left(100'000 + 8 * imported.expanded_size()) {}

bool Session::is_external(const edit::Node& node) const {
  return external_ops != nullptr && external_ops->has(node.full_op());
}

Scope::Scope(Session& session, Region& region)
    : session_(session),
      region_(region),
      graph_(session.index.model().graph),
      opset_(version_of(session.index.model().opsets, "").value_or(1)) {}

Scope::Scope(const Scope& outer, const edit::Graph& graph, Region& region, const Exprs& trips)
    : session_(outer.session_),
      region_(region),
      graph_(graph),
      outer_(&outer),
      opset_(outer.opset_),
      depth_(outer.depth_ + 1),
      trips_(outer.trips_),
      function_(outer.function_),
      caller_(outer.caller_),
      prefix_(outer.prefix_) {
  if (depth_ > kMaxNesting) refuse_nesting();
  trips_.insert(trips_.end(), trips.begin(), trips.end());
}

const edit::Attribute* Scope::argument(std::string_view name) const {
  if (caller_ == nullptr) return nullptr;
  if (const edit::Attribute* given = caller_->find(name)) return given;
  const auto fallback = std::ranges::find(function_->defaults, name, &edit::Attribute::name);
  return fallback == function_->defaults.end() ? nullptr : &*fallback;
}

Item Scope::lookup(std::string_view name) const {
  if (name.empty()) return {};
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto item = scope->items_.find(name); item != scope->items_.end()) {
      return item->second.within(region_);
    }
    if (const Tensor* stored = index().initializer(scope->graph_, name))
      return region_.tensor(*stored);
  }
  fail<ModelError>("'{}' is not an input, an initializer or the output of a node", name);
}

bool Scope::is_blocked(std::string_view name) const {
  const auto item = items_.find(name);
  return item != items_.end() && item->second.is_blocked;
}

Items Scope::run(const Items& inputs, Blocked blocked) {
  const std::vector<edit::Declaration>& declared = index().inputs(graph_);
  if (inputs.size() != declared.size()) {
    fail<ModelError>("its graph has {} inputs, but gets {}", declared.size(), inputs.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) items_[declared[i].name] = inputs[i];
  session_.steps_left -= 1 + std::ssize(graph_.nodes);
  if (session_.steps_left < 0) {
    OutOfSteps stop;
    stop.refusals.push_back({"the model's nested loops expand to too many nodes"});
    throw OutOfSteps(stop);
  }
  for (const edit::Node* node : index().schedule(graph_)) {
    const std::string name = prefix_ + node->label();
    try {
      const auto is_missing = [&](std::string_view input) { return is_blocked(input); };
      if (blocked.empty() || std::ranges::none_of(index().names_read(*node), is_missing)) {
        import_node(*node, name);
        continue;
      }
      survey(*node, name, depth_, blocked);
    } catch (const OutOfSteps&) {
      throw;
    } catch (const Blocked& more) {
      merge(blocked, more, *node, name);
    } catch (const UnsupportedError& error) {
      blocked.refusals.push_back(refusal_of(*node, name, error));
    } catch (const DeviceError&) {
      throw;
    } catch (const Error& error) {
      throw ModelError(about(*node, name, error.what()));
    }
    for (const std::string& output : node->outputs) {
      if (!output.empty()) items_[output] = Item::blocked();
    }
  }
  if (!blocked.empty()) throw Blocked(std::move(blocked));
  Items outputs;
  for (const edit::Declaration& output : graph_.outputs) outputs.push_back(lookup(output.name));
  return outputs;
}

void Scope::import_node(const edit::Node& node, const std::string& name) {
  const edit::Function* function = index().callee(node);
  const bool is_function = function != nullptr;
  const bool is_external = session_.is_external(node);
  const Operator* known = is_external || is_function ? nullptr : &operator_for(node);
  Items inputs;
  for (const std::string& input : node.inputs) {
    region_.set_sources({input});
    inputs.push_back(lookup(input));
  }
  region_.set_sources({name});
  Call call(*this, node, std::move(inputs));
  const Items outputs = is_external   ? import_external(*session_.external_ops, node, call)
                        : is_function ? call_function(*function, call, name)
                                      : import_operator(*known, call);
  for (int i = 0; i < call.output_count(); ++i) {
    if (!call.wants(i)) continue;
    if (i >= std::ssize(outputs)) fail<UnsupportedError>("output {} is not supported", i);
    const Expr tensor = outputs[i].tensor;
    items_[node.outputs[i]] = tensor ? with_short_sizes(region_.local(tensor)) : outputs[i];
  }
}

Items Scope::call_function(const edit::Function& function, Call& call,
                           const std::string& name) const {
  Scope body(*this, function.body, region_);
  body.outer_ = nullptr;
  body.opset_ =
      version_of(function.opsets, "").value_or(version_of(index().model().opsets, "").value_or(1));
  body.function_ = &function;
  body.caller_ = &call;
  body.prefix_ = name + "/";
  Items inputs = call.items();
  inputs.resize(std::max(inputs.size(), function.body.inputs.size()));
  return body.run(inputs);
}

void Scope::survey(const edit::Node& node, const std::string& name, int depth,
                   Blocked& blocked) const {
  if (session_.is_external(node)) return;
  const auto survey_all = [&](const edit::Graph& graph, const std::string& prefix) {
    if (depth >= kMaxNesting) refuse_nesting();
    for (const edit::Node* inner : index().schedule(graph)) {
      survey(*inner, prefix + inner->label(), depth + 1, blocked);
    }
  };
  const edit::Function* function = index().callee(node);
  if (function != nullptr) {
    survey_all(function->body, name + "/");
    return;
  }
  try {
    operator_for(node);
  } catch (const UnsupportedError& error) {
    blocked.refusals.push_back(refusal_of(node, name, error));
  }
  for (const edit::Attribute& attribute : node.attributes) {
    for (const edit::Graph& inner : attribute.graphs) survey_all(inner, prefix_);
  }
}

}  // namespace tinforge::importer
