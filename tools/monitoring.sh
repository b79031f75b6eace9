# shellcheck shell=bash disable=SC2154 # toolchain.sh sets $toolchain
# The real Prometheus, promtool and grpcurl, which the tests run against the daemon.

# conda-forge's Prometheus comes without promtool, and later Debians give that a package of its own.
need_monitoring_tools() {
    need_conda grpcurl
    RECURD_MONITORING_PATH=$toolchain/grpcurl/bin:$toolchain/prometheus/usr/bin
    export RECURD_MONITORING_PATH+=:$toolchain/promtool/usr/bin
    type -P apt-get >/dev/null || return 0
    need_debian prometheus prometheus
    [[ -x $toolchain/prometheus/usr/bin/promtool ]] || need_debian promtool promtool
}
