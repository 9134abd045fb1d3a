#include "plugins/bundle.hpp"

#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <array>
#include <filesystem>
#include <ranges>

#include "formats/json.hpp"
#include "plugins/elf.hpp"

namespace tinforge {
namespace {

constexpr int kSchemaVersion = 1;
// It holds the manifest, a zero byte, and the cubins in the manifest's order.
constexpr std::string_view kSection = "tinforge_kernels";
constexpr std::size_t kSourceLineLength = 92;

Json entry_of(const KernelVariant& variant) {
  Json signature = Json::array();
  Json divisors = Json::array();
  for (const KernelParameter& parameter : variant.parameters) {
    signature.push_back(parameter.type);
    divisors.push_back(parameter.divisor);
  }
  return {{"name", variant.name},
          {"file", variant.file},
          {"target_sm", variant.architecture},
          {"entry_symbol", variant.symbol},
          {"sha256", sha256(variant.cubin)},
          {"bytes", variant.cubin.size()},
          {"signature", signature},
          {"hidden_trailing_parameters", variant.hidden_parameters},
          {"threads", variant.threads},
          {"shared_bytes", variant.shared_bytes},
          {"items_per_block", variant.items_per_block},
          {"specialization",
           {{"constants", parse_json(variant.constants)}, {"divisible_by", divisors}}},
          {"producer", variant.producer},
          {"source_sha256", variant.source_sha256}};
}

KernelVariant variant_of(const Json& entry) {
  const Json& specialization = entry.at("specialization");
  KernelVariant variant{.name = entry.at("name"),
                        .architecture = entry.at("target_sm"),
                        .symbol = entry.at("entry_symbol"),
                        .hidden_parameters = entry.at("hidden_trailing_parameters"),
                        .threads = entry.at("threads"),
                        .shared_bytes = entry.at("shared_bytes"),
                        .items_per_block = sizes_from(entry.at("items_per_block")),
                        .constants = to_text(specialization.at("constants")),
                        .producer = entry.at("producer"),
                        .source_sha256 = entry.at("source_sha256"),
                        .file = entry.at("file")};
  for (const Json& type : entry.at("signature")) {
    variant.parameters.push_back(kernel_parameter(
        type.get<std::string>(), specialization.at("divisible_by").at(variant.parameters.size())));
  }
  check_variant(variant);
  const std::filesystem::path file(variant.file);
  if (file.is_absolute() || std::ranges::count(file, "..") > 0) {
    fail<FileError>("the cubin '{}' lies outside the bundle", variant.file);
  }
  return variant;
}

void check_cubin(const KernelVariant& variant, const Json& entry) {
  const std::optional<int> architecture = cubin_architecture(variant.cubin);
  const bool is_intact = sha256(variant.cubin) == entry.at("sha256").get<std::string>();
  if (architecture && architecture != variant.architecture) {
    fail<FileError>("the cubin '{}' is for sm_{}, not sm_{}", variant.file, *architecture,
                    variant.architecture);
  }
  if (!architecture || !is_intact) {
    fail<FileError>("the cubin '{}' is damaged: {}", variant.file,
                    is_intact ? "it is not a cubin" : "its SHA-256 is not the manifest's");
  }
}

// Octal escapes end after three digits, and the question mark could start a trigraph.
std::string as_literals(std::string_view bytes) {
  std::string text;
  std::string line;
  for (const unsigned char byte : bytes) {
    if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\' && byte != '?') {
      line += static_cast<char>(byte);
    } else {
      line += fmt::format("\\{:03o}", byte);
    }
    if (line.size() >= kSourceLineLength) text += "\n\"" + std::exchange(line, {}) + '"';
  }
  return text + "\n\"" + line + '"';
}

}  // namespace

std::string sha256(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  if (!SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data())) {
    fail("OpenSSL cannot compute a SHA-256 digest");
  }
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

KernelBundle make_bundle(std::vector<KernelVariant> variants) {
  Json entries = Json::array();
  for (const KernelVariant& variant : variants) entries.push_back(entry_of(variant));
  const std::string digest = sha256(to_text(entries));
  const Json manifest = {
      {"schema_version", kSchemaVersion}, {"bundle_sha256", digest}, {"entries", entries}};
  return {std::move(variants), digest, manifest.dump(2) + "\n"};
}

KernelBundle read_bundle(std::string_view manifest, const CubinReader& read_cubin) {
  KernelBundle bundle;
  const Json entries = while_reading("the manifest of its kernels cannot be used", [&] {
    const Json content = parse_json(manifest);
    if (content.at("schema_version") != kSchemaVersion) {
      fail("it is of version {}, and this release reads version {}",
           to_text(content.at("schema_version")), kSchemaVersion);
    }
    for (const Json& entry : content.at("entries")) bundle.variants.push_back(variant_of(entry));
    bundle.digest = content.at("bundle_sha256");
    if (sha256(to_text(content.at("entries"))) != bundle.digest) {
      fail("it is damaged: its entries do not have its SHA-256");
    }
    bundle.manifest = content.dump(2) + "\n";
    return content.at("entries");
  });
  while_reading("its kernels cannot be used", [&] {
    for (std::size_t i = 0; i < entries.size(); ++i) {
      KernelVariant& variant = bundle.variants[i];
      std::optional<std::string> cubin = read_cubin(variant.file, entries.at(i).at("bytes"));
      if (!cubin) fail("the cubin '{}' is missing", variant.file);
      variant.cubin = std::move(*cubin);
      check_cubin(variant, entries[i]);
    }
  });
  return bundle;
}

std::string embedding_source(const KernelBundle& bundle) {
  std::string bytes = bundle.manifest + '\0';
  for (const KernelVariant& variant : bundle.variants) bytes += variant.cubin;
  return fmt::format(
      "/* Written by `tinforge plugin compile`. Compile it into the plugin, as C or C++. */\n"
      "/* clang-format off */\n"
      "extern const char {0}[];\n"
      "__attribute__((used, retain, section(\".{0}\"), visibility(\"default\")))\n"
      "const char {0}[] ={1};\n",
      kSection, as_literals(bytes));
}

std::optional<KernelBundle> embedded_bundle(std::string_view library) {
  const auto section = find_elf_section(library, fmt::format(".{}", kSection));
  if (!section) return std::nullopt;
  const std::string_view manifest = section->substr(0, section->find('\0'));
  std::string_view rest = section->substr(std::min(manifest.size() + 1, section->size()));
  return read_bundle(manifest, [&](const std::string&, std::size_t bytes) {
    if (bytes > rest.size()) return std::optional<std::string>();
    return std::optional<std::string>(std::exchange(rest, rest.substr(bytes)).substr(0, bytes));
  });
}

}  // namespace tinforge
