#include "formats/section_file.hpp"

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/mapped_file.hpp"
#include "base/parallel.hpp"

namespace tinforge {
namespace {

constexpr std::string_view kMagic = "TINFORGE";
constexpr std::uint32_t kVersion = 1;
constexpr std::int64_t kAlignment = 64;
// Weights pass through memory in pieces of this size. Checksums depend on it.
constexpr std::size_t kPiece = std::size_t{8} << 20;

struct Header {
  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t sections;
  std::uint64_t table_checksum;
};

struct TableRow {
  std::array<char, 16> name;
  std::uint64_t bytes;
  std::uint64_t checksum;
};

std::size_t padding_after(std::uint64_t offset) { return -offset % kAlignment; }

void for_each_piece(std::string_view bytes, const ByteSink& visit) {
  for (std::size_t at = 0; at < bytes.size(); at += kPiece) {
    const std::string_view piece = bytes.substr(at, kPiece);
    visit(piece);
    release_mapped_pages(piece.data(), piece.size());
  }
}

std::vector<std::uint64_t> checksums_of(const std::vector<Section>& sections) {
  std::vector<std::uint64_t> checksums(sections.size());
  parallel_jobs(std::ssize(sections), [&](std::int64_t i) {
    for_each_piece(bytes_of(sections[i].bytes), [&](std::string_view piece) {
      checksums[i] = hash64(piece.data(), piece.size(), checksums[i]);
    });
  });
  return checksums;
}

std::string_view read_table(std::string_view file) {
  if (file.empty()) fail<FileError>("it is empty");
  refuse_lfs_pointer(file);
  if (file.starts_with("ftrt") || file.starts_with("ptrt")) {
    fail<FileError>("it is a TensorRT plan, which only TensorRT can read; use the ONNX model");
  }
  if (!is_section_file(file))
    fail<FileError>("it is not a Tinforge engine, or its start is damaged");
  if (file.size() < sizeof(Header)) fail<FileError>("it is truncated");
  const auto header = record_at<Header>(file);
  if (header.version != kVersion) {
    fail<FileError>("it is damaged or from a later release: its format is {}, not {}",
                    header.version, kVersion);
  }
  const std::size_t table_bytes = header.sections * sizeof(TableRow);
  const std::string_view table = file.substr(sizeof header, table_bytes);
  if (table.size() < table_bytes) fail<FileError>("it is truncated or damaged");
  if (hash64(table) != header.table_checksum) fail<FileError>("its table of sections is damaged");
  return table;
}

}  // namespace

bool is_section_file(std::string_view bytes) { return bytes.starts_with(kMagic); }

void write_sections(const std::vector<Section>& sections, const ByteSink& sink) {
  const std::vector<std::uint64_t> checksums = checksums_of(sections);
  std::string table;
  for (std::size_t i = 0; i < sections.size(); ++i) {
    TableRow row{{}, sections[i].bytes.bytes(), checksums[i]};
    sections[i].name.copy(row.name.data(), row.name.size());
    table += bytes_of(row);
  }
  Header header{{}, kVersion, static_cast<std::uint32_t>(sections.size()), hash64(table)};
  std::ranges::copy(kMagic, header.magic.begin());
  sink(bytes_of(header));
  sink(table);
  std::uint64_t offset = sizeof header + table.size();
  for (const Section& section : sections) {
    const std::size_t padding = padding_after(offset);
    sink(std::string(padding, '\0'));
    for_each_piece(bytes_of(section.bytes), sink);
    offset += padding + section.bytes.bytes();
  }
}

std::vector<Section> read_sections(const Tensor& file) {
  const std::string_view bytes = bytes_of(file);
  const std::string_view table = read_table(bytes);
  std::vector<Section> sections;
  std::vector<std::uint64_t> expected;
  std::uint64_t offset = sizeof(Header) + table.size();
  for (std::size_t at = 0; at < table.size(); at += sizeof(TableRow)) {
    const auto row = record_at<TableRow>(table.substr(at));
    const std::uint64_t start = offset + padding_after(offset);
    if (start > bytes.size() || row.bytes > bytes.size() - start) {
      fail<FileError>("it is truncated after {} bytes", bytes.size());
    }
    if (bytes.substr(offset, start - offset).find_first_not_of('\0') != std::string_view::npos) {
      fail<FileError>("it is damaged between two sections");
    }
    sections.push_back({std::string(row.name.begin(), std::ranges::find(row.name, '\0')),
                        byte_range(file, start, row.bytes)});
    expected.push_back(row.checksum);
    offset = start + row.bytes;
  }
  if (offset != bytes.size()) fail<FileError>("it is damaged: bytes follow its last section");
  const auto wrong = std::ranges::mismatch(expected, checksums_of(sections)).in1;
  if (wrong != expected.end()) {
    fail<FileError>("it is damaged: a {} section fails its checksum",
                    sections[wrong - expected.begin()].name);
  }
  return sections;
}

}  // namespace tinforge
