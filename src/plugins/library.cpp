#include "plugins/library.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/file_changes.hpp"
#include "base/hash.hpp"
#include "base/mapped_file.hpp"
#include "base/shared_library.hpp"
#include "base/text.hpp"
#include "plugins/elf.hpp"

namespace tinforge {
namespace {

// A copy is just what was digested, and survives when the file is written over.
std::optional<SharedLibrary> load_copy(std::string_view bytes) {
  // The loader tells libraries apart by name, so no descriptor's number may come again.
  static auto& kept = *new std::vector<Descriptor>;
  Descriptor copy(memfd_create("tinforge-plugin", MFD_CLOEXEC));
  while (copy && !bytes.empty()) {
    const ssize_t written = write(copy.get(), bytes.data(), bytes.size());
    if (written <= 0) return std::nullopt;
    bytes.remove_prefix(written);
  }
  // To a debugger, "self" would be the debugger.
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical("/proc/self/fd", error);
  if (!copy || error) return std::nullopt;
  const auto library = SharedLibrary::open(folder / std::to_string(copy.get()));
  if (library) kept.push_back(std::move(copy));
  return library;
}

// A library that finds its own dependencies through $ORIGIN loads only from its place.
SharedLibrary load_in_place(const std::string& path) {
  if (SharedLibrary::is_loaded(path)) {
    fail<FileError>("an earlier version of it is loaded; start the program again");
  }
  if (const auto library = SharedLibrary::open(path)) return *library;
  fail<FileError>("{}", SharedLibrary::last_error());
}

bool is_word(const char* text) {
  const std::string_view word = text == nullptr ? "" : text;
  return !word.empty() && std::ranges::all_of(word, [](char c) { return c > ' ' && c <= '~'; });
}

void check_kernels(const TinforgeImplementation& one, const KernelBundle& bundle) {
  for (const std::string& name : words_in(one.kernels)) {
    if (one.device != TINFORGE_CUDA)
      fail<FileError>("'{}' has kernels, but is for the CPU", one.name);
    if (std::ranges::count(bundle.variants, name, &KernelVariant::name) > 0) continue;
    fail<FileError>("the cubins of its kernel '{}' are missing: {}", name,
                    bundle.variants.empty() ? "no bundle.cpp was compiled into it"
                                            : "its bundle has no such kernel");
  }
}

void check_op(const TinforgeOp& op, const KernelBundle& bundle) {
  if (!is_word(op.name)) fail<FileError>("an op's name is not one word of ASCII");
  if (op.shape_rule == nullptr) fail<FileError>("op '{}' has no shape rule", op.name);
  if (op.implementation_count <= 0 || op.implementations == nullptr) {
    fail<FileError>("op '{}' has no implementation", op.name);
  }
  for (const TinforgeImplementation& one : std::span(op.implementations, op.implementation_count)) {
    if (!is_word(one.name) || one.run == nullptr ||
        (one.device != TINFORGE_CPU && one.device != TINFORGE_CUDA)) {
      fail<FileError>("each implementation of '{}' needs a name of one word, a device and `run`",
                      op.name);
    }
    check_kernels(one, bundle);
  }
}

const TinforgePlugin* plugin_in(const SharedLibrary& library, const KernelBundle& bundle) {
  auto* entry = reinterpret_cast<decltype(&tinforge_plugin)>(library.address_of("tinforge_plugin"));
  if (entry == nullptr) {
    fail<FileError>("it has no function tinforge_plugin; TensorRT's plugins cannot be loaded");
  }
  const TinforgePlugin* plugin = entry();
  if (plugin == nullptr) fail<FileError>("its tinforge_plugin returns null");
  if (plugin->version < 1 || plugin->version > TINFORGE_PLUGIN_VERSION) {
    fail<FileError>("it is for version {} of the plugin interface, and this release has version {}",
                    plugin->version, TINFORGE_PLUGIN_VERSION);
  }
  if (plugin->op_count <= 0 || plugin->ops == nullptr) fail<FileError>("it has no ops");
  for (const TinforgeOp& op : std::span(plugin->ops, plugin->op_count)) check_op(op, bundle);
  return plugin;
}

}  // namespace

std::vector<std::string> words_in(const char* list) {
  std::vector<std::string> words;
  for (const std::string_view word : split(list == nullptr ? "" : list, ' ')) {
    if (!word.empty()) words.emplace_back(word);
  }
  return words;
}

const PluginLibrary& load_plugin_library(const std::string& path) {
  static std::mutex mutex;
  static auto& by_digest = *new std::map<std::string, PluginLibrary>;
  try {
    const auto file = MappedFile::open(path);
    const auto bytes = while_unchanged({file.get()}, [&] { return std::string(file->bytes()); });
    const std::string key = digest(bytes);
    const std::scoped_lock lock(mutex);
    if (const auto known = by_digest.find(key); known != by_digest.end()) return known->second;
    check_shared_library(bytes);
    KernelBundle kernels = embedded_bundle(bytes).value_or(KernelBundle());
    const std::optional<SharedLibrary> copy = load_copy(bytes);
    const TinforgePlugin* plugin =
        plugin_in(copy ? *copy : load_in_place(file->stamp().path), kernels);
    return by_digest[key] = {key, plugin, std::move(kernels)};
  } catch (const FileError& error) {
    fail<FileError>("cannot load plugin '{}': {}", path, error.what());
  }
}

}  // namespace tinforge
