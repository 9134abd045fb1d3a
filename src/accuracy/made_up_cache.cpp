#include "accuracy/made_up_cache.hpp"

#include <filesystem>

#include "accuracy/model_names.hpp"
#include "base/log.hpp"
#include "base/targets.hpp"
#include "formats/json.hpp"

namespace tinforge {

bool holds_ranges(const std::string& path) {
  if (std::error_code missing; !std::filesystem::exists(path, missing)) return false;
  const auto file = MappedFile::open(path);
  return while_reading(fmt::format("cannot read the calibration cache '{}'", path),
                       [&] { return !parse_calibration_cache(file->bytes()).entries.empty(); });
}

void cache_made_up_ranges(const EngineCore& engine, const std::string& path) {
  const ModelNames names(engine.source());
  CalibrationTable table{.algorithm = "MinMaxCalibration", .is_made_up = true};
  for (const auto& [node, range] : engine.findings().ranges)
    table.entries[names.operand_of(node)] = {range.high / 127};
  write_file(path, serialize_calibration_cache(table));
  log(LogLevel::notice, "'{}' is marked as coming from made-up inputs; real data will replace it",
      path);
}

}  // namespace tinforge
