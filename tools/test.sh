# shellcheck shell=bash disable=SC2154 # toolchain.sh sets $toolchain
# The suites of ./dev test. deploy.sh has those of the recipes.

need_quick_python() {
    need_python quick client test quick
    quick_python=$toolchain/python-quick/bin/python
}

# The oracle's Keras lies apart, and only the oracle's process has it on its path.
need_test_python() {
    need_python test client examples tensorflow test onnx
    test_python=$toolchain/python-test/bin/python
    export RECURD_ORACLE_PATH=$toolchain/keras-oracle
    provide keras-oracle "$(entries "$tools/pip/oracle.txt")" "$test_python" -I -m pip install \
        --quiet --no-deps --no-compile --target "$RECURD_ORACLE_PATH" -r "$tools/pip/oracle.txt"
}

run_ctest() {
    in_core ctest --parallel "$(nproc)" --output-on-failure --no-tests=error --test-dir "$@"
}

# run_pytest PYTHON PART [ARG...], where tests/conftest.py says what each PART holds.
run_pytest() {
    local python=$1 part=$2
    shift 2
    (($#)) || set -- --numprocesses "$(pytest_processes "$part")" --dist worksteal
    # Hundreds of tests start a Python, and each would otherwise compile numpy and gRPC again.
    env -u PYTHONDONTWRITEBYTECODE PYTHONPYCACHEPREFIX="$PWD/build/bytecode" \
        "$python" -m pytest --part "$part" "$@"
}

# The quick tests spend half of their time waiting for timers. The slow ones compute and measure.
pytest_processes() {
    local count limit=4
    count=$(nproc)
    [[ $1 == slow ]] || count=$((2 * count)) limit=8
    echo $((count < limit ? count : limit))
}

suite_c() {
    build_quick_tests
    run_ctest build --label-regex '^cpu$' "$@"
}

suite_python() {
    need_quick_python
    build_quick_tests
    run_pytest "$quick_python" quick "$@"
}

suite_c-gpu() {
    build_with_tests
    run_ctest build --label-exclude '^cpu$' "$@"
}

suite_slow() {
    need_test_python
    need_monitoring_tools
    need_jupyter
    # Without apt only the tests of the examples, the .deb and the unit fail.
    if type -P apt-get >/dev/null; then
        need_example_data
        need_debian_root
    fi
    need_client_extremes
    build_with_tests
    RECURD_FAKE_CUDA_DIR=$PWD/build/fake-cuda run_pytest "$test_python" slow "$@"
}

suite_sanitize() {
    build_sanitized
    run_ctest build/sanitize "$@"
}

suite_fuzz() {
    need_test_python
    build_sanitized recurd
    RECURD_BINARY=$PWD/build/sanitize/recurd "$test_python" -m pytest tests/system/fuzz \
        --ignore tests/system/fuzz/engine "$@"
}

suite_fuzz-engine() {
    need_test_python
    build_for_this_machine
    build_engine_fuzzers
    RECURD_FUZZERS=$PWD/build/fuzz RECURD_LLVM=$toolchain/fuzz/bin \
        "$test_python" -m pytest tests/system/fuzz/engine -o faulthandler_timeout=0 "$@"
}

suite_soak() {
    need_test_python
    need_pytorch
    build_with_tests
    RECURD_PYTORCH_PYTHON=$toolchain/pytorch/bin/python \
        "$test_python" -m pytest tests/system/soak -o faulthandler_timeout=0 "$@"
}

# The C tests that have threads, and the Python tests in which calls overlap.
suite_threads() {
    need_test_python
    configure build/threads OFF -DRECURD_SANITIZE_THREADS=ON
    compile build/threads recurd test_threads test_executor test_backends test_recurrent
    local reports=$PWD/build/threads/report status=0
    rm -f "$reports".*
    export TSAN_OPTIONS="log_path=$reports ignore_noninstrumented_modules=1"
    TSAN_OPTIONS+=" suppressions=$PWD/tools/races.txt"
    run_ctest build/threads -R '^(threads|executor|backends|recurrent)(_cpu)?$' || status=1
    RECURD_BINARY=$PWD/build/threads/recurd RECURD_TEST_DEVICES=cpu "$test_python" -m pytest \
        tests/integration/*/test_{protocol,uploads,sharing,tls,client_lifetime}.py \
        tests/integration/*/test_{jobs_watching,autosave}.py "$@" || status=1
    ! grep -sh '' "$reports".* || die "ThreadSanitizer has reported the above"
    return "$status"
}
