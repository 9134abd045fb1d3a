#include "cli/verbs/array_text.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <functional>
#include <utility>

#include "base/convert.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kMostShown = 1000;
constexpr int kMostDecimals = 8;

template <class Wide>
Wide element(const Tensor& tensor, std::int64_t place) {
  Wide value{};
  const auto* data = static_cast<const std::byte*>(tensor.data()) + place * width_of(tensor.type());
  load_elements(is_opaque(tensor.type()) ? DataType::uint8 : tensor.type(), data, 1, &value);
  return value;
}

bool reads_back(const std::string& text, double value, DataType type) {
  const double read = std::strtod(text.c_str(), nullptr);
  double stored = 0;
  double loaded = 0;
  store_elements(&read, 1, type, &stored);
  load_elements(type, &stored, 1, &loaded);
  return loaded == value;
}

// With the fewest decimals, up to `most`, that tell a finite value from the others of its type.
std::string shortest_text(double value, DataType type, bool has_exponent, int most) {
  for (int decimals = 0;; ++decimals) {
    std::string text = has_exponent ? fmt::format("{:#.{}e}", value, decimals)
                                    : fmt::format("{:#.{}f}", value, decimals);
    if (decimals < most && !reads_back(text, value, type)) continue;
    const std::size_t end = std::min(text.find('e'), text.size());
    const std::size_t zeros = text.find_last_not_of('0', end - 1) + 1;
    return text.erase(zeros, end - zeros);
  }
}

// From this magnitude on, a type has no digits left for decimals.
double exponent_limit(DataType type, double of_float64) {
  return type == DataType::float64 ? of_float64 : type == DataType::float32 ? 1e6 : 1e3;
}

std::string special_text(double value) { return std::isnan(value) ? "nan" : fmt::to_string(value); }

std::string scalar_text(double value, DataType type) {
  if (!std::isfinite(value)) return special_text(value);
  const double size = std::abs(value);
  const bool has_exponent = size != 0 && (size < 1e-4 || size >= exponent_limit(type, 1e16));
  std::string text = shortest_text(value, type, has_exponent, 24);
  if (const std::size_t bare = text.find(".e"); bare != std::string::npos) text.erase(bare, 1);
  return text.ends_with('.') ? text + "0" : text;
}

// All in one notation, with as many places after the point.
std::vector<std::string> float_texts(const std::vector<double>& values, DataType type) {
  double least = INFINITY;
  double greatest = 0;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    least = std::min(least, std::abs(value));
    greatest = std::max(greatest, std::abs(value));
  }
  const bool has_exponent =
      greatest >= exponent_limit(type, 1e8) || least < 1e-4 || greatest / least > 1000;
  const auto decimals_in = [](const std::string& text) {
    return std::min(text.find('e'), text.size()) - text.find('.') - 1;
  };
  std::vector<std::string> texts;
  std::size_t decimals = 0;
  for (const double value : values) {
    texts.push_back(std::isfinite(value) ? shortest_text(value, type, has_exponent, kMostDecimals)
                                         : special_text(value));
    if (std::isfinite(value)) decimals = std::max(decimals, decimals_in(texts.back()));
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values[i])) continue;
    texts[i] = has_exponent ? fmt::format("{:#.{}e}", values[i], decimals)
                            : texts[i] + std::string(decimals - decimals_in(texts[i]), ' ');
  }
  return texts;
}

std::string exact_text(const Tensor& tensor, std::int64_t place) {
  const DataType type = tensor.type();
  if (is_opaque(type)) return fmt::format("{:#04x}", element<std::int64_t>(tensor, place));
  if (type == DataType::boolean)
    return element<std::int64_t>(tensor, place) != 0 ? "True" : "False";
  if (type == DataType::uint64) return std::to_string(element<std::uint64_t>(tensor, place));
  if (!is_float(type)) return std::to_string(element<std::int64_t>(tensor, place));
  return scalar_text(element<double>(tensor, place), type);
}

class ArrayWriter {
 public:
  ArrayWriter(const Tensor& tensor, const ArrayLayout& layout)
      : shape_(tensor.shape()), layout_(layout) {
    if (tensor.size() <= kMostShown) layout_.at_each_end = -1;
    const bool has_floats = is_float(tensor.type()) && !is_opaque(tensor.type());
    std::vector<double> values;
    visit(0, 0, [&](std::int64_t place) {
      has_floats ? values.push_back(element<double>(tensor, place))
                 : words_.push_back(exact_text(tensor, place));
    });
    if (has_floats) words_ = float_texts(values, tensor.type());
    std::size_t width = tensor.type() == DataType::boolean ? 5 : 0;
    for (const std::string& word : words_) width = std::max(width, word.size());
    for (std::string& word : words_) word.insert(0, width - word.size(), ' ');
    write(0);
  }

  std::string text;

 private:
  // The positions that show, with -1 for those that do not.
  Ints positions(std::size_t axis) const {
    const std::int64_t ends = layout_.at_each_end;
    Ints all;
    for (std::int64_t i = 0; i < shape_[axis]; ++i) {
      if (i == ends && shape_[axis] > 2 * ends) {
        all.push_back(-1);
        i = shape_[axis] - std::max<std::int64_t>(ends, 1);
      }
      all.push_back(i);
    }
    return all;
  }

  void visit(std::size_t axis, std::int64_t place, const std::function<void(std::int64_t)>& take) {
    if (axis == shape_.size()) return take(place);
    for (const std::int64_t i : positions(axis)) {
      if (i >= 0) visit(axis + 1, place * shape_[axis] + i, take);
    }
  }

  void start_line(std::size_t breaks, std::size_t axis) {
    text.append(breaks, '\n');
    line_start_ = text.size();
    text.append(axis + 1, ' ');
  }

  // A line leaves room for all the brackets that could close it.
  void write_word(const std::string& word, bool is_first) {
    const std::size_t width = text.size() - line_start_ + 1 + word.size() + shape_.size();
    if (!is_first && layout_.line_width >= 0 && std::cmp_greater(width, layout_.line_width)) {
      text.erase(text.find_last_not_of(' ') + 1);
      start_line(1, shape_.size() - 1);
    } else if (!is_first) {
      text += ' ';
    }
    text += word;
  }

  void write(std::size_t axis) {
    const std::size_t inner = shape_.size() - 1 - axis;
    text += '[';
    for (bool is_first = true; const std::int64_t i : positions(axis)) {
      if (inner == 0) {
        write_word(i < 0 ? "..." : words_[written_++], is_first);
      } else {
        if (!is_first) start_line(inner, axis);
        i < 0 ? void(text += "...") : write(axis + 1);
      }
      is_first = false;
    }
    text += ']';
  }

  Ints shape_;
  ArrayLayout layout_;
  std::vector<std::string> words_;
  std::size_t written_ = 0;
  std::size_t line_start_ = 0;
};

}  // namespace

std::string array_text(const Tensor& tensor, const ArrayLayout& layout) {
  if (tensor.size() == 0) return "[]";
  return tensor.shape().empty() ? exact_text(tensor, 0) : ArrayWriter(tensor, layout).text;
}

std::string tuple_text(const Ints& numbers) {
  return fmt::format("({}{})", fmt::join(numbers, ", "), numbers.size() == 1 ? "," : "");
}

std::string describe_array(const std::string& name, const Tensor& tensor) {
  return fmt::format("{} [dtype={}, shape={}]", name, tensor.type(), tuple_text(tensor.shape()));
}

}  // namespace tinforge
