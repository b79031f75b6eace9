# shellcheck shell=bash disable=SC2154 # toolchain.sh sets $toolchain
# Runs the engine's tests of the CPU's arithmetic with NEON, in an emulator.

arm_packages=(libcmocka{0,-dev}:arm64 zlib1g{,-dev}:arm64)

arm_unpack() {
    mkdir -p "$1"
    echo 'APT::Architectures { "arm64"; };' >"$1/apt.conf"
    APT_CONFIG=$1/apt.conf debian_unpack "$1" "${arm_packages[@]}"
}

# arm_compile OUTPUT ARGUMENT...
arm_compile() {
    in_core "$toolchain/arm/bin/aarch64-conda-linux-gnu-gcc" -std=c11 -O2 -D_GNU_SOURCE -Wall \
        -Wextra -Werror -Isrc -isystem "$toolchain/arm-libraries/usr/include" -o "$@"
}

# arm_test NAME SOURCE...: builds that conformance test with the sources named, and runs it.
arm_test() {
    local program=build/arm/$1 libraries=$toolchain/arm-libraries/usr/lib/aarch64-linux-gnu
    local sources=("backends/$1" "${@:2}")
    sources=("${sources[@]/#/tests/conformance/}")
    arm_compile "$program" -Itests/{support/c,conformance/reference} "${sources[@]/%/.c}" \
        build/arm/*.o -L"$libraries" \
        -Wl,-rpath,"$libraries" -Wl,--gc-sections -lcmocka \
        "$libraries/libz.a" -lm -pthread
    "$toolchain/arm/bin/qemu-execve-aarch64" -L "$toolchain/arm/aarch64-conda-linux-gnu/sysroot" \
        "$program" cpu
}

run_arm_tests() {
    local source options parts
    need_conda arm
    provide arm-libraries "${arm_packages[*]}" arm_unpack "$toolchain/arm-libraries"
    rm -rf build/arm
    mkdir -p build/arm
    for source in $(find src/{base,memory,engine} -name '*.c' -not -path '*/cuda/*' -not -path '*/opencl/*') \
        src/engine/backend/{cuda,opencl}/absent.c; do
        case $source in
        */snapshot_* | */json_memory.c) continue ;;
        */cpu/*) options=(-O3 -ffp-contract=fast -fno-math-errno -fno-trapping-math) ;;
        *) options=() ;;
        esac
        arm_compile "build/arm/${source//\//-}.o" -c "$source" -ffunction-sections \
            -DCPU_ISA=baseline "${options[@]}"
    done
    arm_test test_recurrent backends/recurrent_{experiment,forms} reference/recurrent_reference
    mapfile -t parts < <(cd tests/conformance && printf '%s\n' backends/*cases.c reference/*.c)
    arm_test test_backends backends/{compositions,corners,updates} "${parts[@]%.c}"
}
