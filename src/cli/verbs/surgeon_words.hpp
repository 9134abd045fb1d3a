#pragma once

#include <string>

#include "frontend/onnx/edit/model.hpp"

/// The values of `surgeon`'s flags. These throw Error for text that is not of the form.
namespace tinforge {

/// NAME:SHAPE:TYPE, or without `has_shape` NAME:TYPE. `auto` leaves a part open, as a bare name
/// does all. Commas may stand for the colons.
edit::Declaration parse_declaration(const std::string& word, bool has_shape);

/// NAME:SHAPE, if the shape has a size that is -1 or a name, as in x:[batch,3].
std::optional<std::pair<std::string, edit::Dimensions>> parse_open_shape(const std::string& word);

/// NAME=VALUE: a number, text that may be quoted, or a list of either in brackets.
edit::Attribute parse_attribute(const std::string& word);

}  // namespace tinforge
