# shellcheck shell=bash disable=SC2154 # toolchain.sh and dev set the variables
# The parts of ./dev opencl: what is too slow for CI.

opencl_oclgrind() {
    tools/opencl-device oclgrind build/tests/test_backends opencl 20000 1
    tools/opencl-device oclgrind build/tests/test_recurrent opencl 20000 2
}

opencl_programs() {
    need_example_data
    RECURD_TRIALS=full RECURD_FAKE_CUDA_DIR=$PWD/build/fake-cuda "$test_python" -m pytest -q -s \
        tests/system/examples/test_opencl_programs.py
}

# Each starts with nothing of its own compiled.
opencl_products() {
    local library cache program=build/tests/bench_products
    need_debian clblast libclblast1
    compile build bench_products
    for library in own "$toolchain/clblast/usr/lib/$(uname -m)-linux-gnu/libclblast.so.1"; do
        cache=$(mktemp -d)
        tools/opencl-device pocl env POCL_CACHE_DIR="$cache" "$program" "$library"
        rm -r "$cache"
    done
}

opencl_bench() {
    tools/opencl-device pocl "$test_python" -m bench --device opencl --repeats 3
}
