# Stops unless HALMOE_GGML_SOURCE_DIR has the back-end API that this back end is written for.
# Its tables gain slots in the middle from one version to the next.

set(private_header "${HALMOE_GGML_SOURCE_DIR}/src/ggml-backend-impl.h")
if(NOT EXISTS "${private_header}")
  message(FATAL_ERROR "HALMOE_GGML_SOURCE_DIR is '${HALMOE_GGML_SOURCE_DIR}', but must be the "
                      "absolute path of the folder ggml in llama.cpp's source")
endif()
file(STRINGS "${private_header}" api_line REGEX "#define GGML_BACKEND_API_VERSION ")
string(REGEX MATCH "[0-9]+" api_version "${api_line}")
if(NOT api_version STREQUAL 3)
  message(FATAL_ERROR "${HALMOE_GGML_SOURCE_DIR} has version '${api_version}' of ggml's back-end API, "
                      "but halmoe supports version 3, that of llama-cpp-python 0.3.38")
endif()
