#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#pragma GCC visibility push(default)

namespace tinforge {

/// A library that is loaded at run time. It stays loaded as long as the process lasts.
class SharedLibrary {
 public:
  /// Whether libraries that are loaded later see its symbols.
  enum class Scope : std::uint8_t { local, global };

  /// A name with no slash is looked for where the loader looks. Nothing if it cannot be loaded.
  static std::optional<SharedLibrary> open(const std::string& file, Scope scope = Scope::local);
  /// Loads nothing, but gives a library that is loaded this scope, if that is wider.
  static bool is_loaded(const std::string& file, Scope scope = Scope::local);
  /// Why `open` or `address_of` has just failed on this thread.
  static std::string last_error();
  /// The definition that the program itself would use, or null.
  static void* global_address_of(const char* symbol);
  /// The file of the library, or of the program, that holds this function or variable.
  static std::filesystem::path file_holding(const void* address);

  /// Null if it has no such symbol.
  void* address_of(const char* symbol) const;
  /// Where the loader found it.
  std::filesystem::path path() const;

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}

  void* handle_;
};

}  // namespace tinforge

#pragma GCC visibility pop
