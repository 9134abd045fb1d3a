/* The C interface of a plugin library. It links to nothing: all that Tinforge offers arrives in
 * the calls. Later releases only add members at the ends of the structs, under a higher version. */
#ifndef TINFORGE_PLUGIN_H
#define TINFORGE_PLUGIN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-using): this header is C. */

#define TINFORGE_PLUGIN_VERSION 1

/* Element types, by their numbers in ONNX. */
enum {
  TINFORGE_FLOAT32 = 1,
  TINFORGE_UINT8 = 2,
  TINFORGE_INT8 = 3,
  TINFORGE_UINT16 = 4,
  TINFORGE_INT16 = 5,
  TINFORGE_INT32 = 6,
  TINFORGE_INT64 = 7,
  TINFORGE_BOOL = 9,
  TINFORGE_FLOAT16 = 10,
  TINFORGE_FLOAT64 = 11,
  TINFORGE_UINT32 = 12,
  TINFORGE_UINT64 = 13,
  TINFORGE_BFLOAT16 = 16
};

/* A list in the one member that is not null. A single number or text is a list of one. */
typedef struct TinforgeAttribute {
  const char* name;
  int64_t count;
  const int64_t* integers;
  const double* reals;
  const char* const* texts;
} TinforgeAttribute;

/* Stands for a size that runs may decide. It is valid in the one shape rule that was given it. */
typedef int32_t TinforgeSize;

typedef struct TinforgeType {
  int32_t element;
  int32_t rank;
  const TinforgeSize* sizes;
} TinforgeType;

enum {
  TINFORGE_ADD,
  TINFORGE_SUBTRACT,
  TINFORGE_MULTIPLY,
  TINFORGE_FLOOR_DIVIDE,
  TINFORGE_MINIMUM,
  TINFORGE_MAXIMUM
};

/* What a shape rule is given. Each function takes `host` first. */
typedef struct TinforgeShapeCall {
  void* host;
  const void* op_data;
  int32_t attribute_count;
  int32_t input_count;
  const TinforgeAttribute* attributes;
  const TinforgeType* inputs;
  TinforgeSize (*constant)(void* host, int64_t value);
  TinforgeSize (*combine)(void* host, int32_t operation, TinforgeSize a, TinforgeSize b);
  /* -1 if runs decide it. */
  int64_t (*value_of)(void* host, TinforgeSize size);
  /* Fails the build if it cannot hold, and otherwise any run in which it does not. */
  void (*require_equal)(void* host, TinforgeSize a, TinforgeSize b, const char* what);
  void (*add_output)(void* host, const TinforgeType* type);
  void (*fail)(void* host, const char* message);
} TinforgeShapeCall;

/* Dense and row-major, in the memory of the implementation's device. */
typedef struct TinforgeTensor {
  int32_t element;
  int32_t rank;
  const int64_t* shape;
  void* data;
} TinforgeTensor;

enum { TINFORGE_POINTER, TINFORGE_INTEGER, TINFORGE_REAL };

/* A kernel's argument, in the member of its kind. It is narrowed to the kernel's own type. */
typedef struct TinforgeArgument {
  int32_t kind;
  /* What `pointer` points to, or 0 to suit any pointer. */
  int32_t element;
  const void* pointer;
  int64_t integer;
  double real;
} TinforgeArgument;

typedef struct TinforgeLaunch {
  const char* kernel;
  /* Along x, y and z. Each is divided by the variant's items_per_block, rounding up, to give the
   * grid. If one is 0, nothing is launched. */
  int64_t items[3];
  int32_t argument_count;
  const TinforgeArgument* arguments;
} TinforgeLaunch;

/* What an implementation is given. Inputs must not be written. */
typedef struct TinforgeCall {
  void* host;
  const void* implementation_data;
  int32_t attribute_count;
  int32_t input_count;
  int32_t output_count;
  const TinforgeAttribute* attributes;
  const TinforgeTensor* inputs;
  const TinforgeTensor* outputs;
  void* scratch;
  /* On a GPU, the CUstream for all work. It may be under capture, so nothing may wait for it. */
  void* stream;
  void (*fail)(void* host, const char* message);
  /* Starts one of the implementation's `kernels` on the stream. Returns 0 for success; otherwise
   * the call has failed. */
  int32_t (*launch)(void* host, const TinforgeLaunch* launch);
} TinforgeCall;

enum { TINFORGE_CPU, TINFORGE_CUDA };

/* Any thread may call its functions, several at once. */
typedef struct TinforgeImplementation {
  const char* name;
  int32_t device;
  /* Bit n is set if it takes a first input of element type n. 0 stands for all types. */
  uint32_t element_types;
  const void* data;
  /* May be null. It sees shapes, but no data. */
  int64_t (*scratch_bytes)(const TinforgeCall* call);
  /* Returns 0 for success. */
  int32_t (*run)(const TinforgeCall* call);
  /* The kernels of the library's bundle that it may launch, separated by spaces. May be null. */
  const char* kernels;
} TinforgeImplementation;

typedef struct TinforgeOp {
  /* An ONNX op's type, in any domain; or its domain, a dot and its type. */
  const char* name;
  /* The attributes that it honours, separated by spaces. A node with any other is refused. */
  const char* attributes;
  const void* data;
  /* Checks the inputs and adds each output. Returns 0 for success. */
  int32_t (*shape_rule)(const TinforgeShapeCall* call);
  int32_t implementation_count;
  const TinforgeImplementation* implementations;
} TinforgeOp;

typedef struct TinforgePlugin {
  int32_t version; /* TINFORGE_PLUGIN_VERSION */
  int32_t op_count;
  const TinforgeOp* ops;
} TinforgePlugin;

/* A plugin library defines this. What it returns must stay valid. */
__attribute__((visibility("default"))) const TinforgePlugin* tinforge_plugin(void);

/* NOLINTEND(modernize-use-using) */

#ifdef __cplusplus
}
#endif

#endif
