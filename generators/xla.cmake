# XLA scatter and gather. Copies go by element size, and sums and products of integers by width.

set(xla_keys "ReduceMode mode" "DType from" "DType to")

halmoe_kernel(xla_move SOURCE xla.cpp KEYS ${xla_keys}
              VARIANTS replace,u8,u8 replace,u16,u16 replace,u32,u32 replace,u64,u64
                       replace,f16,f32 replace,bf16,f32 replace,f32,f16 replace,f32,bf16
                       sum,f32,f32 sum,f16,f32 sum,bf16,f32)

# The rest are rare, and memory bounds them too: one instruction set is enough.
set(xla_rare prod,f32,f32 prod,f16,f32 prod,bf16,f32)
foreach(type u8 u16 u32 u64 f64)
  list(APPEND xla_rare sum,${type},${type} prod,${type},${type})
endforeach()
foreach(type i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64)
  list(APPEND xla_rare min,${type},${type} max,${type},${type})
endforeach()
halmoe_kernel(xla_move_rare SOURCE xla.cpp KEYS ${xla_keys} VARIANTS ${xla_rare} SCALAR)
halmoe_kernel(xla_complex_product SOURCE xla.cpp KEYS "DType type" VARIANTS f32 f64 SCALAR)
