#include "frontend/onnx/edit/messages.hpp"

#include <limits>

#include "base/error.hpp"
#include "frontend/onnx/edit/constants.hpp"
#include "frontend/onnx/edit/protobuf.hpp"
#include "frontend/onnx/wire.hpp"

namespace tinforge::edit {
namespace {

// The payloads of a field, without parsing the rest of a message that may be large.
std::vector<std::string_view> payloads_of(std::string_view message, std::uint64_t number) {
  std::vector<std::string_view> payloads;
  for (wire::FieldReader reader(message); const auto field = reader.next();) {
    if (field->number == number && field->is_delimited) payloads.push_back(field->payload);
  }
  return payloads;
}

std::string text_of(std::string_view message, std::uint64_t number) {
  const std::vector<std::string_view> texts = payloads_of(message, number);
  return texts.empty() ? "" : std::string(texts.back());
}

}  // namespace

std::pair<std::string, Tensor> parse_tensor(std::string_view bytes) {
  if (bytes.size() > std::numeric_limits<int>::max()) fail("it is longer than the limit, 2 GiB");
  pb::TensorProto proto;
  // Sequences, maps and optional values parse too, with their elements in these fields.
  if (!proto.ParseFromString(bytes) || !proto.has_data_type() || proto.has_segment() ||
      (proto.data_type() != pb::TensorProto::STRING && !proto.string_data().empty())) {
    fail("it is not one of ONNX's tensors (a TensorProto), or is damaged");
  }
  if (proto.data_location() == pb::TensorProto::EXTERNAL) fail("its data is in another file");
  const DataType type = syntax::element_type(proto.data_type());
  Constant constant{proto.name(), proto.data_type(), {proto.dims().begin(), proto.dims().end()}};
  if (proto.raw_data().empty()) {
    constant.rest = bytes;
  } else {
    constant.bytes = syntax::copy_bytes(proto.raw_data());
  }
  const syntax::StoredTensor stored = stored_form(constant);
  if (stored.bytes.size() != stored_size(constant)) {
    fail("its {} bytes of data are not a {}{}", stored.bytes.size(), type,
         to_string(constant.shape));
  }
  return {constant.name, stored.value()};
}

std::vector<std::pair<std::string, std::string>> metadata_in(std::string_view model) {
  std::vector<std::pair<std::string, std::string>> entries;
  for (const std::string_view entry : payloads_of(model, pb::ModelProto::kMetadataPropsFieldNumber))
    entries.emplace_back(text_of(entry, wire::kKey), text_of(entry, wire::kValue));
  return entries;
}

std::string doc_string_in(std::string_view graph) {
  return text_of(graph, pb::GraphProto::kDocStringFieldNumber);
}

}  // namespace tinforge::edit
