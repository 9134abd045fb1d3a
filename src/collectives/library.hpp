#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/shared_library.hpp"

namespace tinforge {

/// A transport's library, loaded on demand. It stays loaded.
class TransportLibrary {
 public:
  /// Takes the file that `variable` names, or else `file` from the first of `folders` that has it,
  /// or else the loader's. Throws DeviceError.
  TransportLibrary(const std::string& file, const char* variable,
                   const std::vector<std::filesystem::path>& folders);

  /// Throws DeviceError if it has no such symbol.
  void* address_of(const char* symbol) const;
  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  std::string path_;
  SharedLibrary library_;
};

}  // namespace tinforge
