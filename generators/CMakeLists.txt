# The table of kernels. Each row is compiled for every variant and instruction set.

set(floats f32 f16 bf16)

halmoe_kernel(copy SOURCE copy.cpp KEYS "int bytes" VARIANTS 1 2 4 8)
halmoe_kernel(convert SOURCE copy.cpp KEYS "DType from" "DType to"
              VARIANTS f16,f32 bf16,f32 f32,f16 f32,bf16)

halmoe_kernel(route SOURCE route.cpp)
halmoe_kernel(gather SOURCE routing.cpp KEYS "DType type" VARIANTS ${floats})
halmoe_kernel(scatter SOURCE routing.cpp KEYS "DType from" "DType to"
              VARIANTS f32,f32 f16,f16 bf16,bf16 f32,f16 f32,bf16)
halmoe_kernel(scatter_wgrad SOURCE routing.cpp KEYS "DType type" VARIANTS ${floats} FAST_MATH)

halmoe_kernel(pack SOURCE pack.cpp KEYS "DType type" VARIANTS ${floats} f64)
halmoe_kernel(pack_complex SOURCE pack.cpp KEYS "DType type" VARIANTS f32 f64)
halmoe_kernel(matmul_packed SOURCE matmul.cpp KEYS "DType type" VARIANTS ${floats} f64 FAST_MATH)
halmoe_kernel(matmul_dot SOURCE matmul.cpp KEYS "DType type" VARIANTS ${floats} f64 FAST_MATH)
halmoe_kernel(matmul_axpy SOURCE matmul.cpp KEYS "DType type" VARIANTS ${floats} f64 FAST_MATH)

set(written q8_0 q4_0 mxfp4)
set(by_format KEYS "QuantFormat format" VARIANTS ${written} q4_k q5_k q6_k)
halmoe_kernel(pack_blocks SOURCE block_matmul.cpp ${by_format})
halmoe_kernel(prepare_rows SOURCE block_matmul.cpp ${by_format})
halmoe_kernel(matmul_blocks SOURCE block_matmul.cpp ${by_format} FAST_MATH)
halmoe_kernel(dequantize SOURCE quantize.cpp ${by_format} SCALAR)
halmoe_kernel(quantize SOURCE quantize.cpp KEYS "QuantFormat format" VARIANTS ${written})
halmoe_kernel(largest_magnitude SOURCE quantize.cpp)

halmoe_kernel(activate SOURCE activation.cpp)

halmoe_kernel(activate_backward SOURCE gradients.cpp)
halmoe_kernel(route_backward SOURCE gradients.cpp)
halmoe_kernel(transpose SOURCE transpose.cpp KEYS "DType type" VARIANTS ${floats})

file(GLOB more_rows CONFIGURE_DEPENDS *.cmake)
foreach(rows IN LISTS more_rows)
  include("${rows}")
endforeach()
