#pragma once

#include <string>

#include "frontend/onnx/edit/model.hpp"

/// Models as Polygraphy prints them.
namespace tinforge {

struct Shown {
  bool layers = false;
  bool attributes = false;
  bool weights = false;
  /// Has no functions or metadata, the shape () for an unknown rank, and Polygraphy's names of
  /// types.
  bool is_polygraphys = false;
};

std::string describe_model(const edit::Model& model, const Shown& shown = {});

/// The section of a serialised model's `metadata_props`, if it has any.
std::string describe_metadata(std::string_view model);

/// "x [dtype=float32, shape=('batch', 3)]", without what is unknown.
std::string describe_tensor(const std::string& name, const edit::Type& type,
                            const Shown& shown = {});
/// "{a,\n b}".
std::string in_braces(const edit::Names& items);
/// "---- 2 Node(s) ----" and the lines of `body`, after an empty line.
std::string section(std::size_t count, std::string_view noun, const std::string& body = "");
/// Starts each line with that many spaces.
std::string indented(const std::string& text, int spaces = 4);

}  // namespace tinforge
