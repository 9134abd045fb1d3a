#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tinforge/options.hpp"
#include "tools/session/named_files.hpp"
#include "tools/session/port_formats.hpp"
#include "tools/tune/sweep.hpp"

namespace tinforge::trtexec {

/// Paths by tensor name.
using Files = std::map<std::string, std::string>;

struct ReferencePair {
  Files inputs;
  Files outputs;
};

/// A command line. Names in shapes and files may still hold a `*`.
struct Options {
  std::vector<std::string> arguments;
  /// What relative paths start from; empty for the current folder.
  std::string folder;
  /// The first name of each flag that was given.
  std::set<std::string, std::less<>> given;
  std::vector<std::string> notices;
  std::vector<std::string> warnings;
  std::vector<NamedFile> files;
  /// The flag that is being parsed.
  std::string flag;

  std::string onnx;
  std::string load_engine;
  std::string save_engine;
  std::string refit_from;
  std::string calibration_cache;
  EngineOptions engine;
  std::map<int, Profile> profiles;
  int current_profile = 0;
  std::vector<PortFormat> input_formats;
  std::vector<PortFormat> output_formats;
  std::string constraints = "none";
  std::vector<LayerPrecision> layer_precisions;
  std::string verbosity = "layer_names_only";

  ShapeMap shapes;
  BenchOptions bench{.warm_up_runs = 0, .seconds = 3, .profile = 0};
  std::map<int, ReferencePair> pairs;
  int current_pair = 0;
  AccuracyRule accuracy;

  int runs_per_average = 10;
  std::vector<double> percentiles{90, 95, 99};
  std::string export_times;
  std::string export_output;
  std::string export_profile;
  std::string export_layer_info;
  std::string export_trace;
  std::vector<std::string> debug_marks;
  Files debug_files;
  std::set<std::string> debug_formats;

  std::string knob_asked;
  std::string route_file;
  std::string result_file;
  SweepOptions sweep{.journal = "best_config.json"};

  bool has(std::string_view flag) const { return given.contains(flag); }
  bool tunes() const { return has("tuneBuildRoutes") || has("tuneBuildRouteFile"); }
  bool strips_weights() const { return has("stripWeights") || has("stripAllWeights"); }
  bool checks_accuracy() const { return has("loadRefOutputs"); }
  /// The path that the flag's value stands for, which is added to `files`.
  std::string file(std::string_view text, FileRole role);
  /// The path of a file that the command names by itself, and is about to write.
  std::string output_named(std::string_view name, const std::string& owner) const;
};

/// Throws InputError for a flag that is unknown, refused or wrong, alone or beside another.
Options parse_options(const std::vector<std::string>& arguments, const std::string& folder = "");

/// Checks the flags against each other, and works out the options of the build.
void settle(Options& options);

/// The inputs and reference outputs.
std::vector<std::string> data_files(const Options& options);

}  // namespace tinforge::trtexec
