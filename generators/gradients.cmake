halmoe_kernel(activate_backward SOURCE gradients.cpp)
halmoe_kernel(route_backward SOURCE gradients.cpp)
halmoe_kernel(transpose SOURCE transpose.cpp KEYS "DType type" VARIANTS ${floats})
