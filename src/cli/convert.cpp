#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "cli/model_flags.hpp"
#include "cli/verbs.hpp"

namespace tinforge {
namespace {

constexpr const char* kScript =
#include "convert_script.inc"
    ;

struct ConvertFlags {
  std::string checkpoint;
  std::string output;
};

int convert(const ConvertFlags& flags) {
  if (!flags.output.ends_with(".safetensors")) {
    fail<UsageError>("give the file to write with -o NAME.safetensors");
  }
  refuse_overwriting(flags.output, {flags.checkpoint});
  require_writable(flags.output);
  const char* named = std::getenv("TINFORGE_PYTHON");
  const char* python = named == nullptr || *named == '\0' ? "python3" : named;
  // With -c, Python would otherwise import modules from the folder that the user is in.
  const std::string script =
      fmt::format("import sys; sys.path = [p for p in sys.path if p]\n{}", kScript);
  execlp(python, python, "-c", script.c_str(), flags.checkpoint.c_str(), flags.output.c_str(),
         nullptr);
  fail(
      "converting needs a Python with PyTorch, but '{}' cannot be started ({}); name another in "
      "TINFORGE_PYTHON",
      python, std::strerror(errno));
}

}  // namespace

void add_convert(Command root) {
  const auto flags = std::make_shared<ConvertFlags>();
  Command command =
      root.verb("convert", "Turn a PyTorch checkpoint into safetensors; needs PyTorch",
                [flags] { return convert(*flags); });
  command.positional("CHECKPOINT", flags->checkpoint, "A .pth, .pt or .bin file of tensors");
  command.option("-o,--output", "FILE", "The .safetensors file to write", flags->output);
}

}  // namespace tinforge
