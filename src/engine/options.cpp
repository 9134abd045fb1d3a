#include "engine/options.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/data_type.hpp"
#include "compiler/knobs.hpp"
#include "store/settings.hpp"

namespace tinforge {
namespace {

using Names = std::initializer_list<std::string_view>;

constexpr Names kPrecisionNames{"fp32", "fp16", "bf16"};
constexpr Names kQuantizationNames{"none", "int8", "fp8"};
constexpr Names kMethodNames{"min_max", "entropy", "percentile"};

constexpr Names names_of(Precision /*any*/) { return kPrecisionNames; }
constexpr Names names_of(Quantization /*any*/) { return kQuantizationNames; }
constexpr Names names_of(CalibrationMethod /*any*/) { return kMethodNames; }
constexpr Names names_of(CacheMode /*any*/) { return kCacheModeNames; }
constexpr Names names_of(EvictionPolicy /*any*/) { return kEvictionPolicyNames; }

std::string_view name_among(auto value) { return names_of(value).begin()[static_cast<int>(value)]; }

// Values to and from JSON. Reading throws InputError, which says what it wants.
struct OptionJson {
  static void expect(bool is_so, std::string_view wanted) {
    if (!is_so) throw InputError(std::string(wanted));
  }

  template <class Value>
  static void read(const Json& json, Value& value) {
    if constexpr (std::is_enum_v<Value>) {
      const Names names = names_of(value);
      const auto* found = std::ranges::find(names, json.is_string() ? json.get<std::string>() : "");
      expect(found != names.end(),
             fmt::format("one of {}", fmt::join(names.begin(), names.end(), ", ")));
      value = static_cast<Value>(found - names.begin());
    } else if constexpr (std::is_same_v<Value, bool>) {
      expect(json.is_boolean(), "true or false");
      value = json;
    } else if constexpr (std::is_integral_v<Value>) {
      expect(json.is_number_unsigned()
                 ? std::in_range<Value>(json.get<std::uint64_t>())
                 : json.is_number_integer() && std::in_range<Value>(json.get<std::int64_t>()),
             "a whole number in range");
      value = json;
    } else {
      constexpr bool kIsNumber = std::is_floating_point_v<Value>;
      expect(kIsNumber ? json.is_number() : json.is_string(), kIsNumber ? "a number" : "text");
      json.get_to(value);
    }
  }
  template <class Value>
  static void read(const Json& json, Defaulted<Value>& option) {
    Value value{};
    read(json, value);
    option = value;
  }
  template <class Value>
  static void read(const Json& json, std::optional<Value>& option) {
    option.reset();
    if (!json.is_null()) read(json, option.emplace());
  }
  template <class Item>
  static void read(const Json& json, std::vector<Item>& items) {
    expect(json.is_array(), "a list");
    items.clear();
    for (const Json& item : json) read(item, items.emplace_back());
  }
  template <class Item>
  static void read(const Json& json, std::map<std::string, Item>& items) {
    expect(json.is_object(), "a dictionary");
    items.clear();
    for (const auto& [name, item] : json.items()) read(item, items[name]);
  }
  static void read(const Json& json, ShapeRange& range) {
    expect(json.is_object() && json.size() == 3, "a range of min, opt and max");
    read(json.value("min", Json()), range.min);
    read(json.value("opt", Json()), range.opt);
    read(json.value("max", Json()), range.max);
  }
  static void read(const Json& json, LayerPrecision& request) {
    expect(json.is_object(), "a pattern and a type");
    std::string name;
    read(json.value("pattern", Json()), request.pattern);
    read(json.value("type", Json()), name);
    const std::optional<DataType> type = parse_data_type(name);
    expect(type.has_value(), "an element type");
    request.type = type.value_or(request.type);
  }

  template <class Value>
  static Json write(const Value& value) {
    if constexpr (std::is_enum_v<Value>) {
      return name_of(value);
    } else {
      return value;
    }
  }
  template <class Value>
  static Json write(const std::optional<Value>& option) {
    return option ? write(*option) : Json();
  }
  template <class Item>
  static Json write(const std::vector<Item>& items) {
    Json json = Json::array();
    for (const Item& item : items) json.push_back(write(item));
    return json;
  }
  static Json write(const Profile& profile) {
    Json json = Json::object();
    for (const auto& [name, range] : profile)
      json[name] = {{"min", range.min}, {"opt", range.opt}, {"max", range.max}};
    return json;
  }
  static Json write(const LayerPrecision& request) {
    return {{"pattern", request.pattern}, {"type", name_of(request.type)}};
  }
};

void take(auto& setting, const auto& option, bool /*is_cleared*/) { setting = option; }

void take(Knobs& knobs, const Knobs& given, bool is_cleared) {
  if (is_cleared) knobs.clear();
  for (const auto& [name, value] : given) knobs[name] = value;
}

}  // namespace

std::string_view name_of(Precision precision) { return name_among(precision); }
std::string_view name_of(Quantization quantization) { return name_among(quantization); }
std::string_view name_of(CalibrationMethod method) { return name_among(method); }
std::string_view name_of(CacheMode mode) { return name_among(mode); }
std::string_view name_of(EvictionPolicy policy) { return name_among(policy); }

std::vector<std::string_view> option_names() {
  std::vector<std::string_view> names;
  const EngineOptions none;
  each_option([&](const Option& option, auto& /*value*/) { names.push_back(option.name); }, none);
  return names;
}

void set_option(EngineOptions& options, std::string_view name, std::string_view json) {
  const std::vector<std::string_view> names = option_names();
  if (std::ranges::count(names, name) == 0)
    fail<InputError>("there is no option '{}'; there are {}", name, fmt::join(names, ", "));
  const Json given = Json::parse(json, nullptr, false);
  const auto set = [&](const Option& option, auto& value) {
    if (option.name != name) return;
    auto parsed = value;
    OptionJson::read(given, parsed);
    value = std::move(parsed);
    if (option.is_cleared != nullptr) options.clears.*option.is_cleared = given.empty();
  };
  try {
    each_option(set, options);
  } catch (const InputError& wanted) {
    fail<InputError>("{} cannot be {:.200}: it needs {}", name, json, wanted.what());
  }
}

BuildSettings overridden(BuildSettings settings, const EngineOptions& options) {
  each_option(
      [&](const Option& option, const auto& value, auto&... setting) {
        if (!is_given(options, option, value)) return;
        (take(setting, value, option.is_cleared != nullptr && options.clears.*option.is_cleared),
         ...);
      },
      options, settings);
  settings.knobs = without_defaults(std::move(settings.knobs));
  if (settings.optimization_level < 0 || settings.optimization_level > 5) {
    fail<InputError>("the optimisation level must be from 0 to 5, not {}",
                     settings.optimization_level);
  }
  if (settings.weight_bits != 0 && settings.weight_bits != 4 && settings.weight_bits != 8)
    fail<InputError>("weight_bits must be 4 or 8, or 0 for none, not {}", settings.weight_bits);
  if (settings.weight_bits != 0 && settings.quantization != Quantization::none) {
    fail<InputError>("weight_bits excludes {}, which quantises the weights too",
                     name_of(settings.quantization));
  }
  return settings;
}

Json describe_settings(const BuildSettings& settings) {
  Json description;
  const EngineOptions none;
  each_option(
      [&](const Option& option, auto& /*value*/, const auto&... setting) {
        ((description[option.stored_name] = OptionJson::write(setting)), ...);
      },
      none, settings);
  return description;
}

BuildSettings parse_settings(const Json& description) {
  BuildSettings settings;
  const EngineOptions none;
  each_option(
      [&](const Option& option, auto& /*value*/, auto&... setting) {
        const auto stored = description.find(option.stored_name);
        try {
          if (stored != description.end()) (OptionJson::read(*stored, setting), ...);
        } catch (const InputError&) {
          fail<FileError>("its {} {:.200} is damaged, or needs a later release of Tinforge",
                          option.name, to_text(*stored));
        }
      },
      none, settings);
  return settings;
}

}  // namespace tinforge
