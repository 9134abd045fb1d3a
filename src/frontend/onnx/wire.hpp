#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "frontend/onnx/lift_weights.hpp"

/// Protobuf's wire format, as far as moving weights out of a model and back in needs it.
namespace tinforge::wire {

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

inline void put_varint(std::string& out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

inline void put_header(std::string& out, std::uint64_t number, std::uint64_t length) {
  put_varint(out, number << 3 | kDelimited);
  put_varint(out, length);
}

inline void put_delimited(std::string& out, std::uint64_t number, std::string_view payload) {
  put_header(out, number, payload.size());
  out.append(payload);
}

enum class Message : std::uint8_t { model, function, graph, node, attribute, sparse, tensor, note };

struct Nesting {
  Message parent;
  std::uint64_t field;
  Message child;
};

// Field numbers are those of onnx.proto.
inline constexpr auto kNestings = std::to_array<Nesting>({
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
    {Message::attribute, 10, Message::tensor},
    {Message::attribute, 11, Message::graph},
    {Message::attribute, 22, Message::sparse},
    {Message::sparse, 1, Message::tensor},
    {Message::sparse, 2, Message::tensor},
});

/// What the field holds, if that is a note or may have tensors in it.
inline std::optional<Message> child_of(Message parent, const Field& field) {
  const auto* nesting = std::ranges::find_if(kNestings, [&](const Nesting& known) {
    return known.parent == parent && known.field == field.number;
  });
  if (nesting == kNestings.end() || !field.is_delimited) return std::nullopt;
  return nesting->child;
}

enum TensorField : std::uint8_t {
  kFloatData = 4,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kExternalData = 13,
  kDataLocation = 14,
};
enum EntryField : std::uint8_t { kKey = 1, kValue = 2 };

/// Adds what one entry of a tensor's `external_data` says.
void read_entry(std::string_view bytes, ExternalData& data);
/// Appends the fields that make a tensor external. An offset goes only with a length, or if not 0.
void put_external(std::string& tensor, const ExternalData& data);

}  // namespace tinforge::wire
