# shellcheck shell=bash disable=SC2154 # toolchain.sh sets $toolchain
# The suite that looks at jobs through other programs: the web page in Firefox, and MLflow.

# In a network of its own, so that neither can reach anything but the tests' daemons.
suite_viewers() {
    need_python viewers client test viewers
    need_conda browser
    build_with_tests
    RECURD_BROWSER_DIR=$toolchain/browser RECURD_FAKE_CUDA_DIR=$PWD/build/fake-cuda \
        unshare --map-root-user --net \
        "$toolchain/python-viewers/bin/python" -m pytest tests/system/viewers "$@"
}
