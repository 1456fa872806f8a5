# The table of kernels. Each row is compiled for every variant, and for each target that it lists
# or else for each vector instruction set.

set(floats f32 f16 bf16)

halmoe_kernel(copy SOURCE copy.cpp KEYS "int bytes" VARIANTS 1 2 4 8)
halmoe_kernel(convert SOURCE copy.cpp KEYS "DType from" "DType to"
              VARIANTS f16,f32 bf16,f32 f32,f16 f32,bf16 f16,bf16)

halmoe_kernel(route SOURCE route.cpp)
halmoe_kernel(route_by_token SOURCE route.cpp)
halmoe_kernel(gather SOURCE routing.cpp KEYS "DType type" VARIANTS ${floats})
halmoe_kernel(scatter SOURCE routing.cpp KEYS "DType from" "DType to"
              VARIANTS f32,f32 f16,f16 bf16,bf16 f32,f16 f32,bf16)
halmoe_kernel(scatter_wgrad SOURCE routing.cpp KEYS "DType type" VARIANTS ${floats} FAST_MATH)

halmoe_kernel(pack SOURCE pack.cpp KEYS "DType type" VARIANTS ${floats} f64)
halmoe_kernel(pack_complex SOURCE pack.cpp KEYS "DType type" VARIANTS f32 f64)
set(on_floats SOURCE units/fma/fma_floats.cpp KEYS "DType type" VARIANTS ${floats} f64 FAST_MATH)
halmoe_kernel(matmul_packed ${on_floats})
halmoe_kernel(matmul_dot ${on_floats})
halmoe_kernel(matmul_axpy ${on_floats})

# bfloat16 on matrix units. Whatever has one has AVX-512, which is enough for the kernels around it.
halmoe_kernel(matmul_amx SOURCE units/amx/amx_pairs.cpp KEYS "int rows" VARIANTS 16 32 TARGETS amx
              FAST_MATH)
halmoe_kernel(matmul_amx_swapped SOURCE units/amx/amx_pairs.cpp TARGETS amx FAST_MATH)
halmoe_kernel(matmul_bf16_dot SOURCE units/bf16_dot/bf16_dot_pairs.cpp TARGETS avx512_bf16 FAST_MATH)
halmoe_kernel(matmul_pairs SOURCE units/fma/fma_pairs.cpp TARGETS avx512 FAST_MATH)
halmoe_kernel(pack_pairs SOURCE pair_pack.cpp TARGETS avx512)
halmoe_kernel(transpose_pairs SOURCE pair_pack.cpp TARGETS avx512 KEYS "int along" VARIANTS 0 1)
halmoe_kernel(activate_to_bf16 SOURCE activation.cpp TARGETS avx512)

# Quantised weights: layouts/block_layout.h has the table of encodings. The baseline reads no
# blocks in place, and 4-bit codes whose scales lie apart are all packed as int4's.
set(codebooks iq3_s iq3_xxs iq2_s iq2_xs iq2_xxs iq1_m iq1_s)
set(gguf q8_0 q4_0 mxfp4 q4_k q5_k q6_k q4_1 q5_0 q5_1 q2_k q3_k iq4_nl iq4_xs ${codebooks})
set(integers ${gguf} nvfp4 int4 int8 int4_f16 int4_bf16)
set(by_encoding KEYS "Encoding encoding" VARIANTS)
set(byte_dots avx512_vnni neon_dot)
halmoe_kernel(pack_blocks SOURCE block_pack.cpp ${by_encoding} ${gguf} fp8 int4 int8)
halmoe_kernel(pack_numbers SOURCE block_pack.cpp KEYS "DType from" "DType to" SCALAR
              VARIANTS u8,u8 i8,u8 u16,u16 f32,f32 f16,f32 bf16,f32 u8,f32)
halmoe_kernel(widen_blocks SOURCE block_pack.cpp ${by_encoding} ${integers} fp8)
halmoe_kernel(blocks_to_pairs SOURCE block_pack.cpp ${by_encoding} ${integers} fp8 FAST_MATH
              TARGETS avx512)
set(on_fma SOURCE units/fma/fma_blocks.cpp)
set(on_int8_dot SOURCE units/int8_dot/int8_dot_blocks.cpp)
halmoe_kernel(slice_rows ${on_fma})
halmoe_kernel(round_rows ${on_int8_dot} KEYS "int group" "int limits_pairs"
              VARIANTS 16,0 32,0 32,1)
halmoe_kernel(matmul_blocks ${on_fma} ${by_encoding} ${integers} fp8)
# For that target, LLVM cannot narrow the words that hold their scales.
list(TRANSFORM codebooks APPEND _avx_vnni OUTPUT_VARIABLE unselectable)
halmoe_kernel(matmul_blocks_int8 ${on_int8_dot} ${by_encoding} ${integers}
              TARGETS ${byte_dots} avx_vnni ${halmoe_vector_isas} WITHOUT ${unselectable})
halmoe_kernel(matmul_stored ${on_fma} ${by_encoding} ${gguf}
              TARGETS avx512 avx2 neon)
halmoe_kernel(matmul_stored_int8 ${on_int8_dot} ${by_encoding} ${gguf}
              TARGETS ${byte_dots} avx512 avx2 neon)
halmoe_kernel(dequantize SOURCE dequantize.cpp ${by_encoding} ${gguf} SCALAR)
halmoe_kernel(dequantize_apart SOURCE dequantize.cpp KEYS "QuantFormat format" "DType scale_type"
              VARIANTS fp8,f32 fp8,f16 fp8,bf16 fp8,u8 int4,f32 int4,f16 int4,bf16 mxfp4,u8 nvfp4,u8
                       int8,f32 int8,f16 int8,bf16
              SCALAR)
halmoe_kernel(unpack_codes SOURCE unpack.cpp ${by_encoding} fp8 int4 int8 SCALAR)
halmoe_kernel(unpack_numbers SOURCE unpack.cpp KEYS "DType type" VARIANTS u8 i8 u16 f32 SCALAR)

set(written q8_0 q4_0 mxfp4)
halmoe_kernel(quantize SOURCE quantize.cpp KEYS "QuantFormat format" VARIANTS ${written})
halmoe_kernel(largest_magnitude SOURCE quantize.cpp)
halmoe_kernel(quantize_by_search SOURCE quantize_by_search.cpp KEYS "QuantFormat format"
              VARIANTS q5_0 q4_k q5_k q6_k)
halmoe_kernel(quantize_fp8 SOURCE quantize_fp8.cpp)

halmoe_kernel(activate SOURCE activation.cpp)
halmoe_kernel(narrow_rows SOURCE low_rank.cpp FAST_MATH)
halmoe_kernel(add_low_rank SOURCE low_rank.cpp FAST_MATH)

halmoe_kernel(activate_backward SOURCE gradients.cpp)
halmoe_kernel(route_backward SOURCE gradients.cpp)
halmoe_kernel(transpose SOURCE transpose.cpp KEYS "DType type" VARIANTS ${floats})
halmoe_kernel(widen_panels SOURCE widen.cpp KEYS "DType type" VARIANTS ${floats})
halmoe_kernel(widen_pairs SOURCE widen.cpp TARGETS avx512)

# XLA scatter and gather. Copies go by element size, and sums and products of integers by width.
set(xla_keys "ReduceMode mode" "DType from" "DType to")

halmoe_kernel(xla_move SOURCE xla.cpp KEYS ${xla_keys}
              VARIANTS replace,u8,u8 replace,u16,u16 replace,u32,u32 replace,u64,u64
                       replace,f16,f32 replace,bf16,f32 replace,f32,f16 replace,f32,bf16
                       sum,f32,f32 sum,f16,f32 sum,bf16,f32)
halmoe_kernel(xla_add_scalars SOURCE xla.cpp KEYS "DType index_type" VARIANTS i32 i64)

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

# The CUDA kernels. Where `wide` is 1, threads move 16 bytes at a time, and rows must be aligned.
set(wide_or_not f32,0 f32,1 f16,0 f16,1 bf16,0 bf16,1)

halmoe_kernel(convert_box CUDA SOURCE cuda/cuda_elementwise.cpp KEYS "DType to" VARIANTS ${floats})
set(activation SOURCE cuda/cuda_elementwise.cpp KEYS "DType type" "int wide"
               VARIANTS f32,0 f16,0 f16,1 bf16,0 bf16,1)
halmoe_kernel(activate_rows CUDA ${activation})
halmoe_kernel(activate_rows_backward CUDA ${activation})
halmoe_kernel(activate_pairs CUDA SOURCE cuda/cuda_elementwise.cpp KEYS "DType type"
              VARIANTS f32 bf16)
halmoe_kernel(activate_and_part_pairs CUDA SOURCE cuda/cuda_elementwise.cpp KEYS "DType type"
              VARIANTS f32 bf16)

halmoe_kernel(route CUDA SOURCE route.cpp)
halmoe_kernel(route_by_warp CUDA SOURCE route.cpp)
halmoe_kernel(route_backward CUDA SOURCE gradients.cpp)
halmoe_kernel(locate CUDA SOURCE cuda/cuda_planning.cpp KEYS "int bytes" VARIANTS 1 2 4 8)
halmoe_kernel(mask_map CUDA SOURCE cuda/cuda_planning.cpp)
halmoe_kernel(count_sort CUDA SOURCE cuda/cuda_planning.cpp)
halmoe_kernel(merge_runs CUDA SOURCE cuda/cuda_planning.cpp)
halmoe_kernel(list_tiles CUDA SOURCE cuda/cuda_planning.cpp KEYS "int staged" VARIANTS 0 1)
halmoe_kernel(plan_rows CUDA SOURCE cuda/cuda_planning.cpp)
halmoe_kernel(invert CUDA SOURCE cuda/cuda_planning.cpp)
halmoe_kernel(find_groups CUDA SOURCE cuda/cuda_planning.cpp)

halmoe_kernel(gather CUDA SOURCE cuda/cuda_routing.cpp KEYS "DType type" "int wide"
              VARIANTS ${wide_or_not})
halmoe_kernel(scatter CUDA SOURCE cuda/cuda_routing.cpp KEYS "DType type" "int wide"
              VARIANTS ${wide_or_not})
halmoe_kernel(scatter_wgrad CUDA SOURCE cuda/cuda_routing.cpp KEYS "DType type" "int wide"
              VARIANTS ${wide_or_not} FAST_MATH)

set(combine SOURCE cuda/cuda_combine.cpp KEYS "DType from" "DType to" "int wide" VARIANTS)
halmoe_kernel(combine CUDA ${combine} f32,f32,0 f32,f16,0 f32,bf16,0 f16,f16,0 f16,f16,1
                                      bf16,bf16,0 bf16,bf16,1)
halmoe_kernel(combine_or_redo CUDA ${combine} f16,f16,0 f16,f16,1)
halmoe_kernel(redo_hidden CUDA SOURCE cuda/cuda_combine.cpp)
foreach(kernel row_factors largest_factor fit_rows)
  halmoe_kernel(${kernel} CUDA SOURCE cuda/cuda_fit.cpp)
endforeach()

halmoe_kernel(matmul_dot CUDA SOURCE cuda/cuda_matmul.cpp KEYS "DType type" "int wide"
              VARIANTS ${wide_or_not} FAST_MATH)
halmoe_kernel(matmul_axpy CUDA SOURCE cuda/cuda_matmul.cpp KEYS "DType type"
              VARIANTS ${floats} FAST_MATH)
halmoe_kernel(matmul_wgrad CUDA SOURCE cuda/cuda_matmul.cpp KEYS "DType type"
              VARIANTS ${floats} FAST_MATH)
halmoe_kernel(float_tiled_matmul CUDA SOURCE cuda/cuda_float_tiles.cpp KEYS "DType type" "int transposed"
              VARIANTS f32,0 f32,1 f16,0 f16,1 bf16,0 bf16,1 FAST_MATH)
halmoe_kernel(float_tiled_wgrad CUDA SOURCE cuda/cuda_float_tiles.cpp KEYS "DType to"
              VARIANTS ${floats} FAST_MATH)

# Tensor cores: layouts/tensor_tiles.h has the table of tiles.
foreach(type f16 bf16)
  foreach(tile mma wgmma_small wgmma_large)
    foreach(to ${type} f32)
      list(APPEND tiled_products ${tile},${type},0,${to} ${tile},${type},1,${to})
    endforeach()
    foreach(form 0,none 1,none 0,apart 1,apart 1,interleaved)
      list(APPEND tiled_gated_products ${tile},${type},${form})
    endforeach()
  endforeach()
  foreach(to ${type} f32)
    list(APPEND tiled_wgrads mma,${type},${to},0,0)
    foreach(boxes 0,0 0,1 1,0 1,1)
      list(APPEND tiled_wgrads wgmma_large,${type},${to},${boxes})
    endforeach()
  endforeach()
endforeach()
set(tiled CUDA SOURCE cuda/cuda_tiled_matmul.cpp KEYS "Tile tile" "DType type")
halmoe_kernel(tiled_matmul ${tiled} "int transposed" "DType to" VARIANTS ${tiled_products})
halmoe_kernel(tiled_gated_matmul ${tiled} "int transposed" "layouts::cuda::Gate gate"
              VARIANTS ${tiled_gated_products})
# Under float16, pre-activations are kept in float32.
list(FILTER tiled_gated_products INCLUDE REGEX ",bf16,")
halmoe_kernel(tiled_saving_matmul ${tiled} "int transposed" "layouts::cuda::Gate gate"
              VARIANTS ${tiled_gated_products})
foreach(tile wgmma_small wgmma_large)
  list(APPEND tiled_backward_products ${tile},bf16,0 ${tile},bf16,1)
endforeach()
halmoe_kernel(tiled_activation_backward CUDA SOURCE cuda/cuda_tiled_backward.cpp
              KEYS "Tile tile" "DType type" "int transposed" VARIANTS ${tiled_backward_products})
halmoe_kernel(tiled_wgrad CUDA SOURCE cuda/cuda_tiled_wgrad.cpp VARIANTS ${tiled_wgrads}
              KEYS "Tile tile" "DType type" "DType to" "int x_in_boxes" "int grad_in_boxes")
set(low_rank CUDA SOURCE cuda/cuda_low_rank.cpp KEYS "DType type")
halmoe_kernel(narrow_rows_by_mma ${low_rank} VARIANTS bf16)
halmoe_kernel(add_low_rank_by_mma ${low_rank} VARIANTS bf16)
halmoe_kernel(factor_gradient_by_mma ${low_rank} "DType to" VARIANTS bf16,bf16 bf16,f32)
halmoe_kernel(round_factor CUDA SOURCE cuda/cuda_factors.cpp)
halmoe_kernel(widen_factor CUDA SOURCE cuda/cuda_factors.cpp)

# Packed weights on CUDA: layouts/records.h has the table of packings.
set(packings_of_blocks q8_0 q4_0 mxfp4 q4_k q5_k q6_k q4_1 q5_0 q5_1 q2_k q3_k iq4_nl iq4_xs
                       iq3_s iq3_xxs iq2_s iq2_xs iq2_xxs iq1_m iq1_s)
set(packings_of_apart nvfp4 fp8_32 fp8_128 int8_32 int8_128 int4_32 int4_128 int4_f16_32 int4_f16_128
                      int4_bf16_32 int4_bf16_128 sym4_f16_32 sym4_f16_128 sym4_bf16_32 sym4_bf16_128)
set(packers mxfp4,apart f32,apart f16,floats bf16,floats f32,floats)
foreach(source blocks apart)
  list(TRANSFORM packings_of_${source} APPEND ,${source} OUTPUT_VARIABLE more)
  list(APPEND packers ${more})
endforeach()
set(packings ${packings_of_blocks} ${packings_of_apart} ${floats})
foreach(packing IN LISTS packings)
  list(APPEND wideners ${packing},bf16 ${packing},f32)
  foreach(type f16 bf16)
    if(packing STREQUAL type OR NOT packing IN_LIST floats)
      foreach(tile mma_few mma_many wgmma_any)
        list(APPEND record_products ${packing},${tile},${type})
      endforeach()
    endif()
  endforeach()
endforeach()
set(on_records CUDA HEADER layouts/record_tiles.h KEYS "layouts::cuda::Packing packing")
halmoe_kernel(pack_records ${on_records} "layouts::cuda::Source source" VARIANTS ${packers}
              SOURCE cuda/cuda_pack_records.cpp)
halmoe_kernel(column_factors CUDA SOURCE cuda/cuda_pack_records.cpp)
set(with_gains ${packings_of_blocks} ${packings_of_apart})
list(REMOVE_ITEM with_gains q4_k q5_k q4_1 q5_1 q2_k)
halmoe_kernel(column_gains ${on_records} VARIANTS ${with_gains}
              SOURCE cuda/cuda_pack_records.cpp)
halmoe_kernel(reorder_depths CUDA SOURCE cuda/cuda_records.cpp)
halmoe_kernel(multiply_records ${on_records} "layouts::cuda::RecordTile tile" "DType type"
              VARIANTS ${record_products} SOURCE cuda/cuda_decoding_matmul.cpp)
halmoe_kernel(tall_wgmma_matmul CUDA SOURCE cuda/cuda_tall_matmul.cpp KEYS "DType type" VARIANTS f16 bf16)
halmoe_kernel(multiply_records_exactly ${on_records} VARIANTS ${packings}
              SOURCE cuda/cuda_records.cpp)
halmoe_kernel(widen_records ${on_records} "DType to" VARIANTS ${wideners}
              SOURCE cuda/cuda_records.cpp)
halmoe_kernel(unpack_records ${on_records} VARIANTS q8_0 q4_0 mxfp4 ${packings_of_apart}
              SOURCE cuda/cuda_unpack_records.cpp)
foreach(kernel update_directory place_misses copy_pages)
  halmoe_kernel(${kernel} CUDA SOURCE cuda/cuda_paging.cpp)
endforeach()
