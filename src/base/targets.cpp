#include "base/targets.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "base/atomic_file.hpp"
#include "base/error.hpp"

namespace tinforge {

void require_writable(const std::string& path) {
  std::error_code missing;
  if (std::filesystem::is_directory(path, missing)) {
    fail<FileError>("cannot write '{}': it is a folder", path);
  }
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  if (access(path.c_str(), F_OK) != 0 && access(folder.c_str(), W_OK) != 0) {
    fail<FileError>("cannot write '{}': {}", path, std::strerror(errno));
  }
}

void write_file(const std::string& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

}  // namespace tinforge
