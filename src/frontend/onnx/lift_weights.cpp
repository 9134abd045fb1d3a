#include "frontend/onnx/lift_weights.hpp"

#include <charconv>
#include <vector>

#include "frontend/onnx/wire.hpp"

namespace tinforge {
namespace wire {

void read_entry(std::string_view bytes, ExternalData& data) {
  std::string_view key;
  std::string_view value;
  for (FieldReader reader(bytes); const auto field = reader.next();) {
    if (field->number == kKey) key = field->payload;
    if (field->number == kValue) value = field->payload;
  }
  if (key == "location") data.location = value;
  if (key != "offset" && key != "length") return;
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), number);
  if (error != std::errc() || end != value.end()) {
    fail<FileError>("tensor '{}' has the external data {} '{}', which is not a number of bytes",
                    data.tensor, key, value);
  }
  if (key == "offset") data.offset = number;
  if (key == "length") data.length = number;
}

void put_external(std::string& tensor, const ExternalData& data) {
  const auto put_entry = [&](std::string_view key, std::string_view value) {
    std::string entry;
    put_delimited(entry, kKey, key);
    put_delimited(entry, kValue, value);
    put_delimited(tensor, kExternalData, entry);
  };
  put_entry("location", data.location);
  if (data.length || data.offset != 0) put_entry("offset", std::to_string(data.offset));
  if (data.length) put_entry("length", std::to_string(*data.length));
  put_varint(tensor, std::uint64_t{kDataLocation} << 3 | kVarint);
  put_varint(tensor, 1);
}

namespace {

class Lifter {
 public:
  explicit Lifter(const WeightSource& source) : source_(source) {}

  OnnxModel run(std::string_view bytes) {
    model_.structure = rewrite(Message::model, bytes, -1);
    return std::move(model_);
  }

 private:
  std::string rewrite(Message message, std::string_view bytes, int depth) {
    if (message == Message::tensor) return rewrite_tensor(bytes);
    if (message == Message::graph && ++depth > kMaxNesting) refuse_nesting();
    std::string out;
    for (FieldReader reader(bytes); const auto field = reader.next();) {
      const std::optional<Message> child = child_of(message, *field);
      if (!child || (child == Message::note && source_.keeps_notes)) {
        out.append(field->whole);
      } else if (child != Message::note) {
        put_delimited(out, field->number, rewrite(*child, field->payload, depth));
      }
    }
    return out;
  }

  std::string rewrite_tensor(std::string_view bytes) {
    std::string out;
    ExternalData external;
    bool is_external = false;
    std::vector<std::string_view> entries;
    // Packed floats and doubles have the same bytes as raw data.
    std::vector<Field> contents;
    for (FieldReader reader(bytes); const auto field = reader.next();) {
      switch (field->number) {
        case kFloatData:
        case kDoubleData:
        case kRawData:
          if (!field->is_delimited || !field->payload.empty()) contents.push_back(*field);
          break;
        case kExternalData: entries.push_back(field->payload); break;
        case kDataLocation: is_external = field->varint == 1; break;
        case kName: external.tensor = field->payload; [[fallthrough]];
        default: out.append(field->whole);
      }
    }
    if (is_external) {
      for (const std::string_view entry : entries) read_entry(entry, external);
      if (source_.outside) {
        refer_to(out, {external.tensor, source_.outside(external)});
      } else {
        if (source_.unread) source_.unread(external);
        external.location.insert(0, kUnreadMark);
        put_external(out, external);
      }
    } else if (contents.size() == 1 && contents[0].payload.size() >= kFewestBytesLifted) {
      refer_to(out, {external.tensor, source_.inside(contents[0].payload)});
    } else {
      for (const Field& content : contents) out.append(content.whole);
    }
    return out;
  }

  void refer_to(std::string& tensor, OnnxModel::Weight weight) {
    put_external(tensor, {.location = std::to_string(model_.weights.size())});
    model_.weights.push_back(std::move(weight));
  }

  const WeightSource& source_;
  OnnxModel model_;
};

}  // namespace
}  // namespace wire

void refuse_nesting() {
  fail<UnsupportedError>("subgraphs and functions are nested more than {} deep", kMaxNesting);
}

OnnxModel lift_weights(std::string_view bytes, const WeightSource& source) {
  return wire::Lifter(source).run(bytes);
}

}  // namespace tinforge
