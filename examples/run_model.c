/* Runs a model with one float32 input on a tensor of ones, and prints each output's sum.
 *
 *   cc run_model.c $(pkg-config --cflags --libs tinforge) -o run_model
 *   ./run_model model.onnx [OPTION VALUE]...
 */
#include <stdio.h>
#include <stdlib.h>
#include <tinforge/tinforge.h>

static void stop(const char* cause) {
  fprintf(stderr, "%s\n", cause);
  exit(1);
}

static void check(TinforgeStatus status) {
  if (status != TINFORGE_OK) stop(tinforge_last_error());
}

static int64_t count_of(const TinforgeTensor* tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->rank; ++axis) count *= tensor->shape[axis];
  return count;
}

int main(int argc, char** argv) {
  if (argc % 2 != 0) stop("usage: run_model MODEL [OPTION VALUE]...");
  TinforgeOptions* options;
  TinforgeEngine* engine;
  check(tinforge_options_create(&options));
  for (int i = 2; i < argc; i += 2) check(tinforge_options_set(options, argv[i], argv[i + 1]));
  check(tinforge_engine_open(argv[1], options, &engine));
  tinforge_options_destroy(options);

  const TinforgePort *inputs, *outputs;
  int32_t input_count, output_count;
  check(tinforge_engine_inputs(engine, &inputs, &input_count));
  check(tinforge_engine_outputs(engine, &outputs, &output_count));
  if (input_count != 1 || inputs[0].rank < 0) stop("the model needs one input, of a known rank");

  int64_t shape[32]; /* The most axes that a tensor has. */
  for (int axis = 0; axis < inputs[0].rank; ++axis)
    shape[axis] = inputs[0].shape[axis] < 0 ? 1 : inputs[0].shape[axis];
  TinforgeTensor input = {TINFORGE_FLOAT32, inputs[0].rank, shape, NULL};
  float* ones = input.data = malloc(count_of(&input) * sizeof(float));
  for (int64_t i = 0; ones != NULL && i < count_of(&input); ++i) ones[i] = 1;

  TinforgeContext* context;
  check(tinforge_context_create(engine, -1, &context));
  check(tinforge_context_bind_input(context, 0, &input));
  check(tinforge_context_run(context));
  for (int32_t index = 0; index < output_count; ++index) {
    TinforgeTensor output;
    check(tinforge_context_output(context, index, &output));
    if (output.element != TINFORGE_FLOAT32) continue;
    double sum = 0;
    for (int64_t i = 0; i < count_of(&output); ++i) sum += ((const float*)output.data)[i];
    printf("%s %g\n", outputs[index].name, sum);
  }

  tinforge_context_destroy(context);
  tinforge_engine_destroy(engine);
  free(ones);
  return 0;
}
