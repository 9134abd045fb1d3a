#include "formats/polygraphy_json.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/mapped_file.hpp"
#include "formats/base64.hpp"
#include "formats/json.hpp"
#include "formats/npy.hpp"

namespace tinforge {
namespace {

constexpr const char* kClass = "polygraphy_class";
constexpr std::size_t kBytesEncodedAtOnce = 3 << 18;

// The position of the quote that ends the string which starts at `open`, or npos.
std::size_t end_of_string(std::string_view text, std::size_t open) {
  for (std::size_t at = open; (at = text.find('"', at + 1)) != std::string_view::npos;) {
    if ((at - 1 - text.find_last_not_of('\\', at - 1)) % 2 == 0) return at;
  }
  return std::string_view::npos;
}

// Arrays are nearly all of a file, and the JSON library would copy each one twice, a byte at a
// time. So it gets the rest, with "#N" in place of the nth array.
class Reader {
 public:
  explicit Reader(std::string_view text) : text_(text) {}

  SavedData read() {
    const Json content = parse_skeleton();
    if (content.is_object() && content.contains("lst")) return {true, runners(content["lst"])};
    if (!content.is_array() || content.empty() || !std::ranges::all_of(content, &Json::is_object)) {
      fail<FileError>(
          "it is not a list with the inputs of each iteration, or the results of runners, as "
          "Polygraphy saves them");
    }
    RunnerResults inputs;
    for (const Json& arrays : content) {
      inputs.iterations.push_back(iteration(arrays, "input", inputs.iterations.size()));
    }
    return {false, {std::move(inputs)}};
  }

 private:
  Json parse_skeleton() {
    std::string skeleton;
    std::size_t copied = 0;
    bool follows_array_key = false;
    for (std::size_t at = 0, open = 0; (open = text_.find('"', at)) != std::string_view::npos;) {
      const std::size_t close = end_of_string(text_, open);
      if (close == std::string_view::npos) break;
      const std::string_view quoted = text_.substr(open, close + 1 - open);
      const std::string_view gap = text_.substr(at, open - at);
      if (follows_array_key && gap.find_first_not_of(": \t\r\n") == std::string_view::npos) {
        skeleton.append(text_.substr(copied, open - copied));
        skeleton += fmt::format("\"#{}\"", arrays_.size());
        arrays_.push_back(quoted);
        release_mapped_pages(quoted.data(), quoted.size());
        copied = close + 1;
      }
      follows_array_key = quoted == "\"array\"";
      at = close + 1;
    }
    try {
      return parse_json(skeleton.append(text_.substr(copied)));
    } catch (const FileError&) {
      parse_json(text_);  // Its error has the true place.
      throw;
    }
  }

  std::vector<RunnerResults> runners(const Json& list) {
    std::vector<RunnerResults> all;
    for (const Json& entry : list) {
      if (!entry.is_array() || entry.size() != 2 || !entry[0].is_string() || !entry[1].is_array()) {
        fail<FileError>("runner {} is not a name and a list of iterations", all.size());
      }
      RunnerResults& results = all.emplace_back(entry[0].get<std::string>());
      while_reading(fmt::format("runner '{}'", results.runner), [&] {
        for (const Json& result : entry[1]) {
          Iteration one = iteration(result.at("outputs"), "output", results.iterations.size());
          if (result.value("runtime", Json()).is_number()) one.seconds = result["runtime"];
          results.iterations.push_back(std::move(one));
        }
      });
    }
    if (all.empty()) fail<FileError>("it holds no runner's results");
    return all;
  }

  Iteration iteration(const Json& arrays, std::string_view role, std::size_t index) {
    if (!arrays.is_object()) fail<FileError>("iteration {} is not a set of named arrays", index);
    Iteration found;
    std::multimap<std::size_t, std::string> by_place;
    for (const auto& [name, value] : arrays.items()) {
      while_reading(fmt::format("iteration {}, {} '{}'", index, role, name), [&] {
        const auto [tensor, place] = decode(value.contains("values") ? value["values"] : value);
        found.outputs[name] = tensor;
        by_place.emplace(place, name);
      });
    }
    for (const auto& [place, name] : by_place) found.order.push_back(name);
    return found;
  }

  std::pair<Tensor, std::size_t> decode(const Json& array) {
    if (array.contains("tensor")) {
      fail<FileError>("it is a pickled PyTorch tensor, which is never loaded; save NumPy arrays");
    }
    if (!array.contains("array")) fail<FileError>("it is not an array in Polygraphy's encoding");
    const auto& text = array["array"].get_ref<const std::string&>();
    if (!text.starts_with('#') || arrays_.empty()) return {parse_npy(from_base64(text)), 0};
    const std::size_t place = std::strtoull(text.c_str() + 1, nullptr, 10);
    if (place >= arrays_.size()) fail<FileError>("its array is not base64");
    const std::string_view quoted = arrays_[place];
    const Tensor bytes = quoted.find('\\') == std::string_view::npos
                             ? from_base64(quoted.substr(1, quoted.size() - 2))
                             : from_base64(parse_json(quoted).get<std::string>());
    release_mapped_pages(quoted.data(), quoted.size());
    return {parse_npy(bytes), place};
  }

  std::string_view text_;
  std::vector<std::string_view> arrays_;  ///< With their quotes.
};

class Writer {
 public:
  explicit Writer(const std::function<void(std::string_view)>& write) : write_(write) {}

  void data(const SavedData& data) {
    if (data.has_runners) {
      write_("{\"lst\": ");
      list(data.runners, [&](const RunnerResults& results) { runner(results); });
      close("RunResults");
    } else {
      list(data.runners.at(0).iterations, [&](const Iteration& one) { arrays(one, false); });
    }
    write_("\n");
  }

 private:
  void list(const auto& items, const auto& write_item, std::string_view brackets = "[]") {
    write_(brackets.substr(0, 1));
    for (const auto& item : items) {
      write_(&item == items.data() ? "\n" : ",\n");
      write_item(item);
    }
    write_(brackets.substr(1));
  }

  void close(std::string_view type) { write_(fmt::format(", \"{}\": \"{}\"}}", kClass, type)); }

  void runner(const RunnerResults& results) {
    const std::string name = to_text(results.runner);
    write_(fmt::format("[{}, ", name));
    list(results.iterations, [&](const Iteration& one) {
      write_("{\"outputs\": ");
      arrays(one, true);
      write_(fmt::format(", \"runtime\": {}, \"runner_name\": {}", to_text(one.seconds), name));
      close("IterationResult");
    });
    write_("]");
  }

  void arrays(const Iteration& iteration, bool is_lazy) {
    const auto write_one = [&](const std::string& name) {
      write_(fmt::format("{}: {}{{\"array\": \"", to_text(name), is_lazy ? "{\"values\": " : ""));
      npy(iteration.outputs.at(name));
      write_("\"");
      close("ndarray");
      if (is_lazy) close("LazyArray");
    };
    list(names_in_order(iteration.outputs, iteration.order), write_one, "{}");
  }

  // Every piece but the last is a multiple of three bytes, so that none is padded.
  void npy(const Tensor& tensor) {
    std::string header = npy_header(tensor);
    const std::string_view bytes = bytes_of(tensor);
    const std::size_t borrowed = (3 - header.size() % 3) % 3;
    write_(to_base64(header.append(bytes.substr(0, borrowed))));
    for (std::size_t at = borrowed; at < bytes.size(); at += kBytesEncodedAtOnce) {
      write_(to_base64(bytes.substr(at, kBytesEncodedAtOnce)));
    }
  }

  const std::function<void(std::string_view)>& write_;
};

}  // namespace

SavedData parse_polygraphy_data(std::string_view text) { return Reader(text).read(); }

void write_polygraphy_data(const SavedData& data,
                           const std::function<void(std::string_view)>& write) {
  Writer(write).data(data);
}

}  // namespace tinforge
