/** @file
 * DLPack's DLTensor, for the C interface.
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

/** The kind of memory: the host's, a CUDA device's, or the host's that CUDA has pinned. */
typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3 } DLDeviceType;

/** Where a tensor's memory is. */
typedef struct {
  DLDeviceType device_type; /**< The kind of memory. */
  int32_t device_id;        /**< The number of the CUDA device, or 0. */
} DLDevice;

/** The kind of number that an element is. */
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

/** The type of a tensor's elements, such as `{kDLFloat, 32, 1}` for float32. */
typedef struct {
  uint8_t code;   /**< A DLDataTypeCode. */
  uint8_t bits;   /**< The size of an element. */
  uint16_t lanes; /**< Always 1 here. */
} DLDataType;

/** A view of a tensor. It owns neither its data, nor its shape and strides. */
typedef struct {
  void* data;           /**< The memory, before `byte_offset` is added. */
  DLDevice device;      /**< Where that memory is. */
  int32_t ndim;         /**< The number of axes. */
  DLDataType dtype;     /**< The type of the elements. */
  int64_t* shape;       /**< The size of each axis. */
  int64_t* strides;     /**< Steps in elements. Null means contiguous and row-major. */
  uint64_t byte_offset; /**< From `data` to the element whose indices are all 0. */
} DLTensor;
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif /* DLPACK_DLPACK_H_ */
#endif /* HALMOE_DLPACK_H */
