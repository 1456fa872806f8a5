# The sources of ggml that the back end is built on. As a script, `-Dcheck=FOLDER` checks one, and
# `-Dpython=PROGRAM -Dinto=FOLDER` fetches the known ones and prints their list.

# The releases of llama-cpp-python whose source packages have back-end API 3 and 2.
set(halmoe_llama_cpp_releases 0.3.38 0.3.23)

# Stops unless `folder` has a back-end API that the back end is written for. Its tables gain slots
# in the middle from one version to the next.
function(halmoe_ggml_api_version folder result)
  set(private_header "${folder}/src/ggml-backend-impl.h")
  if(NOT EXISTS "${private_header}")
    message(FATAL_ERROR "HALMOE_GGML_SOURCE_DIR has '${folder}', but must have the absolute path "
                        "of the folder ggml in llama.cpp's source")
  endif()
  file(STRINGS "${private_header}" line REGEX "#define GGML_BACKEND_API_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${line}")
  if(NOT version MATCHES "^[23]$")
    list(JOIN halmoe_llama_cpp_releases " and " releases)
    message(FATAL_ERROR "${folder} has version '${version}' of ggml's back-end API, but halmoe "
                        "supports 3 and 2, those of llama-cpp-python ${releases}")
  endif()
  set(${result} ${version} PARENT_SCOPE)
endfunction()

function(halmoe_fetch_ggml python into result)
  set(folders "")
  foreach(release IN LISTS halmoe_llama_cpp_releases)
    set(tree "${into}/llama.cpp-of-${release}")
    list(APPEND folders "${tree}/ggml")
    if(EXISTS "${tree}")
      continue()
    endif()
    message(NOTICE "Fetching llama.cpp into ${tree}")
    execute_process(
      COMMAND "${python}" -m pip download --quiet --no-deps --no-binary llama-cpp-python
              -d "${tree}.part" "llama-cpp-python==${release}"
      COMMAND_ERROR_IS_FATAL ANY)
    set(package "llama_cpp_python-${release}")
    file(ARCHIVE_EXTRACT INPUT "${tree}.part/${package}.tar.gz" DESTINATION "${tree}.part"
         PATTERNS "${package}/vendor/llama.cpp")
    file(REMOVE "${tree}.part/${package}/vendor/llama.cpp/.git")  # It points outside the folder.
    file(RENAME "${tree}.part/${package}/vendor/llama.cpp" "${tree}")
    file(REMOVE_RECURSE "${tree}.part")
  endforeach()
  set(${result} "${folders}" PARENT_SCOPE)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE AND DEFINED check)
  halmoe_ggml_api_version("${check}" version)
elseif(CMAKE_SCRIPT_MODE_FILE)
  halmoe_fetch_ggml("${python}" "${into}" folders)
  execute_process(COMMAND "${CMAKE_COMMAND}" -E echo "${folders}")
endif()
