// The shapes and ranges that Polygraphy lets pass.
#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "tools/session/feed.hpp"

namespace tinforge {
namespace {

// An exact name outranks one with a `*`.
template <class Entry>
std::map<std::string, Entry> by_input(const std::map<std::string, Entry>& given,
                                      const Ports& inputs, std::set<std::string>& unknown) {
  std::map<std::string, Entry> found;
  for (const auto& [pattern, entry] : given) {
    bool has_matched = false;
    for (const OnnxSignature::Port& port : inputs) {
      if (!matches_pattern(pattern, port.name)) continue;
      has_matched = true;
      if (pattern == port.name || !found.contains(port.name)) found[port.name] = entry;
    }
    if (!has_matched) unknown.insert(pattern);
  }
  return found;
}

// Returns whether the shape had open sizes.
bool fix_open_sizes(const OnnxSignature::Port& input, Ints& shape) {
  if (gives_values(input, shape) || std::ranges::count(shape, -1) == 0) return false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_declared =
        input.shape && input.shape->size() == shape.size() && (*input.shape)[axis].is_constant();
    if (shape[axis] < 0) shape[axis] = is_declared ? (*input.shape)[axis].value() : 1;
  }
  return true;
}

std::optional<std::string> objection_to(const OnnxSignature::Port& input, const Ints& shape) try {
  if (std::ranges::count(shape, -1) > 0 && !gives_values(input, shape))
    return fmt::format("the shape {} of input '{}' has open sizes", to_string(shape), input.name);
  if (!gives_values(input, shape)) check_shape(input, shape);
  return std::nullopt;
} catch (const InputError& error) {
  return error.what();
}

void settle_shape(const OnnxSignature::Port& input, ShapeMap& shapes, bool has_engine) {
  Ints& shape = shapes.at(input.name);
  if (has_engine) {
    if (!fix_open_sizes(input, shape)) return;
    log(LogLevel::warning, "input '{}' has open sizes; taking {}", input.name, to_string(shape));
  } else if (const auto objection = objection_to(input, shape)) {
    log(LogLevel::warning, "{}, so that shape is not used", *objection);
    shapes.erase(input.name);
  }
}

}  // namespace

SessionOptions forgiven(SessionOptions options, const Ports& inputs, bool has_engine) {
  if (!options.forgives_inputs) return options;
  std::set<std::string> unknown;
  options.input_shapes = by_input(options.input_shapes, inputs, unknown);
  for (Profile& profile : options.engine.profiles) {
    profile = by_input(profile, inputs, unknown);
    for (auto& [name, range] : profile) {
      for (Ints* shape : {&range.min, &range.opt, &range.max})
        fix_open_sizes(inputs[index_of(inputs, name)], *shape);
    }
  }
  std::erase_if(options.value_ranges, [&](const auto& entry) {
    const std::string& name = entry.first;
    if (name.empty() || std::ranges::count(inputs, name, &OnnxSignature::Port::name) > 0)
      return false;
    unknown.insert(name);
    return true;
  });
  for (const std::string& name : unknown)
    log(LogLevel::warning, "the model has no input '{}', so its shape or range is not used", name);
  for (const OnnxSignature::Port& input : inputs) {
    if (options.input_shapes.contains(input.name))
      settle_shape(input, options.input_shapes, has_engine);
    const auto& profiles = options.engine.profiles;
    if (input.shape || !options.generates() || options.input_shapes.contains(input.name) ||
        (!profiles.empty() && profiles[0].contains(input.name)))
      continue;
    log(LogLevel::warning, "input '{}' has no declared shape, so it is a scalar", input.name);
    options.input_shapes[input.name] = {};
  }
  return options;
}

}  // namespace tinforge
