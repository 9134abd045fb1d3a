#include <gmock/gmock.h>

#include "base/convert.hpp"
#include "tinforge/tinforge.hpp"

namespace tinforge {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// y = 2 * (x w) for a w of ones, with an activation between two layers.
void define_model(GraphBuilder& g) {
  const GraphValue x = g.input("x", DataType::float32, {"batch", 2});
  const GraphValue ones = g.constant(float_tensor(DataType::float32, {2, 2}, {1, 1, 1, 1}));
  g.output("y", g.matmul(g.relu(g.matmul(x, ones)), ones));
}

Engine open_model(EngineOptions options = {}) {
  options.cache.mode = CacheMode::off;
  return open_engine(define_model, options);
}

std::vector<float> enqueue_rows(Context& context, std::vector<float> rows) {
  const std::size_t bytes = rows.size() * sizeof(float);
  const std::shared_ptr<void> x = context.allocate(bytes);
  const std::shared_ptr<void> y = context.allocate(bytes);
  context.copy(x.get(), rows.data(), bytes);
  context.enqueue({{"x", x.get()}, {"y", y.get()}});
  context.check();
  context.copy(rows.data(), y.get(), bytes);
  return rows;
}

TEST(Context, EnqueuesOnTheCallersBuffers) {
  Context context = open_model().create_context();
  EXPECT_THAT([&] { context.output_shape("y"); }, ThrowsMessage<InputError>(HasSubstr("not set")));
  context.set_input_shapes({{"x", {2, 2}}});
  EXPECT_EQ(context.output_shape("y"), Ints({2, 2}));
  EXPECT_THAT(enqueue_rows(context, {1, 2, 3, 4}), ElementsAre(6, 6, 14, 14));
}

TEST(Context, KeepsItsShapesAfterBadOnes) {
  Context context = open_model().create_context();
  context.set_input_shapes({{"x", {1, 2}}});
  EXPECT_THROW(context.set_input_shapes({{"x", {5, 3}}}), InputError);
  EXPECT_THAT(enqueue_rows(context, {1, 2}), ElementsAre(6, 6));
}

TEST(Context, RefusesMissingNullAndMisalignedBuffers) {
  Context context = open_model().create_context();
  context.set_input_shapes({{"x", {1, 2}}});
  const std::shared_ptr<void> memory = context.allocate(64);
  char* start = static_cast<char*>(memory.get());
  const auto refuses = [&](const Context::Buffers& buffers, const std::string& cause) {
    EXPECT_THAT([&] { context.enqueue(buffers); }, ThrowsMessage<InputError>(HasSubstr(cause)));
  };
  refuses({{"x", start}}, "output 'y' has no buffer");
  refuses({{"x", nullptr}, {"y", start}}, "'x' is null");
  refuses({{"x", start}, {"y", start + 36}}, "multiple of 16");
  refuses({{"x", start}, {"y", start + 32}, {"z", start}}, "no input 'z'");
}

TEST(Context, RefusesBuffersThatOverlap) {
  const auto define = [](GraphBuilder& g) {
    const GraphValue x = g.input("x", DataType::float32, {8});
    g.output("y", g.relu(x));
    g.output("z", x + x);
  };
  Context context = open_engine(define, {.cache = {.mode = CacheMode::off}}).create_context();
  const std::shared_ptr<void> memory = context.allocate(1024);
  char* start =
      reinterpret_cast<char*>(round_up(reinterpret_cast<std::intptr_t>(memory.get()), 256));
  const auto refuses = [&](int y, int z, const std::string& cause) {
    const Context::Buffers buffers{{"x", start}, {"y", start + y}, {"z", start + z}};
    EXPECT_THAT([&] { context.enqueue(buffers); }, ThrowsMessage<InputError>(HasSubstr(cause)));
  };
  refuses(32, 32, "the buffer of 'z' overlaps the buffer of 'y'");
  refuses(48, 32, "the buffer of 'z' overlaps the buffer of 'y'");
  refuses(16, 64, "the buffer of 'y' overlaps the buffer of 'x'");
  context.set_scratch(start + 256, 256);
  refuses(32, 496, "the buffer of 'z' overlaps the scratch memory");
}

TEST(Context, SharesScratchMemoryBetweenEngines) {
  Context first = open_model().create_context();
  Context second = open_model().create_context();
  first.set_input_shapes({{"x", {1, 2}}});
  second.set_input_shapes({{"x", {1, 2}}});
  const std::size_t bytes = std::max(first.scratch_bytes(), second.scratch_bytes());
  const std::shared_ptr<void> block = first.allocate(bytes + 256);
  void* scratch =
      reinterpret_cast<void*>(round_up(reinterpret_cast<std::intptr_t>(block.get()), 256));
  first.set_scratch(scratch, bytes);
  second.set_scratch(scratch, bytes);
  EXPECT_THAT(enqueue_rows(first, {1, 2}), ElementsAre(6, 6));
  EXPECT_THAT(enqueue_rows(second, {2, 2}), ElementsAre(8, 8));
  first.set_scratch(scratch, 1);
  EXPECT_THROW(enqueue_rows(first, {1, 2}), InputError);
}

TEST(Context, KeepsToTheProfileThatItWasMadeFor) {
  const Engine engine = open_model(
      {.profiles = {{{"x", ShapeRange::fixed({1, 2})}}, {{"x", {{2, 2}, {4, 2}, {8, 2}}}}}});
  const TensorMap three{{"x", Tensor(DataType::float32, {3, 2})}};
  EXPECT_EQ(engine.create_context().run(three).at("y").shape(), Ints({3, 2}));
  EXPECT_THAT([&] { engine.create_context(0).run(three); },
              ThrowsMessage<InputError>(HasSubstr("size 3 on axis 0")));
  EXPECT_THROW(engine.create_context(2), InputError);
}

TEST(Engine, RefusesEveryChangedByteOfItsFile) {
  const EngineOptions options{.cache = {.mode = CacheMode::off}};
  std::string bytes = open_model().to_bytes();
  EXPECT_EQ(engine_from_bytes(bytes, options).info().timed_layers, 0);
  for (std::size_t at = 0; at < bytes.size(); at += 1 + bytes.size() / 1000) {
    bytes[at] ^= 0x10;
    EXPECT_THROW(engine_from_bytes(bytes, options), Error) << "byte " << at;
    bytes[at] ^= 0x10;
  }
}

}  // namespace
}  // namespace tinforge
