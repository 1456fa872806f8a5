/* DLPack's DLTensor, for the C interface.
 *
 * DLPack's own header is used if it is on the include path, or has been included already. Without
 * it, this declares the part of that standard which halmoe needs, with the same names and layout.
 * So include any other copy of DLPack's header before this one. */
#ifndef HALMOE_DLPACK_H
#define HALMOE_DLPACK_H

#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifndef DLPACK_DLPACK_H_

/* NOLINTBEGIN(modernize-*, performance-enum-size): this is C. */
#include <stdint.h>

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
  kDLComplex = 5,
  kDLBool = 6,
  kDLFloat8_e4m3fn = 10,
  kDLFloat8_e8m0fnu = 14
} DLDataTypeCode;

typedef struct {
  uint8_t code; /* A DLDataTypeCode. */
  uint8_t bits;
  uint16_t lanes; /* Always 1 here. */
} DLDataType;

typedef struct {
  void* data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t* shape;
  int64_t* strides; /* In elements. Null means contiguous and row-major. */
  uint64_t byte_offset;
} DLTensor;
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif /* DLPACK_DLPACK_H_ */
#endif /* HALMOE_DLPACK_H */
