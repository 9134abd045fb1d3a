#include <fmt/ranges.h>

#include <charconv>
#include <filesystem>
#include <map>
#include <set>

#include "backends/cuda_module.hpp"
#include "base/bytes.hpp"
#include "base/file_ledger.hpp"
#include "base/targets.hpp"
#include "base/text.hpp"
#include "formats/base64.hpp"
#include "formats/extensions.hpp"
#include "formats/json.hpp"
#include "tools/external/python.hpp"
#include "tools/plugins/bundles.hpp"
#include "tools/plugins/ptx.hpp"

namespace tinforge {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kUsualThreads = 128;
constexpr std::size_t kMostKernels = 1000;

// One entry of a list of kernels.
struct KernelOrder {
  /// What the variants of all architectures share.
  KernelVariant shared;
  fs::path source;
  std::string text;
  std::string function;
  Json entry;

  bool is_triton() const { return has_extension(source.native(), ".py"); }
};

KernelParameter parse_parameter(std::string_view word) {
  const std::size_t colon = word.find(':');
  std::int64_t divisor = 1;
  if (colon != std::string_view::npos) {
    const auto [end, error] = std::from_chars(word.begin() + colon + 1, word.end(), divisor);
    if (error != std::errc() || end != word.end()) {
      fail("'{}' is not a type and a divisor, such as *fp32:16", word);
    }
  }
  return kernel_parameter(word.substr(0, colon), divisor);
}

std::int64_t count_in(const Json& entry, const char* key, std::int64_t otherwise) {
  return entry.contains(key) ? sizes_from(Json::array({entry[key]}))[0] : otherwise;
}

void check_keys(const KernelOrder& order) {
  const std::set<std::string> known{
      "name",    "source",          "function",  "signature",
      "threads", "items_per_block", "constants", order.is_triton() ? "stages" : "shared_bytes"};
  for (const auto& [key, value] : order.entry.items()) {
    if (!known.contains(key)) fail("'{}' is not one of {}", key, fmt::join(known, ", "));
  }
}

KernelOrder parse_order(const Json& entry, const fs::path& folder) {
  KernelOrder order{.source = folder / entry.at("source").get<std::string>(), .entry = entry};
  check_keys(order);
  const Json constants = entry.value("constants", Json::object());
  if (!constants.is_object()) fail("its constants are not an object");
  for (const auto& [name, value] : constants.items()) {
    if (!is_identifier(name) || value.is_structured() || value.is_null()) {
      fail("the constant '{}' must be a plain name with a number, a boolean or a text", name);
    }
  }
  const Tensor file = map_file(order.source);
  order.text = decoded_text(bytes_of(file));
  order.shared = {.name = entry.at("name"),
                  .threads = count_in(entry, "threads", kUsualThreads),
                  .shared_bytes = count_in(entry, "shared_bytes", 0),
                  .items_per_block = sizes_from(entry.value("items_per_block", Json::array())),
                  .constants = to_text(constants),
                  .source_sha256 = sha256(bytes_of(file))};
  order.function = entry.value("function", order.shared.name);
  for (const std::string& word : entry.at("signature").get<std::vector<std::string>>()) {
    order.shared.parameters.push_back(parse_parameter(word));
  }
  check_variant(order.shared);
  return order;
}

void read_orders(const fs::path& path, std::vector<KernelOrder>& orders) {
  const Tensor file = map_file(path);
  while_reading(fmt::format("cannot read the kernels of '{}'", path.string()), [&] {
    const Json list = parse_json(bytes_of(file));
    if (!list.is_array() || list.empty() || list.size() > kMostKernels) {
      fail("it must be a list of 1 to {} kernels", kMostKernels);
    }
    for (std::size_t i = 0; i < list.size(); ++i) {
      orders.push_back(while_reading(fmt::format("kernel {}", i + 1),
                                     [&] { return parse_order(list[i], path.parent_path()); }));
    }
  });
}

void refuse_twins(const std::vector<KernelOrder>& orders) {
  std::set<std::pair<std::string, std::string>> seen;
  for (const KernelOrder& order : orders) {
    if (seen.emplace(order.shared.name, signature_of(order.shared)).second) continue;
    fail<FileError>("two variants of the kernel '{}' take ({}), so the second would never run",
                    order.shared.name, signature_of(order.shared));
  }
}

class KernelCompiler {
 public:
  explicit KernelCompiler(const BundleRequest& request) : request_(request) {}

  KernelVariant compile(const KernelOrder& order, int architecture) {
    KernelVariant variant = order.shared;
    variant.architecture = architecture;
    CompiledKernel compiled =
        order.is_triton() ? with_triton(order, variant) : with_nvrtc(order, architecture);
    variant.symbol = compiled.symbol;
    variant.producer = compiled.producer;
    variant.cubin = std::move(compiled.cubin);
    variant.hidden_parameters = check_parameters(variant, compiled.ptx, order.is_triton());
    return variant;
  }

 private:
  CompiledKernel with_nvrtc(const KernelOrder& order, int architecture) const {
    // A cubin serves only its own architecture, so it may use all that the "a" allows.
    CudaSource source{
        order.source,
        order.text,
        order.function,
        {fmt::format("-arch=sm_{}{}", architecture, architecture >= 90 ? "a" : ""), "--std=c++20",
         "--no-cache", "--include-path=" + fs::absolute(order.source).parent_path().string()}};
    for (const std::string& folder : request_.include_folders) {
      source.options.push_back("--include-path=" + folder);
    }
    const Json constants = parse_json(order.shared.constants);
    for (const auto& [name, value] : constants.items()) {
      source.options.push_back(fmt::format(
          "-D{}={}", name, value.is_string() ? value.get<std::string>() : to_text(value)));
    }
    CompiledKernel compiled;
    reinterpret_cast<CompileCudaSource*>(find_in_cuda_module("tinforge_compile_cuda_source"))(
        source, compiled);
    return compiled;
  }

  CompiledKernel with_triton(const KernelOrder& order, KernelVariant& variant) {
    if (!triton_) triton_.emplace("Triton's compiler", "triton_kernels");
    Json question = order.entry;
    question.update({{"source", order.source.string()},
                     {"function", order.function},
                     {"threads", variant.threads},
                     {"architecture", variant.architecture}});
    const Json answer = parse_json(triton_->ask({to_text(question)}).text);
    variant.shared_bytes = answer.at("shared_bytes");
    return {std::string(bytes_of(from_base64(answer.at("cubin").get<std::string>()))),
            answer.at("ptx"), answer.at("symbol"), answer.at("producer")};
  }

  const BundleRequest& request_;
  std::optional<PythonProcess> triton_;
};

// The files of the bundle that is in the folder now, if that is whole.
std::set<std::string> earlier_cubins(const std::string& folder) {
  const FileLedger apart;  // They are read only to be replaced.
  std::set<std::string> files;
  try {
    for (const FoundBundle& found : inspect_bundles(folder)) {
      for (const KernelVariant& variant : found.bundle.variants) files.insert(variant.file);
    }
  } catch (const FileError&) {
    // Then nothing shows which files are its own.
  }
  return files;
}

void write_bundle(const KernelBundle& bundle, const fs::path& folder) {
  std::set<std::string> stale = earlier_cubins(folder);
  std::error_code error;
  for (const KernelVariant& variant : bundle.variants) {
    const fs::path path = folder / variant.file;
    fs::create_directories(path.parent_path(), error);
    if (error) fail<FileError>("cannot write '{}': {}", path.string(), error.message());
    write_file(path, variant.cubin);
    stale.erase(variant.file);
  }
  write_file(folder / kManifestName, bundle.manifest);
  write_file(folder / kEmbeddingName, embedding_source(bundle));
  for (const std::string& file : stale) fs::remove(folder / file, error);
}

}  // namespace

KernelBundle compile_bundle(const BundleRequest& request) {
  std::vector<KernelOrder> orders;
  for (const std::string& path : request.lists) read_orders(path, orders);
  refuse_twins(orders);
  for (const char* name : {kManifestName, kEmbeddingName}) {
    declare_output(fs::path(request.folder) / name, "the bundle");
  }
  KernelCompiler compiler(request);
  std::map<std::string, int> variants_by_name;
  std::vector<KernelVariant> variants;
  for (const KernelOrder& order : orders) {
    const std::string& name = order.shared.name;
    const int number = variants_by_name[name]++;
    for (const int architecture :
         std::set(request.architectures.begin(), request.architectures.end())) {
      variants.push_back(
          while_reading(fmt::format("cannot compile the kernel '{}' for sm_{}", name, architecture),
                        [&] { return compiler.compile(order, architecture); }));
      variants.back().file = fmt::format("cubins/sm{}/{}-{}.cubin", architecture, name, number);
    }
  }
  KernelBundle bundle = make_bundle(std::move(variants));
  write_bundle(bundle, request.folder);
  return bundle;
}

}  // namespace tinforge
