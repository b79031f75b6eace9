# shellcheck shell=bash disable=SC2154 # toolchain.sh sets $toolchain
# Runs CMake with the pinned toolchain and nothing of the machine's own.

triple=$(uname -m)-conda-linux-gnu

# in_core COMMAND...: runs it with the core tools first on PATH, and without the settings of the
# caller's own compilers or conda environment.
in_core() {
    env -u CONDA_PREFIX -u CC -u CFLAGS -u CPPFLAGS -u LDFLAGS -u CPATH -u LIBRARY_PATH \
        -u LD_LIBRARY_PATH -u PKG_CONFIG_PATH -u CMAKE_PREFIX_PATH -u NVCC_PREPEND_FLAGS \
        PATH="$toolchain/core/bin:$PATH" "$@"
}

# configure DIRECTORY CUDA [CMAKE_OPTION...], where CUDA is ON or OFF.
configure() {
    local directory=$1 cuda=$2 core=$toolchain/core protobuf_c=$toolchain/protobuf-c
    shift 2
    need_conda core
    need_conda protobuf-c
    need_conda http
    need_conda opencl-headers
    local options=(
        -G Ninja --log-level=WARNING
        -DCMAKE_C_COMPILER="$core/bin/$triple-gcc"
        -DCMAKE_PREFIX_PATH="$core;$protobuf_c;$toolchain/http"
        -DCMAKE_BUILD_RPATH="$core/lib;$protobuf_c/lib;$toolchain/http/lib"
        -DRECURD_WERROR=ON -DRECURD_TESTS=ON -DRECURD_CUDA="$cuda"
        -DRECURD_OPENCL=ON -DOPENCL_INCLUDE_DIR="$toolchain/opencl-headers/include"
    )
    if [[ $cuda == ON ]]; then
        need_conda nvcc
        need_conda cuda-headers --no-deps
        local target
        target=targets/$(uname -m | sed s/aarch64/sbsa/)-linux
        options+=(
            -DNVCC="$toolchain/nvcc/bin/nvcc"
            -DRECURD_NVCC_HOST_COMPILER="$core/bin/$triple-g++"
            -DCUDA_INCLUDE_DIR="$toolchain/nvcc/$target/include"
            -DCUBLAS_INCLUDE_DIR="$toolchain/cuda-headers/$target/include"
            -DCUDNN_INCLUDE_DIR="$toolchain/cuda-headers/include"
        )
    fi

    # CMake remembers what it found, and a package's files keep their old dates, so a build made
    # with other packages has to start again.
    local made_with
    made_with="$toolchain $(entries "$tools"/conda/{core,protobuf-c,nvcc,cuda-headers}.txt)"
    if [[ ! -f $directory/.toolchain || $(<"$directory/.toolchain") != "$made_with" ]]; then
        rm -rf "$directory"/{CMakeCache.txt,CMakeFiles,.ninja_log,.ninja_deps}
    fi
    in_core cmake -S . -B "$directory" "${options[@]}" "$@" >/dev/null
    printf '%s\n' "$made_with" >"$directory/.toolchain"
}

# compile DIRECTORY [TARGET...]
compile() {
    local directory=$1
    shift
    in_core ninja -C "$directory" -j "$(nproc)" "$@"
}

# All that is installed, without the tests.
compile_product() {
    compile build src/all clients/c/all
}

# CUDA is built where it can be used. It also stays on once a command has turned it on in build/,
# since each change of that setting would compile the engine again.
configure_for_this_machine() {
    if has_nvidia_gpu; then
        configure build ON
    elif [[ -f $toolchain/nvcc/.recipe ]] && grep -qsx 'RECURD_CUDA:.*=ON' build/CMakeCache.txt; then
        configure build ON
    else
        configure build OFF
    fi
}

build_for_this_machine() {
    if has_nvidia_gpu; then
        need_cuda_libraries
    fi
    configure_for_this_machine
    compile_product
}

build_quick_tests() {
    configure_for_this_machine
    compile build
}

build_with_tests() {
    configure build ON
    compile build
}

# build_sanitized [TARGET...]
build_sanitized() {
    configure build/sanitize ON -DRECURD_SANITIZE=ON
    compile build/sanitize "$@"
}

# Little optimization, since CI spends longer on this build than on its trials.
build_engine_fuzzers() {
    local core=$toolchain/core
    need_conda fuzz
    configure build/fuzz OFF -DRECURD_FUZZ=ON -DRECURD_SANITIZE=ON -DRECURD_WERROR=OFF \
        -DCMAKE_C_COMPILER="$toolchain/fuzz/bin/clang-21" -DCMAKE_BUILD_TYPE=None \
        -DCMAKE_SYSROOT="$core/$triple/sysroot" -DCMAKE_C_COMPILER_TARGET="$triple" \
        -DCMAKE_C_COMPILER_EXTERNAL_TOOLCHAIN="$core" -DCMAKE_C_FLAGS="-O1 -gline-tables-only"
    compile build/fuzz fuzz_graphs fuzz_snapshots
}
