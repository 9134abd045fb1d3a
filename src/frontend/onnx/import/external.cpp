#include "frontend/onnx/import/external.hpp"

#include "base/convert.hpp"
#include "frontend/onnx/edit/model.hpp"

namespace tinforge::importer {
namespace {

ExternalAttribute value_of(const Call& call, const std::string& name) {
  using Kind = edit::Attribute::Kind;
  const edit::Attribute& attribute = *call.find(name);
  if (attribute.kind == Kind::integers) return attribute.integers;
  if (attribute.kind == Kind::floats) return call.reals(name);
  if (attribute.kind == Kind::strings) return attribute.strings;
  if (attribute.kind != Kind::tensor || is_opaque(call.tensor(name).type())) {
    fail<UnsupportedError>("attribute '{}' must hold numbers or texts", attribute.name);
  }
  if (is_float(call.tensor(name).type())) return to_vector<double>(call.tensor(name));
  return to_vector<std::int64_t>(call.tensor(name));
}

}  // namespace

Items import_external(const ExternalOps& ops, const edit::Node& node, Call& call) {
  ExternalAttributes attributes;
  for (const edit::Attribute& written : node.attributes) {
    if (call.has(written.name)) attributes[written.name] = value_of(call, written.name);
  }
  int count = call.input_count();
  while (count > 0 && !call.has(count - 1)) --count;
  Region& region = call.region();
  Values inputs;
  for (int i = 0; i < count; ++i) inputs.push_back(region.local(call[i]));
  Items outputs;
  for (const Value& result : ops.add(region, node.full_op(), inputs, attributes)) {
    outputs.emplace_back(region.wrap(result));
  }
  return outputs;
}

}  // namespace tinforge::importer
