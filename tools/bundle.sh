# shellcheck shell=bash disable=SC2154 # toolchain.sh and build.sh set the variables
# Makes copies of a build that run without the toolchain.

# bundle LIBRARIES LICENSES FILE...: changes the files to load their libraries from the first
# directory, and fills both. What the daemon loads with dlopen, but for GPUs' own, is listed here.
bundle() {
    need_conda python
    in_core "$toolchain/python/bin/python" -B -E "$tools/package/bundle.py" \
        --toolchain "$toolchain" --strip "$triple-strip" --libraries "$1" --licenses "$2" \
        --opened "$toolchain/http/lib/libmicrohttpd.so.12" "${@:3}"
}

# pack_programs DIRECTORY PROGRAM...: makes its bin, lib and licenses.
pack_programs() {
    local directory=$1
    shift
    mkdir -p "$directory/bin"
    cp "$@" "$directory/bin"
    bundle "$directory/lib" "$directory/licenses" "$directory"/bin/*
}
