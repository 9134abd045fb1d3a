/* Multiplies by FACTOR. The other macros plant faults. */
#include <tinforge/plugin.h>

#ifndef VERSION
#define VERSION TINFORGE_PLUGIN_VERSION
#endif
#ifndef STATUS
#define STATUS 0
#endif
#ifndef NAME
#define NAME "Scale"
#endif

float factor_from_elsewhere(void);

static int32_t shape_rule(const TinforgeShapeCall* call) {
  call->add_output(call->host, &call->inputs[0]);
  return 0;
}

static int32_t run(const TinforgeCall* call) {
  int64_t count = 1;
  for (int axis = 0; axis < call->inputs[0].rank; ++axis) count *= call->inputs[0].shape[axis];
  for (int64_t i = 0; i < count; ++i) {
    ((float*)call->outputs[0].data)[i] = FACTOR * ((const float*)call->inputs[0].data)[i];
  }
  return STATUS;
}

static const TinforgeImplementation kPlain = {
    .name = "plain", .element_types = 1 << TINFORGE_FLOAT32, .run = run};
static const TinforgeOp kOp = {
    .name = NAME, .shape_rule = shape_rule, .implementation_count = 1, .implementations = &kPlain};
static const TinforgePlugin kPlugin = {VERSION, 1, &kOp};

const TinforgePlugin* tinforge_plugin(void) { return &kPlugin; }
