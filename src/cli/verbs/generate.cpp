// Streams a model's text. Python turns text into tokens and back, and the loop is the library's.
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/log.hpp"
#include "base/stopwatch.hpp"
#include "cli/common/model_flags.hpp"
#include "cli/common/terminal.hpp"
#include "cli/verbs/verbs.hpp"
#include "formats/json.hpp"
#include "tinforge/generation.hpp"
#include "tools/external/python.hpp"

namespace tinforge {
namespace {

struct GenerateFlags {
  std::string model;
  std::string prompt;
  bool is_chat = false;
  bool prints_json = false;
  Words stops;
  GenerateOptions generation;
  GeneratorOptions generator;
};

// Text as it comes, up to the first stop. What may turn out to begin one is held back.
class TextStream {
 public:
  TextStream(Words stops, bool prints) : stops_(std::move(stops)), prints_(prints) {}

  bool has_stopped() const { return has_stopped_; }
  const std::string& text() const { return text_; }

  void add(std::string_view piece, bool is_last) {
    if (has_stopped_) return;
    text_ += piece;
    std::size_t stop = std::string::npos;
    for (const std::string& one : stops_) stop = std::min(stop, text_.find(one, shown_));
    has_stopped_ = stop != std::string::npos;
    if (has_stopped_) text_.resize(stop);
    const auto may_begin_stop = [&](std::size_t at) {
      return std::ranges::any_of(stops_, [&](const std::string& one) {
        return one.starts_with(std::string_view(text_).substr(at));
      });
    };
    std::size_t end = shown_;
    while (end < text_.size() && (is_last || has_stopped_ || !may_begin_stop(end))) ++end;
    if (prints_) show(std::string_view(text_).substr(shown_, end - shown_));
    shown_ = end;
  }

 private:
  // A model's text must not steer a terminal.
  static void show(std::string_view piece) {
    static const bool is_terminal = isatty(STDOUT_FILENO) != 0;
    std::string shown;
    for (const char byte : piece)
      shown += is_terminal && byte != '\t' ? printable({&byte, 1}) : std::string(1, byte);
    std::fwrite(shown.data(), 1, shown.size(), stdout);
    std::fflush(stdout);
    require_complete_output();
  }

  Words stops_;
  bool prints_;
  std::string text_;
  std::size_t shown_ = 0;
  bool has_stopped_ = false;
};

std::string folder_of_model(const std::string& model) {
  if (std::error_code unreadable; std::filesystem::exists(model, unreadable)) return model;
  const std::optional<PythonMessage> found = PythonProcess("Python", "_hub", {model}).receive();
  if (!found) fail("Python ended without finding '{}'", model);
  return found->text;
}

void check_generate_flags(const GenerateFlags& flags) {
  const GenerateOptions& how = flags.generation;
  if (how.temperature == 0 && (how.top_k != 0 || how.top_p != 1 || how.seed))
    log(LogLevel::notice, "without a --temperature, --top-k, --top-p and --seed have no effect");
  if (how.top_p == 0 || how.top_p > 1) fail<UsageError>("--top-p must be above 0 and at most 1");
  if (std::ranges::count(flags.stops, "") > 0) fail<UsageError>("--stop needs some text");
}

int generate_text(GenerateFlags& flags) {
  check_generate_flags(flags);
  const std::string folder = folder_of_model(flags.model);
  if (!std::filesystem::is_directory(folder)) fail<FileError>("'{}' is not a folder", folder);
  PythonProcess tokenizer("the tokenizer", "tokenizer", {folder});
  const Json request{{"prompt", flags.prompt}, {"chat", flags.is_chat}};
  const Tokens prompt = parse_json(tokenizer.ask({to_text(request)}).text);
  flags.generator.engine.progress = show_progress;
  const Generator generator = open_generator(folder, flags.generator);
  Generation generation = generator.generate({{prompt}}, flags.generation);
  clear_progress();

  TextStream stream(flags.stops, !flags.prints_json);
  Tokens tokens;
  const Stopwatch watch;
  double first_seconds = 0;
  double all_seconds = 0;
  for (std::optional<Tokens> step; !stream.has_stopped() && (step = generation.next());) {
    all_seconds = watch.seconds();
    if (tokens.empty()) first_seconds = all_seconds;
    tokens.push_back(step->front());
    if (generation.endings()[0] != Ending::stop_token)
      stream.add(tokenizer.ask({std::to_string(tokens.back())}).text, false);
  }
  stream.add(tokenizer.ask({}).text, true);

  // The first token comes from reading the prompt.
  const double rate = tokens.size() > 1
                          ? static_cast<double>(tokens.size() - 1) / (all_seconds - first_seconds)
                          : 1 / first_seconds;
  const Ending ending = generation.endings()[0];
  if (flags.prints_json) {
    print_line(to_text({{"text", stream.text()},
                        {"prompt_tokens", prompt},
                        {"tokens", tokens},
                        {"ending", stream.has_stopped() ? "stop_text" : name_of(ending)},
                        {"first_token_seconds", first_seconds},
                        {"tokens_per_second", rate}}));
    return 0;
  }
  std::fputc('\n', stdout);
  std::fflush(stdout);
  if (ending == Ending::context_full)
    log(LogLevel::warning, "the model's context of {} tokens is full",
        generator.info().context_length);
  if (is_shown(Severity::info)) {
    print_line(
        fmt::format("a prompt of {} tokens in {}, then {} tokens at {:.1f} tokens per second",
                    prompt.size(), describe_seconds(first_seconds), tokens.size(), rate),
        stderr);
  }
  return 0;
}

void add_sampling_flags(Command command, GenerateFlags& flags) {
  GenerateOptions& how = flags.generation;
  command.option("--max-tokens", "N", "The most tokens to generate [256]",
                 [&](const std::string& text) { how.max_tokens = parse_integer(text, 1); });
  command.option("--temperature", "T", "0 takes the likeliest token [0]",
                 [&](const std::string& text) { how.temperature = parse_amount(text); });
  command.option("--top-k", "K", "Sample among the K likeliest tokens [0, for all]",
                 [&](const std::string& text) { how.top_k = parse_integer(text, 0); });
  command.option("--top-p", "P", "Then among the fewest whose probability reaches P [1]",
                 [&](const std::string& text) { how.top_p = parse_amount(text); });
  command.option("--seed", "N", "For sampling [a random one]",
                 [&](const std::string& text) { how.seed = parse_integer(text, 0); });
  command.list("--stop", "TEXT", "End before any of these texts", [&](const Words& words) {
    flags.stops.insert(flags.stops.end(), words.begin(), words.end());
  });
  command.flag("--chat", flags.is_chat, "The prompt is a user's message, for the chat template");
}

void add_generator_flags(Command command, EngineOptions& engine) {
  add_device_flags(command, engine);
  for (const Precision precision : {Precision::fp32, Precision::fp16, Precision::bf16}) {
    const auto take = [&engine, precision] {
      if (engine.precision.is_set() && engine.precision != precision)
        fail<UsageError>("--fp32, --fp16 and --bf16 exclude each other");
      engine.precision = precision;
    };
    command.flag(fmt::format("--{}", name_of(precision)), take,
                 precision == Precision::fp32
                     ? "The precision [fp32 on the CPU, and the model's own on a GPU]"
                     : "Likewise");
  }
  command.option("--weight-bits", "N", "Quantise the weights to 4 or 8 bits",
                 [&](const std::string& text) { engine.weight_bits = parse_weight_bits(text); });
  command.option("--max-error", "E", "Widen layers until the relative L2 error is at most this",
                 [&](const std::string& text) { engine.guard.max_error = parse_amount(text); });
  command.flag(
      "--no-guard", [&] { engine.guard.enabled = false; },
      "Do not compare a reduced precision with float32");
  command.option("--cache-dir", "DIR", "[TINFORGE_CACHE_DIR, ~/.cache/tinforge]",
                 engine.cache.directory);
  command.flag(
      "--no-cache", [&] { engine.cache.mode = CacheMode::off; },
      "Neither read nor write the cache");
}

}  // namespace

void add_generate(Command root) {
  const auto flags = std::make_shared<GenerateFlags>();
  Command command = root.verb("generate", "Generate text with a language model",
                              [flags] { return generate_text(*flags); });
  command.positional("MODEL", flags->model, "A folder, or a name on Hugging Face");
  command.positional("PROMPT", flags->prompt, "The text to continue");
  command.flag("--json", flags->prints_json,
               "Print one JSON object at the end, in place of the text");
  add_sampling_flags(command.group("GENERATION"), *flags);
  add_generator_flags(command.group("BUILD"), flags->generator.engine);
}

}  // namespace tinforge
