/* Loads and runs models that Fusile has exported. See docs/c-api.md.
 *
 * The ABI is stable: later releases only add functions, status codes, and fields at the end of
 * structs. A file holds machine code, so load only what you would load as a shared library.
 *
 * A program that has its own copy of dlpack.h must include it first. */
#ifndef FUSILE_RUNTIME_H
#define FUSILE_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifndef DLPACK_DLPACK_H_
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#else
#include "dlpack.h"
#endif
#endif

/* NOLINTBEGIN: this is C. */

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  FUSILE_OK = 0,
  FUSILE_ERROR_UNREADABLE = 1, /* the system cannot open or read the file */
  FUSILE_ERROR_MALFORMED = 2,  /* the file is truncated, corrupt or not a model */
  FUSILE_ERROR_NEWER = 3,      /* a later release wrote it, in a newer format */
  FUSILE_ERROR_NO_TARGET = 4,  /* it has no code for this processor */
  FUSILE_ERROR_ARGUMENT = 5,   /* a wrong count, type, shape, size or device, or a null pointer */
  FUSILE_ERROR_FAILED = 6,     /* an index was out of range, say, or the driver failed */
  FUSILE_ERROR_MEMORY = 7,
  FUSILE_ERROR_INTERNAL = 8 /* a fault in Fusile */
} fusile_status;

/* The cause of this thread's latest failed call. Valid until the thread's next failed call. */
const char* fusile_error_message(void);

/* Any number of threads may use a model at once. */
typedef struct fusile_model fusile_model;
/* What a model keeps from call to call, such as a key-value cache. It serves one call at a time. */
typedef struct fusile_state fusile_state;

typedef struct {
  size_t struct_size; /* sizeof(fusile_options) */
  const char* device; /* "cpu", "cuda" or "cuda:1". NULL: the CPU if the file has code for it */
  int32_t threads;    /* for each call on the CPU. 0: OpenMP's count */
} fusile_options;

/* `options` may be NULL. The file is mapped, and must not be written to while it is loaded. */
fusile_status fusile_model_load(const char* path, const fusile_options* options,
                                fusile_model** model);
/* The model's states and outputs stay valid. Ignores NULL. */
void fusile_model_free(fusile_model* model);

/* The name of the target that was chosen from the file, such as "avx2" or "sm_90". */
const char* fusile_model_target(const fusile_model* model);

typedef struct {
  const char* name; /* "" if the extent is fixed. Extents with the same name must be equal */
  int64_t least, most;
} fusile_extent;

/* An input or an output. A number is a tensor with no axes, of int64 or float64, on the host. */
typedef struct {
  const char* name;
  DLDataType dtype;
  int32_t ndim;
  const fusile_extent* extents;
} fusile_port;

size_t fusile_model_input_count(const fusile_model* model);
size_t fusile_model_output_count(const fusile_model* model);
/* The ports stay valid as long as the model. Returns NULL if there is no such port. */
const fusile_port* fusile_model_input(const fusile_model* model, size_t index);
const fusile_port* fusile_model_output(const fusile_model* model, size_t index);

/* Creates a state with the values that the model had at export. */
fusile_status fusile_state_new(const fusile_model* model, fusile_state** state);
fusile_status fusile_state_copy(fusile_state* state, fusile_state** copy);
/* Restores the values that the model had at export. */
fusile_status fusile_state_reset(fusile_state* state);
/* Ignores NULL. */
void fusile_state_free(fusile_state* state);

/* Fills `outputs` with new tensors, which the caller frees by their deleters. On failure it fills
 * them with NULL. `state` may be NULL if the model has none.
 *
 * If an input is on the model's GPU, so are the outputs, and the work is only queued on `stream`, a
 * CUstream. Otherwise the outputs are on the host, and complete. After queued work, do not destroy
 * the stream until the outputs are freed and the state has been used again, and wait for the stream
 * before you free the model or the state. */
fusile_status fusile_model_run(const fusile_model* model, fusile_state* state,
                               const DLTensor* inputs, size_t input_count,
                               DLManagedTensor** outputs, size_t output_count, void* stream);

#ifdef __cplusplus
}
#endif

/* NOLINTEND */

#endif
