#include "base/build_id.hpp"

#include <fmt/ranges.h>
#include <link.h>

#include <algorithm>
#include <span>

#include "base/tensor.hpp"

namespace tinforge {
namespace {

struct Search {
  ElfW(Addr) address;
  std::string id;
};

std::string id_in_notes(const unsigned char* notes, std::size_t bytes) {
  for (std::size_t at = 0; at + sizeof(ElfW(Nhdr)) <= bytes;) {
    const auto* note = reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
    const std::size_t content = at + sizeof *note + round_up(note->n_namesz, 4);
    at = content + round_up(note->n_descsz, 4);
    if (note->n_type == NT_GNU_BUILD_ID && at <= bytes) {
      return fmt::format("{:02x}", fmt::join(std::span(notes + content, note->n_descsz), ""));
    }
  }
  return {};
}

int visit(dl_phdr_info* library, std::size_t /*size*/, void* argument) {
  Search& search = *static_cast<Search*>(argument);
  const std::span segments(library->dlpi_phdr, library->dlpi_phnum);
  const bool holds_address = std::ranges::any_of(segments, [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD &&
           search.address - library->dlpi_addr - segment.p_vaddr < segment.p_memsz;
  });
  if (!holds_address) return 0;
  for (const ElfW(Phdr) & segment : segments) {
    if (segment.p_type != PT_NOTE || !search.id.empty()) continue;
    search.id =
        id_in_notes(reinterpret_cast<const unsigned char*>(library->dlpi_addr + segment.p_vaddr),
                    segment.p_memsz);
  }
  return 1;
}

}  // namespace

std::string build_id_at(const void* address) {
  Search search{reinterpret_cast<ElfW(Addr)>(address), {}};
  dl_iterate_phdr(visit, &search);
  return search.id;
}

}  // namespace tinforge
