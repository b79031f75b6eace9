# shellcheck shell=bash disable=SC2154 # toolchain.sh and build.sh set the variables
# Makes the packages from a finished build. docs/install.md says what is in each.

release=$(sed -n 's/^__version__ = "\(.*\)"$/\1/p' "$tools/../clients/python/recurd/_version.py")

build_for_packages() {
    [[ $(uname -m) == x86_64 ]] || die "the daemon is packaged only for x86-64"
    configure build ON
    compile_product
}

# need_wheels NAME PYTHON: $toolchain/wheels-NAME holds those of pip/NAME.txt.
need_wheels() {
    local list=$tools/pip/$1.txt
    provide "wheels-$1" "$("$2" --version) $(entries "$list")" "$2" -I -m pip download --quiet \
        --only-binary :all: --dest "$toolchain/wheels-$1" --requirement "$list"
}

# pack_prefix DIRECTORY: what cmake --install gives, with all that it needs but glibc.
pack_prefix() (
    local prefix=$1 own=$1/lib/recurd manual=$1/share/doc/recurd
    umask 022
    rm -rf "$prefix"
    in_core cmake --install build --prefix "$prefix" >/dev/null
    [[ ! -d $prefix/lib64 ]] || mv "$prefix"/lib{64,}
    bundle "$own" "$manual/licenses" "$prefix/bin/recurd" "$prefix"/lib/librecurd.so.*.*
    in_core "$triple-strip" --strip-debug -D "$prefix/lib/librecurd-messages.a"

    # C programs get the protobuf-c that the library has.
    install -D -m 644 {"$toolchain/protobuf-c","$own"}/include/protobuf-c/protobuf-c.h
    # shellcheck disable=SC2016 # the variables are pkg-config's
    sed -i -e '/^Requires:/d' -e '/^Cflags:/s|$| -I${libdir}/recurd/include|' \
        -e '/^Libs:/s|$| -L${libdir}/recurd -lprotobuf-c -Wl,-rpath,${libdir}:${libdir}/recurd|' \
        "$prefix/lib/pkgconfig/recurd.pc"

    install -m 644 LICENSE README.md clients/c/example/train.c "$manual"
    install -D -m 644 -t "$manual/docs" docs/*.md
    install -D -m 644 -t "$prefix/share/recurd/systemd" deploy/systemd/*
    chmod -R u+w,go+rX,go-w,ug-s "$prefix"
)

# pack_tarball PREFIX DIRECTORY
pack_tarball() {
    local name=recurd-$release-linux-x86_64
    tar -czf "$2/$name.tar.gz" --sort=name --owner=0 --group=0 --numeric-owner \
        --transform "s|^\.|$name|S" -C "$1" .
}

# pack_wheels PREFIX DIRECTORY
pack_wheels() {
    local python=$toolchain/python/bin/python
    need_conda python
    need_wheels packaging "$python"
    RECURD_PACKED_PREFIX=$(realpath "$1") "$python" -I -m pip wheel --quiet --no-deps --no-index \
        --find-links "$toolchain/wheels-packaging" --wheel-dir "$2" ./clients/python ./deploy/wheel
}

# pack_deb PREFIX DIRECTORY [VERSION]
pack_deb() (
    local version=${3:-$release} root
    if ! type -P dpkg-deb >/dev/null; then
        say "no .deb is made: that takes dpkg-deb, from the package dpkg"
        return
    fi
    umask 022
    root=$(mktemp -d)
    trap 'rm -rf "$root"' EXIT
    chmod 755 "$root"
    cp -a "$1" "$root/usr"
    rm -r "$root/usr/share/recurd"
    gzip -9n "$root/usr/share/man/man1/recurd.1"
    install -m 644 deploy/debian/copyright "$root/usr/share/doc/recurd"
    install -D -m 644 -t "$root/usr/lib/systemd/system" deploy/systemd/recurd.service
    install -D -m 644 deploy/systemd/recurd.sysusers "$root/usr/lib/sysusers.d/recurd.conf"
    install -D -m 644 -t "$root/etc/recurd" deploy/systemd/recurd.conf

    install -D -m 755 -t "$root/DEBIAN" deploy/debian/{postinst,prerm,postrm}
    install -m 644 deploy/debian/{conffiles,triggers} "$root/DEBIAN"
    sed -e "s/@VERSION@/$version/" -e "s/@KIB@/$(du -sk --apparent-size "$root" | cut -f 1)/" \
        deploy/debian/control >"$root/DEBIAN/control"
    (cd "$root" && find usr -type f -exec md5sum {} + | sort -k 2 >DEBIAN/md5sums)
    dpkg-deb --root-owner-group -Zxz -z2 --build "$root" "$2" >/dev/null
)

# pack_all DIRECTORY: replaces the packages that are there, and leaves other files alone.
pack_all() (
    local kind scratch
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    mkdir -p "$scratch/packages" "$1"
    pack_prefix "$scratch/prefix"
    for kind in tarball wheels deb; do
        "pack_$kind" "$scratch/prefix" "$scratch/packages"
    done
    (cd "$scratch/packages" && sha256sum recurd* >SHA256SUMS)
    rm -f "$1"/{recurd-*-linux-x86_64.tar.gz,recurd{,_server}-*.whl,recurd_*.deb}
    mv "$scratch"/packages/* "$1"
)

# For the tests of the packages: the oldest and the newest Python, with wheels for the client.
need_client_extremes() {
    local age
    for age in oldest newest; do
        need_conda "python-$age"
        need_wheels "$age" "$toolchain/python-$age/bin/python"
    done
}

# debian_root_unpack PREFIX PACKAGE...: those, Debian's essential ones, and all that they need. No
# package's scripts are run, so dpkg is simply told that they are installed.
debian_root_unpack() (
    local root=$1 scratch=$1/.apt archive directory
    mkdir -p "$scratch"/{lists,archives}/partial "$root"/var/lib/dpkg/{info,updates} || return
    local apt=(apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::State::Lists="$scratch/lists"
        -o Dir::Cache="$scratch" -o Dir::State::status=/dev/null -o Debug::NoLocking=1)
    "${apt[@]}" update || true
    "${apt[@]}" install --download-only --no-install-recommends '?essential' "${@:2}" || return
    for directory in bin sbin lib lib64; do
        mkdir -p "$root/usr/$directory" && ln -s "usr/$directory" "$root/$directory"
    done
    for archive in "$scratch"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$archive" | tar -x --keep-directory-symlink -C "$root" || return
        dpkg-deb --field "$archive" | sed -e '/^Multi-Arch: same/d' -e '1a Status: install ok installed'
        echo
        : >"$root/var/lib/dpkg/info/$(dpkg-deb --field "$archive" Package).list"
    done >"$root/var/lib/dpkg/status"
    rm -rf "$scratch"
)

need_debian_root() {
    provide debian-root systemd debian_root_unpack "$toolchain/debian-root" systemd
}
