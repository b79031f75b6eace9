# shellcheck shell=bash
# Fetches pinned packages into prefixes outside the repository, each on first use.

export PIP_ROOT_USER_ACTION=ignore # every install goes into a prefix of its own
tools=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
toolchain=$(realpath -m "${RECURD_TOOLCHAIN:-${XDG_CACHE_HOME:-$HOME/.cache}/recurd}")

say() {
    printf 'dev: %s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

# The entries of package lists, without comments.
entries() {
    sed -e 's/[[:space:]]*#.*//' -e '/^$/d' "$@"
}

# provide NAME RECIPE COMMAND...
# Runs COMMAND to make $toolchain/NAME, unless it has been made from RECIPE already. The recipe is
# written last and removed first, so an interrupted attempt never passes for a finished one.
provide() {
    local prefix=$toolchain/$1 recipe=$2
    shift 2
    mkdir -p "$toolchain"
    (
        flock 9
        [[ -f $prefix/.recipe && $(<"$prefix/.recipe") == "$recipe" ]] && exit
        say "fetching $prefix"
        rm -f "$prefix/.recipe"
        rm -rf "$prefix"
        "$@" >&2 || die "could not make $prefix; the same command will try again"
        printf '%s\n' "$recipe" >"$prefix/.recipe"
    ) 9>"$prefix.lock"
}

# The first Python on PATH that py-rattler runs on and that can install it.
python_for_installer() {
    local python
    for python in python3 python3.{14..10}; do
        if "$python" -c 'import importlib.util as u, sys
sys.exit(sys.version_info < (3, 10) or not (u.find_spec("pip") or u.find_spec("ensurepip")))' \
            2>/dev/null; then
            echo "$python"
            return
        fi
    done
    die "the toolchain needs an installer: put micromamba, mamba or conda on PATH, or a Python" \
        "of 3.10 or later with pip (the package python3-pip on Debian, Ubuntu and Fedora)"
}

install_rattler() {
    local python=$1 prefix=$toolchain/installer
    if ! "$python" -m pip --version &>/dev/null; then
        "$python" -m venv "$prefix/venv" || return
        python=$prefix/venv/bin/python
    fi
    "$python" -m pip install --quiet --only-binary :all: --target "$prefix/packages" \
        -r "$tools/pip/installer.txt"
}

# conda_create PREFIX [--no-deps] SPEC...
conda_create() {
    local prefix=$1 installer python
    shift
    for installer in micromamba mamba conda; do
        if type -P "$installer" >/dev/null; then
            "$installer" create --yes --quiet --override-channels --channel conda-forge \
                --prefix "$prefix" "$@"
            return
        fi
    done
    python=$(python_for_installer) || return
    provide installer "$(entries "$tools/pip/installer.txt")" install_rattler "$python" || return
    PYTHONPATH=$toolchain/installer/packages "$python" "$tools/conda_create.py" \
        --cache "$toolchain/downloads" --prefix "$prefix" "$@"
}

# need_conda NAME [--no-deps]: $toolchain/NAME holds the packages of conda/NAME.txt.
need_conda() {
    local name=$1 specs
    shift
    mapfile -t specs < <(entries "$tools/conda/$name.txt")
    provide "$name" "$(printf '%s\n' "$@" "${specs[@]}")" \
        conda_create "$toolchain/$name" "$@" "${specs[@]}"
}

# venv_create PREFIX PACKAGE...
venv_create() {
    local prefix=$1
    shift
    "$toolchain/python/bin/python" -I -m venv "$prefix" &&
        "$prefix/bin/python" -I -m pip install --quiet --no-compile \
            --constraint "$tools/pip/constraints.txt" "$@"
}

# need_python NAME LIST...: $toolchain/python-NAME holds the packages of each pip/LIST.txt.
need_python() {
    local name=python-$1 list packages=()
    shift
    for list; do
        mapfile -t -O "${#packages[@]}" packages < <(entries "$tools/pip/$list.txt")
    done
    need_conda python
    provide "$name" "${packages[*]} $(entries "$tools"/{conda/python,pip/constraints}.txt)" \
        venv_create "$toolchain/$name" "${packages[@]}"
}

# The tests put these on the path of the kernels that they start, and of nothing else.
need_jupyter() {
    need_python jupyter jupyter
    RECURD_JUPYTER_PATH=$(echo "$toolchain"/python-jupyter/lib/python3.??/site-packages)
    export RECURD_JUPYTER_PATH
}

# debian_unpack PREFIX PACKAGE...: needs no root, and changes nothing of the system's.
debian_unpack() (
    local prefix=$1 scratch=$1/.apt archive
    shift
    if ! type -P apt-get >/dev/null; then
        die "this needs the files of Debian's $*, and apt-get to fetch them: use Debian or" \
            "Ubuntu, or a container of either"
    fi
    local own_lists=(-o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch/cache") apt
    apt=(apt-get -qq -o APT::Sandbox::User="$(id -un)")
    mkdir -p "$scratch"/{lists/partial,cache} && cd "$scratch" || return
    # The system's lists may be missing or stale. One broken source need not stop the rest.
    if ! "${apt[@]}" download "$@" 2>/dev/null; then
        "${apt[@]}" "${own_lists[@]}" update || true
        "${apt[@]}" "${own_lists[@]}" download "$@" || return
    fi
    for archive in *.deb; do
        dpkg-deb --extract "$archive" "$prefix" || return
    done
    rm -rf "$scratch"
)

# need_debian NAME PACKAGE...: $toolchain/NAME holds the files of those Debian packages, without
# their dependencies, as they would lie under /.
need_debian() {
    provide "$1" "${*:2}" debian_unpack "$toolchain/$1" "${@:2}"
}

# Someone without apt can unpack the packages elsewhere, and set EXAMPLE_DATA.
need_example_data() {
    [[ -z ${EXAMPLE_DATA:-} ]] || return 0
    need_debian example-data dataset-fashion-mnist fortunes openttd-openmsx
    export EXAMPLE_DATA=$toolchain/example-data
}

has_nvidia_gpu() {
    [[ $(nvidia-smi --list-gpus 2>/dev/null) == GPU* ]]
}

# cuDNN and cuBLAS get a prefix of their own: PyTorch's builds of them use the same file names.
need_cuda_libraries() {
    local prefix=$toolchain/cuda-libraries
    need_conda python
    provide cuda-libraries "$(entries "$tools/pip/cuda.txt")" \
        "$toolchain/python/bin/python" -I -m pip install --quiet --target "$prefix" \
        -r "$tools/pip/cuda.txt"
    export RECURD_CUDA_PATH=${RECURD_CUDA_PATH:+$RECURD_CUDA_PATH:}$prefix
}
