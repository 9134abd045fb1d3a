#include "plugins/marshal.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace tinforge {
namespace {

using Element = std::pair<DataType, std::int32_t>;
constexpr auto kElements = std::to_array<Element>({{DataType::float32, TINFORGE_FLOAT32},
                                                   {DataType::uint8, TINFORGE_UINT8},
                                                   {DataType::int8, TINFORGE_INT8},
                                                   {DataType::uint16, TINFORGE_UINT16},
                                                   {DataType::int16, TINFORGE_INT16},
                                                   {DataType::int32, TINFORGE_INT32},
                                                   {DataType::int64, TINFORGE_INT64},
                                                   {DataType::boolean, TINFORGE_BOOL},
                                                   {DataType::float16, TINFORGE_FLOAT16},
                                                   {DataType::float64, TINFORGE_FLOAT64},
                                                   {DataType::uint32, TINFORGE_UINT32},
                                                   {DataType::uint64, TINFORGE_UINT64},
                                                   {DataType::bfloat16, TINFORGE_BFLOAT16}});

// An empty list must not be null, which marks the other kinds.
template <class Item>
const Item* address_of(const std::vector<Item>& list) {
  static const Item kNothing{};
  return list.empty() ? &kNothing : list.data();
}

}  // namespace

std::int32_t element_code(DataType type) {
  const auto* found = std::ranges::find(kElements, type, &Element::first);
  if (found == kElements.end()) fail<UnsupportedError>("a plugin cannot take {}", type);
  return found->second;
}

DataType element_type(std::int32_t code) {
  const auto* found = std::ranges::find(kElements, code, &Element::second);
  if (found == kElements.end()) fail<UnsupportedError>("a plugin cannot give type {}", code);
  return found->first;
}

PluginAttributes::PluginAttributes(ExternalAttributes attributes)
    : attributes_(std::move(attributes)) {
  for (const auto& [name, value] : attributes_) {
    TinforgeAttribute& view = views_.emplace_back(TinforgeAttribute{name.c_str()});
    if (const auto* integers = std::get_if<Ints>(&value)) {
      view.integers = address_of(*integers);
    } else if (const auto* reals = std::get_if<std::vector<double>>(&value)) {
      view.reals = address_of(*reals);
    } else {
      std::vector<const char*>& texts = texts_.emplace_back();
      for (const std::string& text : std::get<std::vector<std::string>>(value)) {
        if (text.find('\0') != std::string::npos) {
          fail<UnsupportedError>("attribute '{}' has a zero byte, which a plugin's text cannot",
                                 name);
        }
        texts.push_back(text.c_str());
      }
      view.texts = address_of(texts);
    }
    std::visit(
        [&](const auto& list) {
          view.count = std::ssize(list);
          text_ += fmt::format("{:?} {} {};", name, value.index(), list);
        },
        value);
  }
}

}  // namespace tinforge
