#include "tools/sharding/parts.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace tinforge {

Parts::Parts(const edit::Graph& graph, const TensorFacts& facts, ShardWriter& writer, int ranks)
    : facts_(facts), writer_(writer), ranks_(ranks) {
  for (const edit::Declaration& output : graph.outputs) outputs_.insert(output.name);
}

const Part* Parts::find(const std::string& tensor) const {
  const auto found = parts_.find(tensor);
  return found == parts_.end() ? nullptr : &found->second;
}

// An output of the model keeps its name when it is whole, and any other tensor when it is split.
std::string Parts::name_whole(const std::string& tensor) {
  const bool keeps_name = outputs_.contains(tensor) && makers_.contains(tensor);
  return wholes_[tensor] = keeps_name ? tensor : writer_.fresh(tensor);
}

// A gather would put the runs of a merged axis out of order, so such a tensor is computed again.
std::string Parts::whole(const std::string& tensor) {
  const auto is_lacking = [&](const std::string& name) {
    return parts_.contains(name) && !wholes_.contains(name);
  };
  for (edit::Names wanted{tensor}; !wanted.empty();) {
    const std::string name = wanted.back();
    if (!is_lacking(name)) {
      wanted.pop_back();
    } else if (const Part& part = parts_.at(name); part.outer == 1) {
      writer_.gather(part.name, part.axis, facts_.rank(name), name_whole(name));
    } else {
      edit::Node maker = *makers_.at(name);
      if (const auto input = std::ranges::find_if(maker.inputs, is_lacking);
          input != maker.inputs.end()) {
        wanted.push_back(*input);
        continue;
      }
      edit::rename_reads(maker, wholes_);
      maker.name = writer_.fresh(maker.label());
      for (std::string& output : maker.outputs) {
        if (!output.empty()) output = name_whole(output);
      }
      writer_.add(std::move(maker));
    }
  }
  return parts_.contains(tensor) ? wholes_.at(tensor) : tensor;
}

Part Parts::divide(const std::string& tensor, const std::string& source, int axis,
                   const std::string& reduction) {
  const Dim& length = facts_.shape(tensor).at(axis);
  if (length.is_constant() && length.value() < 2) {
    fail<InputError>("'{}' cannot be split along axis {}: its shape is {}", tensor, axis,
                     to_string(facts_.shape(tensor)));
  }
  if (length.is_constant() && ranks_ > 0 && length.value() % ranks_ != 0) {
    fail<InputError>("axis {} of '{}' has length {}, which does not divide evenly among {} ranks",
                     axis, tensor, length, ranks_);
  }
  return {.name = writer_.scatter(source, axis, facts_.rank(tensor), reduction),
          .axis = axis,
          .length = length,
          .measured = source,
          .measured_axis = axis};
}

// All ranks have the same whole tensor, so its maximum over them is itself.
Part Parts::cut(const std::string& tensor, int axis) {
  if (const Part* part = find(tensor); part != nullptr && part->axis == axis && part->outer == 1) {
    return *part;
  }
  const std::pair key(tensor, axis);
  if (!cuts_.contains(key)) cuts_.emplace(key, divide(tensor, whole(tensor), axis, "max"));
  return cuts_.at(key);
}

void Parts::scatter(const std::string& tensor, int axis, const std::string& reduction,
                    bool stays_whole) {
  parts_.emplace(tensor, divide(tensor, tensor, axis, reduction));
  if (stays_whole) wholes_[tensor] = tensor;
}

void Parts::add_split(const edit::Node& original, edit::Node rewritten, const Part& like) {
  for (std::string& output : rewritten.outputs) {
    if (output.empty()) continue;
    Part& part = parts_[output] = like;
    makers_[output] = &original;
    output = part.name = outputs_.contains(output) ? writer_.fresh(output) : output;
  }
  writer_.add(std::move(rewritten));
}

void Parts::add_whole(edit::Node node) {
  edit::Renaming renaming;
  for (const std::string& name : edit::names_read(node)) renaming[name] = whole(name);
  edit::rename_reads(node, renaming);
  writer_.add(std::move(node));
}

}  // namespace tinforge
