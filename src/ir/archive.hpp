#pragma once

#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "ir/dim_terms.hpp"

/// Lists all members of a struct for an Archive. It stops compiling when the struct gains one.
#define TINFORGE_ARCHIVED(Type, ...)                   \
  inline void members(Archive& archive, Type& value) { \
    auto& [__VA_ARGS__] = value;                       \
    archive(__VA_ARGS__);                              \
  }

namespace tinforge {

/// Writes values as bytes, or reads them back. The format lasts for one build of Tinforge.
class Archive {
 public:
  Archive() = default;
  /// For reading. What is short or out of range throws FileError.
  explicit Archive(std::string_view bytes) : is_reading_(true), unread_(bytes) {}

  /// Writing changes no value.
  void operator()(auto&... values) { (transfer(values), ...); }
  std::string written() && { return std::move(written_); }

 private:
  template <class Value>
  void transfer(Value& value) {
    if constexpr (std::is_arithmetic_v<Value> || std::is_enum_v<Value>) {
      transfer_bytes(&value, sizeof value);
    } else if constexpr (!std::is_empty_v<Value>) {
      members(*this, value);
    }
  }
  template <class Item>
  void transfer(std::vector<Item>& items) {
    items.resize(transfer_count(items.size()));
    for (Item& item : items) transfer(item);
  }
  template <class Item, class Less>
  void transfer(std::map<std::string, Item, Less>& map) {
    auto next = map.begin();
    for (std::size_t count = transfer_count(map.size()); count > 0; --count) {
      std::string key = is_reading_ ? "" : (next++)->first;
      transfer(key);
      transfer(map[key]);
    }
  }
  template <class Value>
  void transfer(std::optional<Value>& value) {
    if (transfer_number(value.has_value(), 2) != 0) transfer(value ? *value : value.emplace());
  }
  /// What several pointers share is written for each.
  template <class Value>
  void transfer(std::shared_ptr<const Value>& pointer) {
    if (transfer_number(pointer != nullptr, 2) == 0) return;
    if (is_reading_) pointer = std::make_shared<Value>();
    transfer(const_cast<Value&>(*pointer));
  }
  template <class... Kinds>
  void transfer(std::variant<Kinds...>& value) {
    std::size_t index = transfer_number(value.index(), sizeof...(Kinds));
    if (is_reading_) ((index-- == 0 ? void(value.template emplace<Kinds>()) : void()), ...);
    std::visit([this](auto& kind) { transfer(kind); }, value);
  }
  void transfer(std::string& text);
  void transfer(Tensor& tensor);
  void transfer(Dim& dim);
  /// Sizes are small, so that a shape takes a byte or two for each axis.
  void transfer(std::int64_t& number);

  void transfer_bytes(void* data, std::size_t bytes);
  std::uint64_t transfer_varint(std::uint64_t number);
  std::size_t transfer_number(std::size_t number, std::size_t end);
  /// Of items that take a byte or more each.
  std::size_t transfer_count(std::size_t count);

  bool is_reading_ = false;
  std::string_view unread_;
  std::string written_;
  /// Each symbolic size is spelt out once.
  std::vector<Dim> dims_;
  std::unordered_multimap<std::uint64_t, std::size_t> dim_by_hash_;
};

}  // namespace tinforge
