#include "frontend/builder/plugin_call.hpp"

#include <bit>

#include "base/error.hpp"

namespace tinforge {
namespace {

template <class Number>
void add_numbers(GraphCall& call, const std::vector<Number>& numbers) {
  call.texts.emplace_back(std::is_integral_v<Number> ? "integers" : "reals");
  call.integers.push_back(std::ssize(numbers));
  for (const Number number : numbers) call.integers.push_back(std::bit_cast<std::int64_t>(number));
}

template <class Number>
std::vector<Number> take_numbers(const GraphCall& call, std::size_t& next) {
  std::vector<Number> numbers;
  for (std::int64_t left = call.integers.at(next++); left > 0; --left) {
    numbers.push_back(std::bit_cast<Number>(call.integers.at(next++)));
  }
  return numbers;
}

}  // namespace

GraphCall plugin_call(const std::string& op, const std::map<std::string, PluginAttribute>& given) {
  GraphCall call{.op = "plugin", .texts = {op}};
  for (const auto& [name, attribute] : given) {
    call.texts.push_back(name);
    std::visit(
        [&]<class Kind>(const Kind& value) {
          if constexpr (std::is_same_v<Kind, std::string>) {
            call.texts.insert(call.texts.end(), {"text", value});
          } else if constexpr (std::is_arithmetic_v<Kind>) {
            add_numbers(call, std::vector{value});
          } else {
            add_numbers(call, value);
          }
        },
        attribute);
  }
  return call;
}

ExternalAttributes attributes_of(const GraphCall& call) {
  ExternalAttributes attributes;
  std::size_t next_number = 0;
  for (std::size_t next = 1; next < call.texts.size();) {
    ExternalAttribute& attribute = attributes[call.texts[next++]];
    const std::string& kind = call.texts.at(next++);
    if (kind == "text") {
      attribute = std::vector{call.texts.at(next++)};
    } else if (kind == "reals") {
      attribute = take_numbers<double>(call, next_number);
    } else if (kind == "integers") {
      attribute = take_numbers<std::int64_t>(call, next_number);
    } else {
      fail<ModelError>("an attribute is of the unknown kind '{}'", kind);
    }
  }
  return attributes;
}

}  // namespace tinforge
