/* The DLPack types that <fusile/runtime.h> uses, for programs that do not have DLPack's own header.
 * Their names and layout are the standard's: https://dmlc.github.io/dlpack */
#ifndef FUSILE_DLPACK_H
#define FUSILE_DLPACK_H

#include <stdint.h>

/* NOLINTBEGIN: the names are the standard's, and this is C. */

typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3 } DLDeviceType;

typedef struct {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;

typedef enum {
  kDLInt = 0,
  kDLUInt = 1,
  kDLFloat = 2,
  kDLBfloat = 4,
  kDLBool = 6,
  kDLFloat8_e4m3fn = 10,
  kDLFloat8_e5m2 = 12
} DLDataTypeCode;

typedef struct {
  uint8_t code; /* a DLDataTypeCode */
  uint8_t bits;
  uint16_t lanes; /* always 1 here */
} DLDataType;

typedef struct {
  void* data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t* shape;
  int64_t* strides; /* in elements; NULL for row-major order with no gaps */
  uint64_t byte_offset;
} DLTensor;

/* Whoever holds one calls `deleter` on it, once. */
typedef struct DLManagedTensor {
  DLTensor dl_tensor;
  void* manager_ctx;
  void (*deleter)(struct DLManagedTensor* self);
} DLManagedTensor;

/* NOLINTEND */

#endif
