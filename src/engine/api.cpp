// The public Engine and Context, which forward to their cores, and what an engine saves.
#include "accuracy/weight_digests.hpp"
#include "base/atomic_file.hpp"
#include "engine/engine_file.hpp"
#include "engine/gpu_targets.hpp"
#include "engine/open.hpp"
#include "engine/ranks.hpp"
#include "frontend/refit.hpp"
#include "jit/context_core.hpp"
#include "jit/made_up.hpp"

namespace tinforge {

namespace {

CompiledTarget target_of(const EngineCore& engine) {
  const Backend& backend = engine.backend();
  CompiledTarget target{backend.info().description,   engine.tuned_for,
                        backend.info().compatibility, build_of(backend),
                        ranks_of(engine.source()),    engine.choices()};
  if (is_described(backend)) {
    target.described = gpu_of(backend)->description();
    target.device = target.described->name;
  }
  return target;
}

// A stripped file has no executables: they hold small weights, and a refit compiles anyway.
EngineFile file_to_save(const EngineCore& engine, const SaveOptions& options) {
  EngineFile file = file_of(engine);
  if (!options.strips_weights) {
    file.target.compiled = engine.compiled();
    for (std::size_t i = 0; i < file.other_targets.size(); ++i)
      file.other_targets[i].compiled = engine.other_targets[i]->compiled();
    return file;
  }
  if (file.findings.depend_on_weights())
    file.findings.stripped_weights = digest_of_values(file.source);
  file.source = stripped(std::move(file.source));
  return file;
}

}  // namespace

EngineFile file_of(const EngineCore& engine) {
  require_unchanged(engine.source());
  EngineFile file{engine.source(), engine.settings(), engine.findings(), target_of(engine)};
  for (const auto& other : engine.other_targets) file.other_targets.push_back(target_of(*other));
  return file;
}

std::string_view version() { return TINFORGE_VERSION; }

const Signature& Engine::signature() const { return core_->signature(); }
const CacheReport& Engine::cache_report() const { return core_->cache_report; }
EngineInfo Engine::info() const { return core_->info(); }

Context Engine::create_context(std::optional<int> profile) const {
  return Context(std::make_unique<ContextCore>(core_, profile));
}

void Engine::save(const std::string& path, const SaveOptions& options) const {
  const EngineFile content = file_to_save(*core_, options);
  AtomicFile file(path);
  write_engine_file(content, [&](std::string_view bytes) { file.write(bytes); });
  file.commit();
}

std::string Engine::to_bytes(const SaveOptions& options) const {
  return engine_file_bytes(file_to_save(*core_, options));
}

Context::Context(std::unique_ptr<ContextCore> core) : core_(std::move(core)) {}
Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

TensorMap Context::run(const TensorMap& inputs) {
  require_calibrated_for(core_->engine(), &inputs);
  return core_->run(inputs);
}
void Context::set_input_shapes(const ShapeMap& shapes) { core_->set_input_shapes(shapes); }
bool Context::can_update_in_place(const std::string& input, const std::string& output) {
  return core_->can_update_in_place(input, output);
}

std::optional<Ints> Context::output_shape(const std::string& name) {
  return core_->output_shape(name);
}
void Context::enqueue(const Buffers& buffers, void* stream, const Allocator& allocate) {
  require_calibrated_for(core_->engine(), nullptr);
  core_->enqueue(buffers, stream, allocate);
}
TensorMap Context::enqueue_allocating(const Buffers& buffers, void* stream,
                                      const std::shared_ptr<const void>& owner) {
  require_calibrated_for(core_->engine(), nullptr);
  return core_->enqueue_allocating(buffers, stream, owner);
}
void Context::order_before(void* stream) { core_->order_before(stream); }
std::shared_ptr<void> Context::allocate(std::size_t bytes) { return core_->allocate(bytes); }
void Context::copy(void* target, const void* source, std::size_t bytes) {
  core_->copy(target, source, bytes);
}
void Context::check() { core_->check(); }
std::size_t Context::scratch_bytes() { return core_->scratch_bytes(); }
void Context::set_scratch(void* memory, std::size_t bytes) { core_->set_scratch(memory, bytes); }

}  // namespace tinforge
