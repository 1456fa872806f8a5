halmoe_kernel(activate_backward SOURCE gradients.cpp)
halmoe_kernel(route_backward SOURCE gradients.cpp)
