#include "frontend/onnx/text_model.hpp"

#include <onnx/defs/parser.h>
#include <onnx/defs/schema.h>

#include "base/error.hpp"
#include "frontend/onnx/edit/constants.hpp"

namespace tinforge::test {
namespace {

namespace pb = ::ONNX_NAMESPACE;

pb::ModelProto parse_text(std::string_view text, int opset) {
  std::string whole(text);
  if (whole.at(whole.find_first_not_of(" \n")) != '<') {
    whole = fmt::format(R"(<ir_version: 10, opset_import: ["" : {}]> {})", opset, text);
  }
  pb::ModelProto model;
  const auto status = pb::OnnxParser::Parse(model, whole.c_str());
  if (!status.IsOK()) fail("{}", status.ErrorMessage());
  return model;
}

}  // namespace

std::string model_bytes(std::string_view text, int opset) {
  return parse_text(text, opset).SerializeAsString();
}

std::string model_with_weight(std::int64_t count, const std::string& bytes,
                              const std::map<std::string, std::string>& external) {
  pb::ModelProto model = parse_text("g (float[1] x) => (y) { y = Add(x, w) }", 21);
  pb::TensorProto& weight = *model.mutable_graph()->add_initializer();
  weight.set_name("w");
  weight.set_data_type(pb::TensorProto::FLOAT);
  weight.add_dims(count);
  weight.set_raw_data(bytes);
  for (const auto& [key, value] : external) {
    weight.set_data_location(pb::TensorProto::EXTERNAL);
    pb::StringStringEntryProto& entry = *weight.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
  return model.SerializeAsString();
}

Tensor parse_tensor(const std::string& bytes) {
  pb::ModelProto model;
  if (!model.mutable_graph()->add_initializer()->ParseFromString(bytes)) fail("not a tensor");
  return edit::value_of(
      edit::from_onnx(parse_onnx(model.SerializeAsString())).graph.initializers[0]);
}

int newest_opset() {
  return pb::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

std::map<std::string, Schema> standard_schemas() {
  std::map<std::string, Schema> schemas;
  for (const pb::OpSchema& latest : pb::OpSchemaRegistry::get_all_schemas()) {
    for (int opset = 6; opset <= newest_opset() && latest.domain().empty(); ++opset) {
      const pb::OpSchema* version = pb::OpSchemaRegistry::Schema(latest.Name(), opset, "");
      if (version == nullptr) continue;
      Schema& schema = schemas[latest.Name()];
      schema.most_inputs = std::max(schema.most_inputs, version->max_input());
      for (const auto& [name, attribute] : version->attributes()) schema.attributes.insert(name);
    }
  }
  return schemas;
}

}  // namespace tinforge::test
