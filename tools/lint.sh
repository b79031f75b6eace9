# shellcheck shell=bash disable=SC2154 # toolchain.sh and build.sh set the variables
# The checks of ./dev lint, and the two commands that mend what they find.

linters=$toolchain/lint/bin
python_linters=$toolchain/python-lint/bin

need_linters() {
    need_conda lint
    need_conda biome
    need_python lint client lint
}

c_files() {
    find src clients/c tests bench -type f \
        \( -name '*.[ch]' -o -name '*.c[lu]' \) -print0
}

generate_python_messages() {
    "$linters/protoc" -I proto --python_out "$1" --pyi_out "$1" proto/recurd/v1/*.proto
}

check_clang-format() {
    c_files | xargs -0 "$linters/clang-format" --dry-run --Werror
}

check_ruff() {
    "$python_linters/ruff" check --quiet
    "$python_linters/ruff" format --quiet --diff
}

check_mypy() {
    "$python_linters/mypy"
}

check_biome() {
    "$toolchain/biome/bin/biome" ci --error-on-warnings --colors=off
}

check_shellcheck() {
    "$linters/shellcheck" --external-sources dev .ci/run tools/*.sh tools/gpu-kit/run \
        tools/opencl-device tests/system/memory/*.sh deploy/debian/{postinst,prerm,postrm}
}

check_buf() {
    local released
    "$linters/buf" lint proto
    for released in tests/support/releases/*/protocol.binpb; do
        "$linters/buf" breaking proto --against "$released"
    done
}

check_includes() {
    "$python_linters/python" tools/check_layers.py
    "$python_linters/lint-imports" --no-cache
}

check_generated() {
    local fresh=build/python-messages file
    rm -rf "$fresh"
    mkdir -p "$fresh"
    generate_python_messages "$fresh"
    for file in {"$fresh",clients/python}/recurd/v1/*_pb2.py{,i}; do
        file=recurd/v1/${file##*/}
        cmp -s {"$fresh",clients/python}/"$file" ||
            die "clients/python/$file does not match proto/; run ./dev proto"
    done
}

check_clang-tidy() {
    configure build ON
    compile build recurd_proto
    local sysroot
    sysroot=$("$toolchain/core/bin/$triple-gcc" -print-sysroot)
    # The compiler's warnings are gcc's to give; clang has another opinion of the same flags.
    find src clients/c tests -name '*.c' -print0 | xargs -0 -n 4 -P "$(nproc)" \
        "$linters/clang-tidy" -p build --quiet --extra-arg=-w --extra-arg=--sysroot="$sysroot" \
        --extra-arg=-fno-caret-diagnostics --extra-arg=-I"$PWD/src" \
        --extra-arg=-idirafter"$toolchain/core/include"
}

format_sources() {
    c_files | xargs -0 "$linters/clang-format" -i
    "$python_linters/ruff" check --quiet --select I --fix
    "$python_linters/ruff" format --quiet
    "$toolchain/biome/bin/biome" check --write --linter-enabled=false >/dev/null
}
