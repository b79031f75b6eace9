# shellcheck shell=bash disable=SC2154 # toolchain.sh sets the variables
# The suites that try the recipes of docs/deploy.md.

need_deploy_python() {
    need_python deploy client deploy
    deploy_python=$toolchain/python-deploy/bin/python
}

suite_deploy() {
    need_deploy_python
    need_conda kubernetes
    need_monitoring_tools
    build_with_tests
    RECURD_KUBERNETES_DIR=$toolchain/kubernetes/bin RECURD_FAKE_CUDA_DIR=$PWD/build/fake-cuda \
        "$deploy_python" -m pytest tests/system/deploy "$@"
}

need_ray_python() {
    need_python ray client deploy ray
    ray_python=$toolchain/python-ray/bin/python
    # Each trial is a new process, which would otherwise compile Ray again.
    unset PYTHONDONTWRITEBYTECODE
}

# In a network of its own, which has only loopback.
suite_ray() {
    need_ray_python
    build_with_tests
    unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
        "$ray_python" -m pytest tests/system/ray "$@"
}

# It pulls no image: the bases are made from Debian's packages.
suite_image() {
    local program
    ((EUID == 0)) || die "the images are run as their own users, which needs root"
    for program in buildah debootstrap ip; do
        type -P "$program" >/dev/null || die "this needs Debian's buildah, debootstrap and iproute2"
    done
    need_deploy_python
    provide image-root bookworm debootstrap --variant=minbase bookworm "$toolchain/image-root"
    command_package
    build_with_tests
    RECURD_DEBIAN_ROOT=$toolchain/image-root RECURD_FAKE_CUDA_DIR=$PWD/build/fake-cuda \
        "$deploy_python" -m pytest tests/system/image "$@"
}
