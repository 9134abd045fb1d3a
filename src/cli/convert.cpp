#include "base/error.hpp"
#include "cli/model_flags.hpp"
#include "cli/verbs.hpp"
#include "toolkit/external/python.hpp"

namespace tinforge {
namespace {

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
  return run_python("convert", {flags.checkpoint, flags.output});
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
