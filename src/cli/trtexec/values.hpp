#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tools/session/port_formats.hpp"

/// The values of trtexec's flags. Each function throws InputError.
namespace tinforge::trtexec {

int whole_number(std::string_view text, int least, int greatest = INT32_MAX);
double real_number(std::string_view text, double least, double greatest = 1e15);
/// Returns the position of `text` among the `names`, in any case.
int choice(std::string_view text, std::initializer_list<std::string_view> names);

/// `a,'b,c'`, less the quotes.
std::vector<std::string> names(std::string_view text);
/// `name:value,'x:0':value`. A name ends at the last colon, and a bare value has none.
std::vector<std::pair<std::string, std::string>> named_values(std::string_view text,
                                                              bool allows_bare = false);
/// `name:1x3x8,other:scalar`.
ShapeMap shapes(std::string_view text);

/// `fp16`, `int8` and so on.
DataType data_type(std::string_view text);
std::string type_name(DataType type);
/// `fp16:chw,hwc+chw`. Of alternatives, the first that needs no vectorised layout is taken.
std::vector<PortFormat> port_formats(std::string_view text);

}  // namespace tinforge::trtexec
