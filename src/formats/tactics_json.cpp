#include "formats/tactics_json.hpp"

#include <algorithm>
#include <cctype>

#include "base/atomic_file.hpp"
#include "base/bytes.hpp"
#include "formats/json.hpp"

namespace tinforge {
namespace {

using Operands = std::vector<TacticRecord::Operand>;

std::int64_t integer_from(const Json& number) {
  if (!number.is_number_integer()) fail<FileError>("{:.40} is not an integer", to_text(number));
  return number.get<std::int64_t>();
}

Operands operands_from(const Json& list) {
  Operands operands;
  for (const Json& stored : list) {
    TacticRecord::Operand& operand = operands.emplace_back(stored.at("dtype").get<std::string>());
    for (const Json& stride : stored.value("strides", Json())) {
      operand.strides.push_back(integer_from(stride));
    }
    if (const Json axis = stored.value("vectorized_dim", Json()); !axis.is_null()) {
      operand.vectorized_axis = integer_from(axis);
    }
    if (const Json count = stored.value("components_per_element", Json()); !count.is_null()) {
      operand.components = integer_from(count);
    }
  }
  return operands;
}

Json describe(const Operands& operands) {
  Json list = Json::array();
  for (const TacticRecord::Operand& operand : operands) {
    list.push_back({{"dtype", operand.type},
                    {"strides", operand.strides},
                    {"vectorized_dim", operand.vectorized_axis},
                    {"components_per_element", operand.components},
                    {"polygraphy_class", "TensorInfo"}});
  }
  return list;
}

}  // namespace

std::string tactic_type_name(DataType type) {
  std::string name(type == DataType::float32         ? "float"
                   : type == DataType::float16       ? "half"
                   : type == DataType::bfloat16      ? "bf16"
                   : type == DataType::float8_e4m3fn ? "fp8"
                                                     : name_of(type));
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::toupper(c); });
  return "DataType." + name;
}

TacticRecords load_tactics(const std::string& path) {
  const Tensor file = map_file(path);
  return while_reading(fmt::format("cannot load tactics from '{}'", path), [&] {
    const Json content = parse_json(bytes_of(file));
    if (!content.contains("replay") || !content.at("replay").is_object()) {
      fail<FileError>("it is not a tactic replay file");
    }
    TacticRecords records;
    for (const auto& [layer, stored] : content.at("replay").items()) {
      records[layer] = {integer_from(stored.at("implementation")),
                        integer_from(stored.at("tactic")), operands_from(stored.at("inputs")),
                        operands_from(stored.at("outputs"))};
    }
    return records;
  });
}

void save_tactics(const std::string& path, const TacticRecords& records) {
  Json replay = Json::object();
  for (const auto& [layer, record] : records) {
    replay[layer] = {{"implementation", record.implementation},
                     {"tactic", record.tactic},
                     {"inputs", describe(record.inputs)},
                     {"outputs", describe(record.outputs)},
                     {"polygraphy_class", "Algorithm"}};
  }
  AtomicFile file(path);
  file.write(to_text({{"replay", replay}, {"polygraphy_class", "TacticReplayData"}}) + "\n");
  file.commit();
}

}  // namespace tinforge
