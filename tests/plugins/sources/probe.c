/* Launches the kernel "probe". Its attribute holds a byte offset, an integer and the items. */
#include <tinforge/plugin.h>

static int32_t shape_rule(const TinforgeShapeCall* call) {
  call->add_output(call->host, &call->inputs[0]);
  return 0;
}

static int32_t run(const TinforgeCall* call) {
  const int64_t* given = call->attributes[0].integers;
  const TinforgeTensor* output = call->outputs;
  const TinforgeArgument arguments[] = {{.kind = TINFORGE_POINTER,
                                         .element = output->element,
                                         .pointer = (char*)output->data + given[0]},
                                        {.kind = TINFORGE_INTEGER, .integer = given[1]},
                                        {.kind = TINFORGE_REAL, .real = 0.1},
                                        {.kind = TINFORGE_REAL, .real = 0.1}};
  const TinforgeLaunch launch = {"probe", {given[2], given[3], given[4]}, 4, arguments};
  call->launch(call->host, &launch);
  return 0;
}

static const TinforgeImplementation kOnGpu = {
    .name = "gpu", .device = TINFORGE_CUDA, .run = run, .kernels = "probe"};
static const TinforgeOp kOp = {"Probe", "given", 0, shape_rule, 1, &kOnGpu};
static const TinforgePlugin kPlugin = {TINFORGE_PLUGIN_VERSION, 1, &kOp};

const TinforgePlugin* tinforge_plugin(void) { return &kPlugin; }
