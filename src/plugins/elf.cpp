#include "plugins/elf.hpp"

#include <elf.h>

#include "base/bytes.hpp"
#include "base/error.hpp"

namespace tinforge {
namespace {

constexpr int kCudaMachine = 190;
// From this version on, a cubin has its architecture in the second byte of its flags.
constexpr int kLaterCudaAbi = 8;

std::string_view part_of(std::string_view file, std::uint64_t offset, std::uint64_t bytes) {
  if (offset > file.size() || bytes > file.size() - offset) {
    fail<FileError>("it has been cut short");
  }
  return file.substr(offset, bytes);
}

template <class Entry>
Entry entry_of(std::string_view file, std::uint64_t table, std::size_t index) {
  return record_at<Entry>(
      part_of(file, table, (index + 1) * sizeof(Entry)).substr(index * sizeof(Entry)));
}

}  // namespace

bool is_elf(std::string_view file) {
  return file.size() >= sizeof(Elf64_Ehdr) && file.starts_with(ELFMAG) &&
         file[EI_CLASS] == ELFCLASS64 && file[EI_DATA] == ELFDATA2LSB;
}

void check_shared_library(std::string_view file) {
  refuse_lfs_pointer(file);
  if (!file.starts_with(ELFMAG)) fail<FileError>("it is not a shared library");
  const auto header = entry_of<Elf64_Ehdr>(file, 0, 0);
  if (!is_elf(file) || header.e_machine != EM_X86_64 || header.e_type != ET_DYN) {
    fail<FileError>("it is not a shared library for x86-64");
  }
  for (std::size_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = entry_of<Elf64_Phdr>(file, header.e_phoff, i);
    part_of(file, segment.p_offset, segment.p_filesz);
  }
}

std::optional<std::string_view> find_elf_section(std::string_view file, std::string_view name) {
  const auto header = entry_of<Elf64_Ehdr>(file, 0, 0);
  if (header.e_shnum == 0) return std::nullopt;
  const auto table = entry_of<Elf64_Shdr>(file, header.e_shoff, header.e_shstrndx);
  const std::string_view names = part_of(file, table.sh_offset, table.sh_size);
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const auto section = entry_of<Elf64_Shdr>(file, header.e_shoff, i);
    const std::string_view rest =
        names.substr(std::min<std::size_t>(section.sh_name, names.size()));
    if (section.sh_type != SHT_NOBITS && rest.substr(0, rest.find('\0')) == name) {
      return part_of(file, section.sh_offset, section.sh_size);
    }
  }
  return std::nullopt;
}

std::optional<int> cubin_architecture(std::string_view file) {
  if (!is_elf(file)) return std::nullopt;
  const auto header = record_at<Elf64_Ehdr>(file);
  if (header.e_machine != kCudaMachine) return std::nullopt;
  return header.e_flags >> (header.e_ident[EI_ABIVERSION] >= kLaterCudaAbi ? 8 : 0) & 0xFF;
}

}  // namespace tinforge
