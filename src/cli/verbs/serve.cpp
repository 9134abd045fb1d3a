// Lays out a model repository, and runs Triton Inference Server on it.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/process.hpp"
#include "base/shared_library.hpp"
#include "cli/common/messages.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/verbs/verbs.hpp"
#include "formats/json.hpp"
#include "tinforge/engine.hpp"
#include "tools/external/python.hpp"
#include "tools/external/scratch_folder.hpp"

namespace tinforge {
namespace {

struct ServeFlags : ModelFlags {
  std::string name;
  std::string host = "127.0.0.1";
  int port = 8000;
  int max_batch_size = 64;
  bool assumes_independent_rows = false;
  std::string server;
};

std::string find_triton_server() {
  const std::optional<PythonMessage> found = PythonProcess("Python", "find_triton").receive();
  if (found && !found->text.empty()) return found->text;
  fail("this needs Triton: `pip install nvidia-pytriton`, or name its program with --tritonserver");
}

std::string served_name(const ServeFlags& flags) {
  const std::string name =
      flags.name.empty() ? std::filesystem::path(flags.session.path).stem().string() : flags.name;
  const auto is_plain = [](unsigned char one) {
    return std::isalnum(one) || std::strchr("._-", one);
  };
  if (name.empty() || name[0] == '.' || !std::ranges::all_of(name, is_plain))
    fail<UsageError>("'{}' cannot name a model: give --name of letters, digits and ._-", name);
  return name;
}

std::string config_parameter(std::string_view key, std::string_view text) {
  std::string escaped;
  for (const unsigned char byte : text) escaped += fmt::format("\\{:03o}", byte);
  return fmt::format("parameters {{ key: \"{}\" value {{ string_value: \"{}\" }} }}\n", key,
                     escaped);
}

// The parameters are the options that an engine file does not hold.
void lay_out_repository(const Engine& engine, const ServeFlags& flags, const std::string& name,
                        const ScratchFolder& repository) {
  std::filesystem::create_directories(repository.path_of(name + "/1"));
  engine.save(repository.path_of(name + "/1/model.engine"));
  const EngineOptions& options = flags.session.engine;
  const std::map<std::string, std::string> parameters{
      {"assume_independent_rows", flags.assumes_independent_rows ? "true" : "false"},
      {"cache_mode", "off"},
      {"device", engine.info().device},
      {"plugins", to_text(options.plugins)},
      {"threads", std::to_string(options.threads)},
      {"weight_streaming_budget", options.weight_streaming_budget}};
  // Its tensors are in host memory, wherever it computes.
  std::string config = "backend: \"tinforge\"\ninstance_group { kind: KIND_CPU }\n";
  for (const auto& [key, text] : parameters) config += config_parameter(key, text);
  repository.write(name + "/config.pbtxt", config);
}

// The server would load the system's C++ library first, which may be too old for the backend. A
// wheel's has private names, so it is not found here and not needed.
void prefer_own_libstdcxx() {
  const void* address = SharedLibrary::global_address_of("__cxa_throw");
  if (address == nullptr) return;
  std::string folders = SharedLibrary::file_holding(address).parent_path();
  const char* others = std::getenv("LD_LIBRARY_PATH");
  if (others != nullptr && *others != '\0') folders += fmt::format(":{}", others);
  setenv("LD_LIBRARY_PATH", folders.c_str(), 1);
}

std::atomic<pid_t> running_server = 0;
std::atomic<bool> is_stopping = false;

// The server then answers the requests that it has, and exits.
void stop_server(int /*signal*/) {
  is_stopping = true;
  if (const pid_t server = running_server) kill(server, SIGTERM);
}

int run_server(Words words) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) std::signal(signal, stop_server);
  running_server = fork_process([&] {
    execv(arguments[0], arguments.data());
    return 1;
  });
  if (is_stopping) stop_server(SIGTERM);
  const int code = wait_for_process(running_server).value_or(0);
  running_server = 0;
  if (code == 0 || (code == -SIGTERM && is_stopping)) return 0;
  if (code < 0) fail("Triton was ended by a signal: {}", strsignal(-code));
  fail("Triton exited with code {}", code);
}

int serve(ServeFlags& flags) {
  if (flags.prints_json) fail<UsageError>("serve prints no JSON");
  const std::string name = served_name(flags);
  const std::string server = flags.server.empty() ? find_triton_server() : flags.server;
  if (access(server.c_str(), X_OK) != 0)
    fail<FileError>("cannot run '{}': {}", server, std::strerror(errno));
  flags.session.engine.input_shapes = flags.session.input_shapes;
  flags.session.engine.tactics.retunes = true;
  // It is built here, so that every flag counts.
  std::shared_ptr<EngineCore> built = flags.open().engine();
  const ScratchFolder repository;
  lay_out_repository(Engine(std::move(built)), flags, name, repository);

  const std::filesystem::path library = SharedLibrary::file_holding(version().data());
  Words words{server,
              "--model-repository=" + repository.path_of(""),
              "--backend-directory=" + library.parent_path().string(),
              fmt::format("--backend-config=default-max-batch-size={}", flags.max_batch_size),
              "--allow-sagemaker=false",
              "--allow-vertex-ai=false",
              "--log-info=false"};
  for (int port = flags.port; const char* service : {"http", "grpc", "metrics"}) {
    words.push_back(fmt::format("--{}-address={}", service, flags.host));
    words.push_back(fmt::format("--{}-port={}", service, port++));
  }
  print_line(
      fmt::format("starting Triton for '{}' on {}: HTTP on port {}, gRPC on {}, metrics on {}",
                  name, flags.host, flags.port, flags.port + 1, flags.port + 2));
  prefer_own_libstdcxx();
  return run_server(std::move(words));
}

}  // namespace

void add_serve(Command root) {
  constexpr int kLastPort = 65535;
  const auto flags = std::make_shared<ServeFlags>();
  Command command = root.verb("serve", "Serve a model with Triton Inference Server",
                              [flags] { return serve(*flags); });
  command.option("--name", "NAME", "The model's name for clients [its file's]", flags->name);
  command.option("--host", "ADDRESS", "The IPv4 address to listen on [127.0.0.1]", flags->host);
  command.option(
      "--port", "N", "For HTTP; gRPC and metrics take the next two [8000]",
      [flags](const std::string& text) { flags->port = parse_integer(text, 1, kLastPort - 2); });
  command.option(
      "--max-batch-size", "N", "The most rows in a batch; 0 joins no requests [64]",
      [flags](const std::string& text) { flags->max_batch_size = parse_integer(text, 0); });
  command.flag("--assume-independent-rows", flags->assumes_independent_rows,
               "Join requests even if the graph does not prove that to be right");
  command.option("--tritonserver", "PROGRAM", "The server [that of the package nvidia-pytriton]",
                 flags->server);
  flags->add_to(command);
}

}  // namespace tinforge
