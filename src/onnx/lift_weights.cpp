#include "onnx/lift_weights.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

#include "base/error.hpp"
#include "onnx/syntax.hpp"

namespace tinforge {
namespace {

constexpr std::size_t kFewestBytesLifted = 1024;

enum WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  std::uint64_t number = 0;
  bool is_delimited = false;
  std::uint64_t varint = 0;
  std::string_view payload;
  std::string_view whole;
};

class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

  std::optional<Field> next() {
    if (rest_.empty()) return std::nullopt;
    const std::string_view start = rest_;
    const std::uint64_t tag = varint();
    Field field{.number = tag >> 3, .is_delimited = (tag & 7) == kDelimited};
    if (field.number == 0) throw MalformedModel("a field has the number 0", false);
    switch (tag & 7) {
      case kVarint: field.varint = varint(); break;
      case kFixed64: take(8); break;
      case kDelimited: field.payload = take(varint()); break;
      case kFixed32: take(4); break;
      default: throw MalformedModel("a field has an unknown encoding", false);
    }
    field.whole = start.substr(0, start.size() - rest_.size());
    return field;
  }

 private:
  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) {
      throw MalformedModel(fmt::format("at least {} bytes are missing", count - rest_.size()),
                           true);
    }
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<std::uint8_t>(take(1)[0]);
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    throw MalformedModel("a number is too long", false);
  }

  std::string_view rest_;
};

void put_varint(std::string& out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

void put_delimited(std::string& out, std::uint64_t number, std::string_view payload) {
  put_varint(out, number << 3 | kDelimited);
  put_varint(out, payload.size());
  out.append(payload);
}

enum class Message : std::uint8_t { model, function, graph, node, attribute, sparse, tensor, note };

struct Nesting {
  Message parent;
  std::uint64_t field;
  Message child;
};

// Field numbers are those of onnx.proto.
constexpr auto kNestings = std::to_array<Nesting>({
    {Message::model, 7, Message::graph},
    {Message::model, 20, Message::note},
    {Message::model, 25, Message::function},
    {Message::function, 7, Message::node},
    {Message::function, 11, Message::attribute},
    {Message::graph, 1, Message::node},
    {Message::graph, 5, Message::tensor},
    {Message::graph, 15, Message::sparse},
    {Message::node, 5, Message::attribute},
    {Message::node, 6, Message::note},
    {Message::node, 9, Message::note},
    {Message::attribute, 5, Message::tensor},
    {Message::attribute, 6, Message::graph},
    {Message::attribute, 11, Message::graph},
    {Message::attribute, 22, Message::sparse},
    {Message::sparse, 1, Message::tensor},
    {Message::sparse, 2, Message::tensor},
});

enum TensorField : std::uint8_t {
  kFloatData = 4,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kExternalData = 13,
  kDataLocation = 14,
};
enum EntryField : std::uint8_t { kKey = 1, kValue = 2 };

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
    if (message == Message::graph && ++depth > syntax::kMaxNesting) syntax::refuse_nesting();
    std::string out;
    for (FieldReader reader(bytes); const auto field = reader.next();) {
      const auto* nesting = std::ranges::find_if(kNestings, [&](const Nesting& known) {
        return known.parent == message && known.field == field->number;
      });
      if (nesting == kNestings.end() || !field->is_delimited) {
        out.append(field->whole);
      } else if (nesting->child != Message::note) {
        put_delimited(out, field->number, rewrite(nesting->child, field->payload, depth));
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
      refer_to(out, {external.tensor, source_.outside(external)});
    } else if (contents.size() == 1 && contents[0].payload.size() >= kFewestBytesLifted) {
      refer_to(out, {external.tensor, source_.inside(contents[0].payload)});
    } else {
      for (const Field& content : contents) out.append(content.whole);
    }
    return out;
  }

  void refer_to(std::string& tensor, OnnxModel::Weight weight) {
    std::string entry;
    put_delimited(entry, kKey, "location");
    put_delimited(entry, kValue, std::to_string(model_.weights.size()));
    put_delimited(tensor, kExternalData, entry);
    put_varint(tensor, std::uint64_t{kDataLocation} << 3 | kVarint);
    put_varint(tensor, 1);
    model_.weights.push_back(std::move(weight));
  }

  const WeightSource& source_;
  OnnxModel model_;
};

}  // namespace

OnnxModel lift_weights(std::string_view bytes, const WeightSource& source) {
  return Lifter(source).run(bytes);
}

}  // namespace tinforge
