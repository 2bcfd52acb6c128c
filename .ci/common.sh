# What the stages share. They run from the root of the repository.
set -euo pipefail

# Compilers chase pointers through large heaps, and run faster when malloc asks for huge pages.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1

jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# Usage: install_tools NAME PACKAGE...
# Installs pinned conda-forge packages under build/, and sets $tools to the folder of their programs. That folder stays
# off PATH, where its compilers and linker would hide the system's. TENSORKIT_TOOLS names a folder to use instead.
install_tools() {
  local prefix=$PWD/build/tools/$1
  shift
  tools=${TENSORKIT_TOOLS:-$prefix/bin}
  [[ -z ${TENSORKIT_TOOLS:-} && $(cat "$prefix/installed" 2>/dev/null) != "$*" ]] || return 0
  local installer
  if ! installer=$(command -v micromamba || command -v conda); then
    echo "Installing $* needs micromamba or conda; or set TENSORKIT_TOOLS to a folder that has them." >&2
    exit 1
  fi
  rm -rf "$prefix"
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$*" >"$prefix/installed"
}

# clang-22 has the built-in headers, such as stddef.h, that clang-tidy needs.
install_clang_tools() { install_tools clang clang-tools=22.1.0 clang-22=22.1.0; }
install_python_tools() { install_tools python ruff=0.16.9 mypy=1.20.0 python=3.12; }

# Lists the files that match git pathspecs, with those not yet committed, and without ignored or deleted ones.
list_files() {
  git ls-files --cached --others --exclude-standard -- "$@" | sort -u | while read -r file; do
    if [[ -e $file ]]; then echo "$file"; fi
  done
}

has_nvcc() { command -v nvcc >/dev/null; }

# NVTX and NCCL come with the toolkit, so their headers count as CUDA.
needs_cuda() { [[ $1 == *.cu || $1 == *.cuh || $1 == */nvtx.hpp || $1 == */nccl.hpp ]]; }

# Sets $dependencies to the flags that find Catch2 and the opt-in headers' libraries where the test preset found them.
find_dependencies() {
  local cache=build/test/CMakeCache.txt folder
  [[ -f $cache ]] || cmake --preset test >/dev/null
  dependencies="-DFMT_HEADER_ONLY -DOMPI_SKIP_MPICXX"
  for folder in $(sed -n 's/^TENSORKIT_[A-Z]*_INCLUDE_DIR:[A-Z]*=//p' $cache | sort -u) \
    "$(sed -n 's|^Catch2_DIR:[A-Z]*=\(.*\)/lib.*/cmake/Catch2$|\1/include|p' $cache)" \
    $(sed -n 's/^MPI_CXX_HEADER_DIR:[A-Z]*=//p' $cache) \
    build/test/_deps/catch2-src/src build/test/_deps/catch2-build/generated-includes; do
    # Naming /usr/include would move it ahead of the C++ library's own headers.
    if [[ -d $folder && $folder != /usr/include ]]; then dependencies+=" -isystem ${folder#"$PWD"/}"; fi
  done
}

# Adds cuDNN's headers to $dependencies, without its libraries. The stages that do not call this compile without it.
add_cudnn_headers() {
  local tools
  has_nvcc || return 0
  TENSORKIT_TOOLS='' install_tools cudnn --no-deps libcudnn-dev=9.20.0.48
  dependencies+=" -isystem build/tools/cudnn/include"
}

# Calls a function on each line of the standard input, in parallel, and fails at the end if any call did.
for_each() {
  export -f "${1?}" needs_cuda has_nvcc
  xargs --no-run-if-empty --delimiter='\n' --max-args=1 --max-procs="$jobs" bash -c "$1 \"\$0\""
}
