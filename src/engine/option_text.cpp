#include "tinforge/option_text.hpp"

#include <type_traits>

#include "engine/options.hpp"

namespace tinforge {
namespace {

template <class Value>
std::string json_of_text(std::string_view text) {
  if constexpr (requires(Value wrapper) { wrapper.value(); }) {
    return json_of_text<std::remove_cvref_t<decltype(Value().value())>>(text);
  } else if constexpr (std::is_enum_v<Value> || std::is_same_v<Value, std::string>) {
    return Json(text).dump();
  } else if constexpr (std::is_same_v<Value, bool>) {
    if (text == "True" || text == "1") return "true";
    return std::string(text == "False" || text == "0" ? "false" : text);
  } else {
    return std::string(text);
  }
}

}  // namespace

void set_option_from_text(EngineOptions& options, std::string_view name, std::string_view text) {
  std::string json;
  const auto translate = [&]<class Value>(const Option& option, const Value& /*value*/) {
    if (option.name == name) json = json_of_text<Value>(text);
  };
  try {
    each_option(translate, options);
  } catch (const Json::type_error&) {
    fail<InputError>("the value of {} is not UTF-8", name);
  }
  set_option(options, name, json);
}

}  // namespace tinforge
