#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/external.hpp"
#include "plugins/library.hpp"

#pragma GCC visibility push(default)

namespace tinforge {

/// The ops of the plugin libraries that a caller has named.
class Plugins final : public ExternalOps {
 public:
  /// Throws FileError, or InputError if two libraries have an op of one name.
  explicit Plugins(const std::vector<std::string>& paths);

  /// Of the libraries' bytes, in any order.
  const std::string& digest() const { return digest_; }
  const std::vector<std::string>& file_names() const { return file_names_; }

  bool has(std::string_view op) const override { return find(op) != nullptr; }
  Values add(Builder& builder, std::string_view op, const Values& inputs,
             const ExternalAttributes& attributes) const override;

 private:
  struct Entry {
    const TinforgeOp* op;
    const PluginLibrary* library;
    std::string path;
  };
  const Entry* find(std::string_view op) const;

  std::map<std::string, Entry, std::less<>> entries_;
  std::vector<std::string> file_names_;
  std::string digest_;
};

}  // namespace tinforge

#pragma GCC visibility pop
