# Sourced by the other scripts: sets up what a fresh clone lacks, without root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

preset=${HALMOE_PRESET:-release}
build=$PWD/build/$preset
tools=$PWD/.venv
# PyTorch is several gigabytes, so every clone shares one copy.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/halmoe
test_env=${HALMOE_TEST_ENV:-$cache/py}
# Which of the requirements files that environment must hold.
python_packages=test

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

# Prints a CMake list of ggml folders, one for each back-end API, the newest first.
provide_ggml() {
  cmake -Dpython="$tools/bin/python" -Dinto="$cache" -P integrations/ggml/Sources.cmake
}

# Prints the folder of the newest llama.cpp's source.
provide_llama_cpp() {
  local folders
  folders=$(provide_ggml) || return
  dirname "${folders%%;*}"
}

# Its arguments go to CMake.
configure_with_python() {
  provide "$test_env" "scripts/requirements-$python_packages.txt"
  cmake --preset "$preset" --log-level=WARNING -DHALMOE_BUILD_PYTHON=ON \
    -DPython_EXECUTABLE="$test_env/bin/python" "$@"
  export PYTHONPATH=$build/python
}

configure_everything() {
  local folders
  folders=$(provide_ggml)
  configure_with_python -DHALMOE_GGML_SOURCE_DIR="$folders"
}
