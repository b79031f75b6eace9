# shellcheck shell=bash disable=SC2154 # toolchain.sh and build.sh set the variables
# Packs a finished build into a folder that runs on a GPU machine with no toolchain or network.

kit_limit_mib=40

# pack_gpu_kit DIRECTORY PYTHON, where PYTHON is that of the slow tests.
pack_gpu_kit() {
    local kit=$1.partial python=$2 contents=$1.partial/contents size_mib
    rm -rf "$1" "$kit"
    pack_programs "$contents" build/recurd build/tests/{test_backends,test_recurrent,one_step}
    # The repository's layout is kept, so that the tests find what they expect around them.
    tar -c --dereference --exclude __pycache__ --exclude '.*_cache' --exclude '*.[ch]' \
        --exclude fake_cuda clients/python/{keras_,}recurd examples bench pytest.ini \
        tests/{conftest.py,support,conformance,integration,system/{devices,memory}} \
        README.md docs deploy proto -C tools/gpu-kit kit |
        tar -x -C "$contents"
    need_conda python
    provide kit-packages "$(entries "$tools"/{pip/gpu-kit,pip/constraints,conda/python}.txt)" \
        "$toolchain/python/bin/python" -I -m pip install --quiet --no-deps --no-compile \
        --target "$toolchain/kit-packages" -c "$tools/pip/constraints.txt" -r "$tools/pip/gpu-kit.txt"
    cp -r "$toolchain/kit-packages" "$contents/packages"
    "$python" tests/support/oracle/keras_oracle.py "$contents/keras-reference.npz"
    # One file that cannot be imported would stop the whole stage, on a machine that is hard to get.
    (cd "$contents" && PYTHONPATH=clients/python "$python" -B -m pytest --collect-only -q \
        -p no:cacheprovider >/dev/null) ||
        die "the kit's tests cannot be collected; they need a file that it lacks"
    # Each program holds the same kernels. A window that reaches the one before stores them once.
    tar -c --sort name -C "$contents" . | "$toolchain/python/bin/python" -I -c '
import lzma, shutil, sys
window = {"id": lzma.FILTER_LZMA2, "preset": 1, "dict_size": 128 << 20}
with lzma.open(sys.argv[1], "wb", filters=[window]) as archive:
    shutil.copyfileobj(sys.stdin.buffer, archive)' "$kit/contents.tar.xz"
    rm -r "$contents"
    cp tools/gpu-kit/run "$kit"

    size_mib=$(du -sm --apparent-size "$kit" | cut -f 1)
    ((size_mib <= kit_limit_mib)) || die "$kit is $size_mib MiB, and the limit is $kit_limit_mib"
    mv "$kit" "$1"
    say "$1 is ready ($size_mib MiB): copy it to the GPU machine and start with ./run smoke"
}
