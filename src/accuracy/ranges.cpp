#include "accuracy/ranges.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "accuracy/calibrate.hpp"
#include "accuracy/weight_digests.hpp"
#include "base/atomic_file.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "formats/json.hpp"
#include "frontend/external_ops.hpp"
#include "jit/made_up.hpp"

namespace tinforge {
namespace {

constexpr int kMadeUpSamples = 4;
// Between two float32 runs on one input. Other noise of the same distribution differs by far more.
constexpr double kRoundingError = 1e-4;

CalibrationTable read_table(const std::string& path) {
  std::error_code missing;
  if (path.empty() || !std::filesystem::exists(path, missing)) return {};
  const auto file = MappedFile::open(path);
  return while_reading(fmt::format("cannot read the calibration cache '{}'", path),
                       [&] { return parse_calibration_cache(file->bytes()); });
}

bool are_close(const std::vector<float>& a, const std::vector<float>& b) {
  if (a.size() != b.size()) return false;
  double differences = 0;
  double squares = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    differences += std::pow(double{a[i]} - b[i], 2);
    squares += std::pow(b[i], 2);
  }
  return differences <= kRoundingError * kRoundingError * squares;
}

// The channels' means do not depend on the calibration method.
bool are_of_same_inputs(const ActivationRange& a, const ActivationRange& b) {
  return a.means.empty() ? are_close({a.high}, {b.high}) : are_close(a.means, b.means);
}

}  // namespace

std::optional<CalibrationMethod> method_of(const Calibration& calibration) {
  return !calibration.method && calibration.percentile.is_set() ? CalibrationMethod::percentile
                                                                : calibration.method;
}

RangeFinder::RangeFinder(const Workbench& bench, const Calibration& calibration,
                         const Samples* samples)
    : bench_(bench), calibration_(calibration), samples_(samples), names_(bench.source) {}

Findings RangeFinder::find(Findings findings) {
  findings.ranges.clear();
  findings.made_up_samples.clear();
  if (names_.is_quantized()) {
    log(LogLevel::notice, "the model is quantised already, so its own scales are used");
    return findings;
  }
  const std::string& path = calibration_.cache;
  const CalibrationTable stored = read_table(path);
  if (!stored.entries.empty() && suits_weights(stored)) {
    take_cache(stored, findings);
    return findings;
  }

  Calibrated found = calibrate_once();
  findings.ranges = names_.ranges_from(found.table, path);
  if (has_real_samples()) {
    if (!path.empty() && stored.entries.empty()) write_cache(std::move(found.table));
  } else if (!findings.ranges.empty()) {
    findings.made_up_samples = std::move(found.sample_digests);
    if (!path.empty()) log(LogLevel::notice, "made-up inputs give no calibration cache to write");
  }
  return findings;
}

ActivationRanges RangeFinder::from_samples() const {
  return names_.ranges_from(calibrate_once().table, "");
}

std::vector<std::string> RangeFinder::recognize_made_up(const ActivationRanges& ranges) const {
  Calibrated found;
  try {
    found = calibrate_once();
  } catch (const InputError&) {
    return {};  // The model does not even run on them.
  }
  const ActivationRanges made_up = names_.ranges_from(found.table, "");
  const auto alike = std::ranges::count_if(ranges, [&](const auto& entry) {
    return made_up.contains(entry.first) &&
           are_of_same_inputs(entry.second, made_up.at(entry.first));
  });
  // A few activations may not depend on the inputs at all.
  return 2 * alike > std::ssize(ranges) ? found.sample_digests : std::vector<std::string>();
}

// Throws InputError if it does not, and there is nothing to calibrate on in its place.
bool RangeFinder::suits_weights(const CalibrationTable& table) const {
  if (table.weights.empty()) return true;
  for (const auto& [name, digest] : float_weight_digests(bench_.source)) {
    if (!table.weights.contains(name) || table.weights.at(name) == digest) continue;
    const std::string cause =
        fmt::format("the calibration cache '{}' was written for other weights ({} differs)",
                    calibration_.cache, name);
    if (!has_real_samples()) {
      fail<InputError>("{}. Remove it, and calibrate again with --load-inputs (calibration_data)",
                       cause);
    }
    log(LogLevel::warning, "{}, so the model is calibrated again. Remove it to have it rewritten",
        cause);
    return false;
  }
  return true;
}

void RangeFinder::take_cache(const CalibrationTable& table, Findings& findings) {
  const std::string& path = calibration_.cache;
  if (has_real_samples() || method_of(calibration_)) {
    log(LogLevel::notice, "the ranges come from '{}'; remove it to calibrate again", path);
  }
  findings.ranges = names_.ranges_from(table, path);
  has_read_cache_ = true;
  for (const OnnxSignature::Port& input : signature_of(bench_.source).inputs) {
    const std::string name = calibration_name(input.name);
    if (table.input_lows.contains(name) && table.input_highs.contains(name)) {
      findings.input_intervals[input.name] = {table.input_lows.at(name),
                                              table.input_highs.at(name)};
    } else if (table.entries.contains(name) && std::isnormal(table.entries.at(name).range())) {
      findings.input_intervals[input.name] = {0, table.entries.at(name).range()};
    }
  }
}

void RangeFinder::write_cache(CalibrationTable table) const {
  table.weights = float_weight_digests(bench_.source);
  for (const auto& [name, interval] : samples_->intervals()) {
    table.input_lows[calibration_name(name)] = interval.low;
    table.input_highs[calibration_name(name)] = interval.high;
  }
  AtomicFile file(calibration_.cache);
  file.write(serialize_calibration_cache(table));
  file.commit();
}

RangeFinder::Calibrated RangeFinder::calibrate_once() const {
  const CalibrationMethod method = method_of(calibration_).value_or(CalibrationMethod::min_max);
  Cache& cache = *bench_.cache;
  const std::string key = digest(fmt::format(
      "calibration {} {} {} {} {} {} {}", digest(bench_.source.model.structure),
      digest_of(bench_.source.plugins.get()), digest_of_weights(bench_.source, cache),
      static_cast<int>(method), calibration_.percentile.value(), has_real_samples(),
      samples_ != nullptr
          ? samples_->digest()
          : key_text(bench_.settings.input_shapes) + key_text(bench_.settings.profiles)));
  // The first line lists the digests, and the table follows.
  std::optional<std::string> text = cache.find(key);
  if (!text) {
    if (cache.mode() == CacheMode::never_build) {
      fail("the calibration is not in the cache, and the cache mode is never_build");
    }
    const Samples samples = samples_ != nullptr ? *samples_ : bench_.generate(kMadeUpSamples);
    Json digests = Json::array();
    for (std::size_t i = 0; !has_real_samples() && i < samples.size(); ++i) {
      digests.push_back(digest_of_sample(samples.at(i)));
    }
    text = digests.dump() + "\n" +
           serialize_calibration_cache(
               calibrate(bench_, names_, samples, method, calibration_.percentile));
    cache.put(key, *text);
  }
  const std::string_view lines = *text;
  const std::size_t end = lines.find('\n');
  return {parse_calibration_cache(lines.substr(end + 1)),
          parse_json(lines.substr(0, end)).get<std::vector<std::string>>()};
}

}  // namespace tinforge
