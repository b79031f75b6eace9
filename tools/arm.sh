# shellcheck shell=bash disable=SC2154 # toolchain.sh sets $toolchain
# Runs the engine's tests of the CPU's arithmetic with NEON, in an emulator.

# arm_compile OUTPUT ARGUMENT...
arm_compile() {
    in_core "$toolchain/arm/bin/aarch64-conda-linux-gnu-gcc" -std=c11 -O2 -D_GNU_SOURCE -Wall \
        -Wextra -Werror -Isrc -isystem "$toolchain/arm-libraries/include" -o "$@"
}

# arm_test NAME SOURCE...: builds tests/engine/NAME.c with those of its neighbours, and runs it.
arm_test() {
    local program=build/arm/$1 libraries=$toolchain/arm-libraries/lib sources=("$@")
    sources=("${sources[@]/#/tests/engine/}")
    arm_compile "$program" "${sources[@]/%/.c}" build/arm/*.o -L"$libraries" \
        -Wl,-rpath,"$libraries" -Wl,--gc-sections -lcmocka -lm -pthread
    "$toolchain/arm/bin/qemu-aarch64" -L "$toolchain/arm/aarch64-conda-linux-gnu/sysroot" \
        "$program" cpu
}

run_arm_tests() {
    local source options
    need_conda arm
    CONDA_SUBDIR=linux-aarch64 need_conda arm-libraries --no-deps
    rm -rf build/arm
    mkdir -p build/arm
    for source in src/{base,memory,engine,engine/{ops,gpu,cpu}}/*.c src/engine/cuda/absent.c; do
        case $source in
        */snapshot_*) continue ;;
        */cpu/*) options=(-O3 -ffp-contract=fast -fno-math-errno -fno-trapping-math) ;;
        *) options=() ;;
        esac
        arm_compile "build/arm/${source//\//-}.o" -c "$source" -ffunction-sections \
            -DCPU_ISA=baseline "${options[@]}"
    done
    arm_test test_recurrent recurrent_experiment recurrent_reference
    arm_test test_backends cases compositions corners updates recurrent_{cases,reference} \
        reference{,_axes,_elementwise,_movement}
}
