#include "frontend/onnx/import/external.hpp"

#include "base/convert.hpp"
#include "frontend/onnx/syntax.hpp"

namespace tinforge::importer {
namespace {

ExternalAttribute value_of(const syntax::Attribute& attribute) {
  if (const auto* integers = std::get_if<Ints>(&attribute.value)) return *integers;
  if (const auto* reals = std::get_if<std::vector<double>>(&attribute.value)) return *reals;
  if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute.value)) return *texts;
  const auto* stored = std::get_if<syntax::StoredTensor>(&attribute.value);
  if (stored == nullptr || is_opaque(stored->value().type())) {
    fail<UnsupportedError>("attribute '{}' must hold numbers or texts", attribute.name);
  }
  if (is_float(stored->value().type())) return to_vector<double>(stored->value());
  return to_vector<std::int64_t>(stored->value());
}

}  // namespace

Items import_external(const ExternalOps& ops, const syntax::Node& node, Call& call) {
  ExternalAttributes attributes;
  for (const syntax::Attribute& written : node.attributes) {
    if (const syntax::Attribute* given = call.find(written.name)) {
      attributes[written.name] = value_of(*given);
    }
  }
  int count = call.input_count();
  while (count > 0 && !call.has(count - 1)) --count;
  Region& region = call.region();
  Values inputs;
  for (int i = 0; i < count; ++i) inputs.push_back(region.local(call[i]));
  Items outputs;
  for (const Value& result : ops.add(region, node.op, inputs, attributes)) {
    outputs.emplace_back(region.wrap(result));
  }
  return outputs;
}

}  // namespace tinforge::importer
