#include "cli/common/precision_flags.hpp"

#include <map>

#include "base/error.hpp"
#include "base/log.hpp"

namespace tinforge {
namespace {

CalibrationMethod parse_method(const std::string& name) {
  using enum CalibrationMethod;
  static const std::map<std::string, CalibrationMethod> methods{
      {"min-max", min_max}, {"entropy", entropy}, {"percentile", percentile}};
  if (!methods.contains(name)) fail("'{}' is not one of min-max, entropy, percentile", name);
  return methods.at(name);
}

}  // namespace

LayerPrecision parse_layer_precision(const std::string& text) {
  using enum DataType;
  static const std::map<std::string, DataType> types{
      {"fp32", float32},    {"float32", float32}, {"fp16", float16},
      {"float16", float16}, {"bf16", bfloat16},   {"bfloat16", bfloat16},
      {"int8", int8},       {"int32", int32},     {"fp8", float8_e4m3fn}};
  const std::size_t colon = text.rfind(':');
  if (colon == 0 || colon == std::string::npos || !types.contains(text.substr(colon + 1))) {
    fail("'{}' is not a node's name, a colon and one of fp32, fp16, bf16, int8, fp8", text);
  }
  return {text.substr(0, colon), types.at(text.substr(colon + 1))};
}

int parse_weight_bits(const std::string& text) {
  if (text != "4" && text != "8") fail("'{}' is not 4 or 8", text);
  return std::stoi(text);
}

void PrecisionFlags::add_to(Command command, SessionOptions& session) {
  EngineOptions& engine = session.engine;
  command.flag("--fp16", is_fp16_, "Permit float16");
  command.flag("--bf16", is_bf16_, "Permit bfloat16");
  command.flag("--int8", is_int8_, "Permit int8, calibrated on the inputs that are loaded");
  command.flag("--fp8", is_fp8_, "Permit float8, calibrated likewise");
  command.option("--weight-bits", "N", "Quantise the weights of matmuls to 4 or 8 bits",
                 [&](const std::string& text) { engine.weight_bits = parse_weight_bits(text); });
  command.flag("--tf32", is_tf32_, "Permit TF32 matmuls on a GPU");
  command.flag("--fp32", is_fp32_,
               "Permit only what these flags name, whatever an engine file did");
  command.list("--layer-precisions", "NODE:TYPE", "Such as '/head/*:fp32'; the last match counts",
               [&](const Words& words) {
                 for (const std::string& word : words) {
                   engine.layer_precisions.push_back(parse_layer_precision(word));
                 }
               });
  command.option("--precision-constraints", "HOW",
                 "prefer, obey (outrank the guard, or fail) or none [prefer]",
                 [&](const std::string& how) {
                   if (how != "prefer" && how != "obey" && how != "none") {
                     fail("'{}' is not one of prefer, obey, none", how);
                   }
                   engine.obeys_layer_precisions = how == "obey";
                   ignores_layer_precisions_ = how == "none";
                 });
  add_calibration_flags(command, engine.calibration);
  add_guard_flags(command, session);
}

void PrecisionFlags::add_calibration_flags(Command command, Calibration& calibration) {
  command.option("--calibration-method", "NAME", "min-max, entropy or percentile [min-max]",
                 [&](const std::string& name) { calibration.method = parse_method(name); });
  command.option("--calibration-percentile", "P", "For the method percentile [99.999]",
                 [&](const std::string& text) {
                   calibration.percentile = parse_amount(text);
                   if (!calibration.method) calibration.method = CalibrationMethod::percentile;
                 });
  command.option("--calibration-cache", "FILE",
                 "TensorRT's text format; read if it holds ranges, and written otherwise",
                 calibration.cache);
}

void PrecisionFlags::add_guard_flags(Command command, SessionOptions& session) {
  command.option(
      "--max-error", "E",
      "Widen layers until the relative L2 error is at most this [0.05; 0.25 in 8 bits]",
      [&](const std::string& text) { session.engine.guard.max_error = parse_amount(text); });
  command.list("--guard-inputs", "FILE",
               "Files or folders to measure it on [the calibration data, or generated inputs]",
               [&](const Words& paths) {
                 session.guard_files.insert(session.guard_files.end(), paths.begin(), paths.end());
               });
  command.flag("--no-guard", has_no_guard_, "Do not compare a reduced precision with float32");
}

void PrecisionFlags::apply(SessionOptions& session, const Defaults& defaults) const {
  EngineOptions& engine = session.engine;
  if (is_fp16_ && is_bf16_) defaults.meet_useless_flag("--fp16 excludes --bf16");
  if (is_int8_ && is_fp8_) fail<UsageError>("--int8 and --fp8 exclude each other");
  if (has_no_guard_ && (engine.guard.max_error || !session.guard_files.empty())) {
    fail<UsageError>("--no-guard excludes --max-error and --guard-inputs");
  }
  if (is_fp32_) {
    engine.precision = Precision::fp32;
    engine.quantization = Quantization::none;
    engine.tf32 = false;
    if (!engine.weight_bits.is_set()) engine.weight_bits = 0;
    engine.clears.layer_precisions = true;
  }
  if (is_tf32_) engine.tf32 = true;
  if (is_fp16_ || is_bf16_) engine.precision = is_fp16_ ? Precision::fp16 : Precision::bf16;
  if (is_int8_) engine.quantization = Quantization::int8;
  if (is_fp8_) engine.quantization = Quantization::fp8;
  if (has_no_guard_) engine.guard.enabled = false;
  if (ignores_layer_precisions_) engine.clears.layer_precisions = true;
  if (ignores_layer_precisions_ && !engine.layer_precisions.empty()) {
    log(LogLevel::notice, "with --precision-constraints none, --layer-precisions has no effect");
    engine.layer_precisions.clear();
  }
}

}  // namespace tinforge
