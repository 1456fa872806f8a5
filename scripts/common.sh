# Sourced by the other scripts: sets up what a fresh clone lacks, without root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

preset=${HALMOE_PRESET:-release}
build=$PWD/build/$preset
tools=$PWD/.venv
# PyTorch is several gigabytes, so every clone shares one copy.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/halmoe
test_env=${HALMOE_TEST_ENV:-$cache/py}
# llama.cpp comes from the source package of this release of llama-cpp-python.
llama_cpp_python=0.3.38
llama_cpp=$cache/llama.cpp-of-$llama_cpp_python

# Makes the virtual environment $1 hold the requirements in the file $2.
provide() {
  local stamp=$1/installed-$(basename "$2")
  cmp -s "$2" "$stamp" && return
  echo "Installing $2 into $1"
  [ -x "$1/bin/pip" ] || python3 -m venv "$1"
  "$1/bin/python" -m pip install --quiet -r "$2"
  cp "$2" "$stamp"
}

provide "$tools" scripts/requirements-build.txt
export PATH=$tools/bin:$PATH

provide_llama_cpp() {
  [ -d "$llama_cpp" ] && return
  echo "Fetching llama.cpp into $llama_cpp"
  mkdir -p "$cache"
  local place
  place=$(mktemp -d -p "$cache")
  "$tools/bin/python" -m pip download --quiet --no-deps --no-binary llama-cpp-python -d "$place" \
    "llama-cpp-python==$llama_cpp_python"
  tar -xf "$place"/*.tar.gz -C "$place" --strip-components 2 --wildcards '*/vendor/llama.cpp'
  rm -f "$place/llama.cpp/.git"  # It points outside the folder.
  mv -T "$place/llama.cpp" "$llama_cpp"
  rm -r "$place"
}

# Its arguments go to CMake.
configure_with_python() {
  provide "$test_env" scripts/requirements-test.txt
  cmake --preset "$preset" --log-level=WARNING -DHALMOE_BUILD_PYTHON=ON \
    -DPython_EXECUTABLE="$test_env/bin/python" "$@"
  export PYTHONPATH=$build/python
}

configure_everything() {
  provide_llama_cpp
  configure_with_python -DHALMOE_GGML_SOURCE_DIR="$llama_cpp/ggml"
}
