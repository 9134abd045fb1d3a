#include "formats/json.hpp"

#include <set>

#include "base/text.hpp"

namespace tinforge {
namespace {

// A pass of its own, because the library's parser with a callback takes quadratic time.
class Validator final : public Json::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return true; }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) fail<FileError>("the key '{}' appears twice", name);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    constexpr std::size_t kLongestReason = 200;
    const std::string_view message = error.what();
    fail<FileError>("it is not valid JSON: {}",
                    message.substr(message.find("] ") + 2, kLongestReason));
  }

 private:
  bool enter() {
    if (keys_.size() == kMaxJsonDepth) {
      fail<FileError>("its JSON is nested more than {} levels deep", kMaxJsonDepth);
    }
    keys_.emplace_back();
    return true;
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

}  // namespace

Json parse_json(std::string_view bytes) {
  const std::string text = decoded_text(bytes);
  Validator validator;
  Json::sax_parse(text, &validator);
  return Json::parse(text);
}

std::string to_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Ints sizes_from(const Json& list) {
  if (!list.is_array()) fail<FileError>("found {} in place of a list of sizes", list.type_name());
  Ints sizes;
  for (const Json& size : list) {
    if (!size.is_number_integer() || size.get<std::int64_t>() < 0) {
      fail<FileError>("{:.40} is not a size", to_text(size));
    }
    sizes.push_back(size);
  }
  return sizes;
}

}  // namespace tinforge
