#pragma once

#include "cli/trtexec/options.hpp"

/// What trtexec prints and exports, where the flags ask for it.
namespace tinforge::trtexec {

// summary.cpp
void print_options(const Options& options);
void print_timings(const Options& options, const BenchResult& result, const DeviceInfo& device);
void print_profile(const BenchResult& result);
void print_weights(const Source& source);
/// Its profiles, weights and memory.
void print_engine(const Options& options, const EngineCore& engine);

// exports.cpp
void report_layers(const Options& options, const Plan& plan);
void export_timings(const Options& options, const BenchResult& result);
void export_result(const std::string& path, const BenchResult& result, const Losses& losses,
                   bool is_accurate);
/// All knobs, or the one that is named.
std::string describe_knobs(const std::string& name);

// tensors.cpp
void report_tensors(const Options& options, const EngineCore& engine, const TensorMap& inputs,
                    const TensorMap& outputs);
void save_debug_tensors(const Options& options, const std::shared_ptr<EngineCore>& engine,
                        const TensorMap& inputs);

/// A JSON string.
std::string json_string(const std::string& text);

}  // namespace tinforge::trtexec
