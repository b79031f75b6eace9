# shellcheck shell=bash disable=SC2154 # toolchain.sh sets $toolchain and $tools
# The tests of recurd.torch. TensorFlow's environment is spared PyTorch, and this one TensorFlow.

pytorch_create() {
    local prefix=$1 specs packages
    mapfile -t specs < <(entries "$tools/conda/pytorch.txt")
    mapfile -t packages < <(entries "$tools"/pip/{client,test,onnx,examples}.txt)
    conda_create "$prefix" "${specs[@]}" &&
        "$prefix/bin/python" -I -m pip install --quiet --no-compile \
            --constraint "$tools/pip/constraints.txt" "${packages[@]}"
}

# $toolchain/pytorch holds PyTorch for the CPU, with the client's and the tests' packages.
need_pytorch() {
    local lists=("$tools"/conda/pytorch.txt "$tools"/pip/{client,test,onnx,examples,constraints}.txt)
    provide pytorch "$(entries "${lists[@]}")" pytorch_create "$toolchain/pytorch"
}

suite_pytorch() {
    need_pytorch
    build_quick_tests
    run_pytest "$toolchain/pytorch/bin/python" quick tests/conformance/pytorch "$@"
}
