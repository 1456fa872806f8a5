# A toolchain file for wheels, on conda-forge's GCC and its sysroot of glibc 2.28. scripts/wheels
# puts them on the PATH, and sets HALMOE_WHEEL_ARCH to x86_64 or aarch64.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $ENV{HALMOE_WHEEL_ARCH})
set(CMAKE_C_COMPILER ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${CMAKE_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)

# The C++ library of such systems is older than C++20. Each module's version script hides its copy.
set(CMAKE_MODULE_LINKER_FLAGS_INIT -static-libstdc++)
