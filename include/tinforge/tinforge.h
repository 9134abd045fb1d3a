/* Tinforge's C interface, in libtinforge_c. Later releases only add functions and constants.
 *
 * A function that can fail returns a status, and then leaves its results as they were. Text is
 * UTF-8. A pointer may be null only where that is said. */
#ifndef TINFORGE_TINFORGE_H
#define TINFORGE_TINFORGE_H

#include <stdint.h>

#include "tinforge/plugin.h" /* TinforgeTensor, the element types, and the kinds of device. */

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* NOLINTBEGIN(modernize-use-using): this header is C. */

typedef enum TinforgeStatus {
  TINFORGE_OK = 0,
  TINFORGE_ERROR = 1,             /* Any cause but those below. */
  TINFORGE_FILE_ERROR = 2,        /* A file cannot be read or written, or is damaged. */
  TINFORGE_MODEL_ERROR = 3,       /* The model is invalid. */
  TINFORGE_UNSUPPORTED_ERROR = 4, /* It uses what Tinforge cannot compile. */
  TINFORGE_INPUT_ERROR = 5,       /* An argument, an option, or an input's type, shape or values. */
  TINFORGE_DEVICE_ERROR = 6       /* The device is absent, out of memory or has failed. */
} TinforgeStatus;

/* The cause of this thread's last failure. It is valid until the thread's next one. */
const char* tinforge_last_error(void);
/* This release, such as "0.1.0". */
const char* tinforge_version(void);

enum { TINFORGE_LOG_DEBUG, TINFORGE_LOG_NOTICE, TINFORGE_LOG_WARNING };
/* Any thread may call it, one at a time. */
typedef void (*TinforgeLogHandler)(void* user, int32_t level, const char* message);
/* For the whole process. Null restores the default, which writes to stderr. */
TinforgeStatus tinforge_set_log_handler(TinforgeLogHandler handler, void* user);

/* Options. Wherever they are taken, null stands for the defaults. Each `destroy` takes null. */

typedef struct TinforgeOptions TinforgeOptions;

TinforgeStatus tinforge_options_create(TinforgeOptions** options);
void tinforge_options_destroy(TinforgeOptions* options);
/* Such as ("precision", "fp16"), ("threads", "4"), or in JSON ("input_shapes", "{\"x\": [8]}"). */
TinforgeStatus tinforge_options_set(TinforgeOptions* options, const char* name, const char* value);
/* The name of each option in turn, and then null. */
const char* tinforge_option_name(int32_t index);

/* Engines. Any number of threads may use one. */

typedef struct TinforgeEngine TinforgeEngine;

/* An input or an output. It lasts as long as its engine. */
typedef struct TinforgePort {
  const char* name;
  int32_t element;               /* Its number in ONNX, or 0 if only a run shows it. */
  int32_t rank;                  /* -1 if only a run shows it. */
  const int64_t* shape;          /* -1 for a size that runs decide. */
  const char* const* size_names; /* The name of each such size, or "". */
} TinforgePort;

/* Opens an ONNX model, through the cache, or an engine file. */
TinforgeStatus tinforge_engine_open(const char* path, const TinforgeOptions* options,
                                    TinforgeEngine** engine);
/* The same for the content of such a file, to which it keeps no reference. */
TinforgeStatus tinforge_engine_from_bytes(const void* bytes, uint64_t size,
                                          const TinforgeOptions* options, TinforgeEngine** engine);
/* Its contexts keep working. */
void tinforge_engine_destroy(TinforgeEngine* engine);
TinforgeStatus tinforge_engine_save(const TinforgeEngine* engine, const char* path);

/* In the model's order, which gives each its index. */
TinforgeStatus tinforge_engine_inputs(const TinforgeEngine* engine, const TinforgePort** ports,
                                      int32_t* count);
TinforgeStatus tinforge_engine_outputs(const TinforgeEngine* engine, const TinforgePort** ports,
                                       int32_t* count);
/* TINFORGE_CPU and 0, or TINFORGE_CUDA and the GPU's number. */
TinforgeStatus tinforge_engine_device(const TinforgeEngine* engine, int32_t* kind,
                                      int32_t* ordinal);

enum { TINFORGE_CACHE_HIT, TINFORGE_CACHE_MISS, TINFORGE_CACHE_OFF };
/* What the cache did, and unless it was a hit, why. The reason lasts as long as the engine. */
TinforgeStatus tinforge_engine_cache_report(const TinforgeEngine* engine, int32_t* status,
                                            const char** reason);

/* Contexts. Each runs an engine for one thread at a time, and owns the memory for activations. */

typedef struct TinforgeContext TinforgeContext;

/* With a `profile` of -1, each run takes the one that fits its shapes best. */
TinforgeStatus tinforge_context_create(const TinforgeEngine* engine, int32_t profile,
                                       TinforgeContext** context);
/* It waits for the enqueued runs. */
void tinforge_context_destroy(TinforgeContext* context);

/* A binding lasts until it is replaced. The shape is copied, but the elements are not. A failure
 * leaves the port with no binding. */
TinforgeStatus tinforge_context_bind_input(TinforgeContext* context, int32_t index,
                                           const TinforgeTensor* tensor);
/* A run fails unless the output has that type and shape. With null, as at first, each run
 * allocates the output. */
TinforgeStatus tinforge_context_bind_output(TinforgeContext* context, int32_t index,
                                            const TinforgeTensor* tensor);
/* An output's shape for the bound inputs. The rank is -1 if it depends on their values. The sizes
 * last until the next such call for that output. */
TinforgeStatus tinforge_context_output_shape(TinforgeContext* context, int32_t index,
                                             const int64_t** shape, int32_t* rank);

/* Whether, for the bound inputs, `enqueue` may have this output bound to that input's memory. It
 * then replaces the input in place. The answer is 1 or 0. */
TinforgeStatus tinforge_context_can_update_in_place(TinforgeContext* context, int32_t input,
                                                    int32_t output, int32_t* answer);

/* Runs on tensors in host memory, on any device, and waits for the result. */
TinforgeStatus tinforge_context_run(TinforgeContext* context);
/* Starts a run on a CUDA stream, which may be null; on the CPU it also finishes it. It copies
 * nothing: tensors are in the device's memory, start at multiples of 16 bytes, and outputs overlap
 * nothing but the inputs that they can update in place. Call `tinforge_context_check` before you
 * trust the outputs. */
TinforgeStatus tinforge_context_enqueue(TinforgeContext* context, void* stream);
/* Waits for the enqueued runs. It fails if one has met a value that it cannot take, such as an
 * index out of range. */
TinforgeStatus tinforge_context_check(TinforgeContext* context);
/* Makes later work on another stream wait for the enqueued runs. The host does not wait. */
TinforgeStatus tinforge_context_order_before(TinforgeContext* context, void* stream);

/* An output of the last run: in host memory after `run`, and in the device's after `enqueue`. One
 * that the run allocated lasts until the next run, which may take it as an input. */
TinforgeStatus tinforge_context_output(TinforgeContext* context, int32_t index,
                                       TinforgeTensor* tensor);

/* States. Each carries outputs back to inputs from run to run, on the device, for one thread at a
 * time. All their tensors are in host memory. */

typedef struct TinforgeState TinforgeState;

/* Output `outputs[i]` replaces input `inputs[i]`. One of fixed shape starts as zeros, and any other
 * must be set. */
TinforgeStatus tinforge_state_create(const TinforgeEngine* engine, const int32_t* inputs,
                                     const int32_t* outputs, int32_t count, TinforgeState** state);
void tinforge_state_destroy(TinforgeState* state);
/* Copies the tensor: as the value of a carried input, or as any other input of later runs. */
TinforgeStatus tinforge_state_set_input(TinforgeState* state, int32_t index,
                                        const TinforgeTensor* tensor);
/* Takes the carried inputs back to their start. */
TinforgeStatus tinforge_state_reset(TinforgeState* state);
/* Waits for the result. If the run itself fails, what it updated in place must be set again. */
TinforgeStatus tinforge_state_run(TinforgeState* state);
/* An output of the last run; for a carried one, its input's present value. It lasts until the next
 * run, or the next such call for that output. */
TinforgeStatus tinforge_state_output(TinforgeState* state, int32_t index, TinforgeTensor* tensor);

/* DLPack 1, whose header a program includes only if it uses these. */

struct DLManagedTensorVersioned;

/* These bind a dense tensor, which stays the caller's. A run checks that it is on the right
 * device. */
TinforgeStatus tinforge_context_bind_input_dlpack(TinforgeContext* context, int32_t index,
                                                  const struct DLManagedTensorVersioned* tensor);
TinforgeStatus tinforge_context_bind_output_dlpack(TinforgeContext* context, int32_t index,
                                                   const struct DLManagedTensorVersioned* tensor);
/* Shares an output that the last run allocated. It lasts until you call its deleter. */
TinforgeStatus tinforge_context_output_dlpack(TinforgeContext* context, int32_t index,
                                              struct DLManagedTensorVersioned** tensor);

/* Which nodes of an ONNX model Tinforge refuses or finds invalid. It compiles nothing. A node that
 * depends on a refused one, or on an input of undeclared rank, is judged only by its operator and
 * attributes. */

typedef struct TinforgeSupport TinforgeSupport;

typedef struct TinforgeUnsupportedNode {
  /* Its position in the main graph; for a node in a subgraph, that of the node which holds it. -1,
   * with an empty name and op, if the cause is the opset, an input or an output. */
  int64_t index;
  const char* name;
  const char* op;
  const char* reason;
} TinforgeUnsupportedNode;

TinforgeStatus tinforge_support_query(const char* path, const TinforgeOptions* options,
                                      TinforgeSupport** support);
TinforgeStatus tinforge_support_query_bytes(const void* bytes, uint64_t size,
                                            const TinforgeOptions* options,
                                            TinforgeSupport** support);
/* They last as long as `support`. */
TinforgeStatus tinforge_support_unsupported_nodes(const TinforgeSupport* support,
                                                  const TinforgeUnsupportedNode** nodes,
                                                  int32_t* count);
void tinforge_support_destroy(TinforgeSupport* support);

/* NOLINTEND(modernize-use-using) */

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
