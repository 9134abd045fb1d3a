#include "formats/safetensors.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <tuple>

#include "base/bytes.hpp"
#include "base/file_changes.hpp"
#include "base/file_ledger.hpp"
#include "base/log.hpp"
#include "formats/extensions.hpp"
#include "formats/json.hpp"

namespace tinforge {
namespace {

constexpr const char* kMetadataKey = "__metadata__";

using TypeCode = std::pair<std::string_view, DataType>;
constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {"BOOL", DataType::boolean},
    {"I8", DataType::int8},
    {"I16", DataType::int16},
    {"I32", DataType::int32},
    {"I64", DataType::int64},
    {"U8", DataType::uint8},
    {"U16", DataType::uint16},
    {"U32", DataType::uint32},
    {"U64", DataType::uint64},
    {"F16", DataType::float16},
    {"BF16", DataType::bfloat16},
    {"F32", DataType::float32},
    {"F64", DataType::float64},
    {"F8_E4M3", DataType::float8_e4m3fn},
    {"F8_E4M3FNUZ", DataType::float8_e4m3fnuz},
    {"F8_E5M2", DataType::float8_e5m2},
    {"F8_E5M2FNUZ", DataType::float8_e5m2fnuz},
    {"F8_E8M0", DataType::float8_e8m0fnu},
    {"F4", DataType::float4_e2m1fn},
});

struct Placement {
  std::string name;
  DataType type;
  Ints shape;
  std::int64_t begin;
  std::int64_t end;
};

Placement read_placement(const std::string& name, const Json& entry, std::int64_t data_bytes) {
  const std::string code = entry.at("dtype");
  const auto* type = std::ranges::find(kTypeCodes, code, &TypeCode::first);
  if (type == kTypeCodes.end()) fail<FileError>("its type {:.20} is not supported", code);
  const Ints shape = sizes_from(entry.at("shape"));
  const Ints offsets = sizes_from(entry.at("data_offsets"));
  if (offsets.size() != 2 || offsets[0] > offsets[1] || offsets[1] > data_bytes) {
    fail<FileError>("its offsets {} are out of range: the file has {} bytes of data",
                    to_string(offsets), data_bytes);
  }
  const std::int64_t count = element_count(shape);
  const std::int64_t needed =
      type->second == DataType::float4_e2m1fn ? ceil_div(count, 2) : count * width_of(type->second);
  if (offsets[1] - offsets[0] != needed) {
    fail<FileError>("{}{} needs {} bytes, but its offsets span {}", type->second, to_string(shape),
                    needed, offsets[1] - offsets[0]);
  }
  return {name, type->second, shape, offsets[0], offsets[1]};
}

void refuse_overlaps(std::vector<Placement>& placements) {
  std::ranges::sort(placements, {}, [](const Placement& p) { return std::tie(p.begin, p.end); });
  const auto overlap = std::ranges::adjacent_find(
      placements, [](const Placement& a, const Placement& b) { return a.end > b.begin; });
  if (overlap != placements.end()) {
    fail<FileError>("tensors '{}' and '{}' overlap", overlap->name, std::next(overlap)->name);
  }
}

Tensor tensor_at(const Placement& place, const Tensor& data) {
  const Tensor bytes = byte_range(data, place.begin, place.end - place.begin);
  if (place.type != DataType::float4_e2m1fn) return typed_view(bytes, place.type, place.shape);
  Tensor unpacked = uninitialised_tensor(place.type, place.shape);
  const auto pairs = bytes.values<std::uint8_t>();
  const auto elements = unpacked.values<std::uint8_t>();
  for (std::size_t i = 0; i < elements.size(); ++i) elements[i] = pairs[i / 2] >> (i % 2 * 4) & 15;
  return unpacked;
}

Json read_header(std::string_view bytes, std::uint64_t& length) {
  refuse_lfs_pointer(bytes);
  if (bytes.starts_with("PK\x03\x04")) {
    fail<FileError>("it is a zip archive; if it is a PyTorch checkpoint, use `tinforge convert`");
  }
  if (bytes.size() < sizeof length) fail<FileError>("it is too short for a safetensors file");
  length = record_at<std::uint64_t>(bytes);
  if (length > kLongestSafetensorsHeader) {
    fail<FileError>("its header claims {} bytes, and the limit for a safetensors file is {}",
                    length, kLongestSafetensorsHeader);
  }
  if (length > bytes.size() - sizeof length) fail<FileError>("it is truncated inside its header");
  Json header = parse_json(bytes.substr(sizeof length, length));
  if (!header.is_object()) fail<FileError>("its header is not a JSON object");
  return header;
}

bool is_index(const std::string& path) { return has_extension(path, ".json"); }

// The path of each tensor's shard.
std::map<std::string, std::string> read_index(const std::string& path) {
  const Tensor index = map_file(path);
  return while_reading(fmt::format("cannot read the index '{}'", path), [&] {
    std::map<std::string, std::string> shards = parse_json(bytes_of(index)).at("weight_map");
    for (auto& [name, place] : shards) {
      const auto shard = std::filesystem::path(place).lexically_normal();
      if (shard.empty() || shard.is_absolute() || *shard.begin() == "..") {
        fail<FileError>("the shard '{}' is outside its folder", shard.string());
      }
      place = std::filesystem::path(path).parent_path() / shard;
    }
    return shards;
  });
}

// A refit would otherwise keep the old weight in silence.
void warn_of_missing(const std::string& index, const TensorMap& tensors) {
  for (const auto& [name, shard] : read_index(index)) {
    if (tensors.contains(name)) continue;
    log(LogLevel::warning, "'{}' lacks the tensor '{}', which its index lists", shard, name);
    return;
  }
}

}  // namespace

Safetensors parse_safetensors(const Tensor& file) {
  std::uint64_t length = 0;
  const Json header = read_header(bytes_of(file), length);
  const Tensor data = byte_range(file, sizeof length + length, std::string_view::npos);
  Safetensors result;
  std::vector<Placement> placements;
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadataKey) {
      placements.push_back(while_reading(fmt::format("tensor '{}'", name),
                                         [&] { return read_placement(name, entry, data.size()); }));
    } else if (!entry.is_null()) {
      while_reading("its metadata", [&] { entry.get_to(result.metadata); });
    }
  }
  refuse_overlaps(placements);
  for (const Placement& place : placements) result.tensors[place.name] = tensor_at(place, data);
  return result;
}

std::vector<std::string> safetensors_files(const std::string& path) {
  if (!is_index(path)) return {path};
  std::set<std::string> shards;
  for (const auto& [name, shard] : read_index(path)) shards.insert(shard);
  return {shards.begin(), shards.end()};
}

Safetensors load_safetensors(const std::vector<std::string>& paths) {
  Safetensors all;
  std::vector<std::shared_ptr<const MappedFile>> owners;
  MappedFiles files;
  for (const std::string& path : paths) {
    for (const std::string& shard : safetensors_files(path)) {
      if (is_index(path)) declare_input(shard);
      const auto file = owners.emplace_back(MappedFile::open(shard));
      Safetensors part = while_unchanged({files.emplace_back(file.get())}, [&] {
        return while_reading(fmt::format("cannot read '{}'", shard),
                             [&] { return parse_safetensors(byte_tensor(file->bytes(), file)); });
      });
      all.metadata.merge(part.metadata);
      all.tensors.merge(part.tensors);
      if (!part.tensors.empty()) {
        fail<FileError>("tensor '{}' of '{}' is also in an earlier file",
                        part.tensors.begin()->first, shard);
      }
    }
    if (is_index(path)) warn_of_missing(path, all.tensors);
  }
  if (files.size() > 1) require_in_place(files);
  require_unchanged(files);
  return all;
}

std::string serialize_safetensors(const TensorMap& tensors) {
  Json header = Json::object();
  std::string data;
  // The widest elements come first, so that all are aligned.
  for (const std::size_t width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      if (size_of(tensor.type()) != width) continue;
      const auto* code = std::ranges::find(kTypeCodes, tensor.type(), &TypeCode::second);
      if (code == kTypeCodes.end() || tensor.type() == DataType::float4_e2m1fn ||
          name == kMetadataKey) {
        fail<FileError>("the {} tensor '{}' cannot be stored as safetensors", tensor.type(), name);
      }
      header[name] = {{"dtype", code->first},
                      {"shape", tensor.shape()},
                      {"data_offsets", {data.size(), data.size() + tensor.bytes()}}};
      data += bytes_of(tensor);
    }
  }
  std::string text = to_text(header);
  text.resize(round_up(std::ssize(text), 8), ' ');
  return std::string(bytes_of(std::uint64_t{text.size()})) + text + data;
}

}  // namespace tinforge
