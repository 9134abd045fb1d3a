#include "base/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

namespace tinforge {
namespace {

int loader_mode(SharedLibrary::Scope scope) {
  return RTLD_NOW | (scope == SharedLibrary::Scope::global ? RTLD_GLOBAL : RTLD_LOCAL);
}

}  // namespace

std::optional<SharedLibrary> SharedLibrary::open(const std::string& file, Scope scope) {
  void* handle = dlopen(file.c_str(), loader_mode(scope));
  return handle == nullptr ? std::nullopt : std::optional(SharedLibrary(handle));
}

bool SharedLibrary::is_loaded(const std::string& file, Scope scope) {
  return dlopen(file.c_str(), loader_mode(scope) | RTLD_NOLOAD) != nullptr;
}

std::string SharedLibrary::last_error() {
  const char* reason = dlerror();
  return reason == nullptr ? "the loader gives no reason" : reason;
}

void* SharedLibrary::global_address_of(const char* symbol) { return dlsym(RTLD_DEFAULT, symbol); }

std::filesystem::path SharedLibrary::file_holding(const void* address) {
  Dl_info found{};
  return dladdr(address, &found) != 0 ? found.dli_fname : "";
}

void* SharedLibrary::address_of(const char* symbol) const { return dlsym(handle_, symbol); }

std::filesystem::path SharedLibrary::path() const {
  link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

}  // namespace tinforge
