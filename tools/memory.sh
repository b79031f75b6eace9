# shellcheck shell=bash disable=SC2154 # toolchain.sh sets $toolchain
# The full memory trials, and the virtual machine in which they meet a real OOM killer.

# The last only names the kernel's package, whose own name changes with each update.
guest_packages=(qemu-system-x86 qemu-system-data seabios busybox-static e2fsprogs
    linux-image-cloud-amd64)

# guest_unpack PREFIX: those packages, and whichever of QEMU's libraries this machine lacks.
guest_unpack() (
    local prefix=$1 lists=$1/.lists kernel missing
    if [[ $(uname -m) != x86_64 ]] || ! type -P apt-get >/dev/null; then
        die "the guest is made from Debian's packages for x86-64: use Debian, or a container of it"
    fi
    mkdir -p "$lists/partial"
    printf '%s "%s";\n' Dir::State::Lists "$lists" Dir::Cache "$lists" \
        APT::Sandbox::User "$(id -un)" >"$prefix/apt.conf"
    export APT_CONFIG=$prefix/apt.conf
    apt-get -qq update || true
    kernel=$(apt-cache depends "${guest_packages[-1]}" | sed -n 's/^ *Depends: //p')
    [[ $kernel ]] || die "apt knows no ${guest_packages[-1]}: use Debian, or a container of it"
    mapfile -t missing < <(apt-get --simulate --no-install-recommends install \
        qemu-system-x86 e2fsprogs | awk '/^Inst/ { print $2 }')
    debian_unpack "$prefix" "${guest_packages[@]}" "$kernel" "${missing[@]}" || return
    rm -rf "$lists" "$APT_CONFIG"
)

need_guest() {
    provide guest "${guest_packages[*]}" guest_unpack "$toolchain/guest"
    export RECURD_GUEST_FILES=$toolchain/guest
}

# run_memory_trials PYTHON [PYTEST_OPTION...]
run_memory_trials() {
    local python=$1 copy=$PWD/build/memory
    shift
    # A copy with libraries of its own, since sharing them with another daemon would lower its PSS.
    rm -rf "$copy"
    pack_programs "$copy" build/recurd
    RECURD_BINARY=$copy/bin/recurd RECURD_TRIALS=full RECURD_TEST_DEVICES=cpu \
        "$python" -m pytest tests/system/memory "$@"
}
