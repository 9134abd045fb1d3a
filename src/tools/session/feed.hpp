#pragma once

#include "tools/session/session.hpp"

#pragma GCC visibility push(default)

/// Where a run's inputs come from.
namespace tinforge {

/// Those of `input_files` or `data_loader_script`, checked against the model, one set at a time.
/// Empty if there are neither. They may also hold the `optional` inputs.
SampleSource given_inputs(const SessionOptions& options, const OnnxSignature& model,
                          const Ports& optional = {});
/// The initializers that given inputs may replace.
Ports optional_inputs_of(const SessionOptions& options, const Source& source);
TensorMap first_of(const SampleSource& samples);
std::vector<TensorMap> all_of(const SampleSource& samples);

/// If the options forgive it, they lose the shapes and ranges that suit no input, with a warning. A
/// `*` in a shape's name is resolved. A size of -1 becomes 1 for an engine, and otherwise drops its
/// shape.
SessionOptions forgiven(SessionOptions options, const Ports& inputs, bool has_engine);

/// Whether the options ask for the generator `random_state`, by name or by what only it can do.
bool uses_random_state(const SessionOptions& options, const Ports& inputs);
/// Bit for bit what Polygraphy's data loader gives. `profiles` give sizes that are left open.
TensorMap random_state_inputs(const SessionOptions& options, const Ports& inputs,
                              const std::vector<Profile>& profiles, int iteration);

/// The shapes that a profile is tuned for, or as in Polygraphy its least.
ShapeMap shapes_to_generate(const Profile& profile, bool takes_least);

/// Whether `shape` stands for the input's values: n numbers for a list of n integers.
bool gives_values(const OnnxSignature::Port& input, const Ints& shape);

}  // namespace tinforge

#pragma GCC visibility pop
