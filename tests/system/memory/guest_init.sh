#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It readies the machine, then runs each line that the console gives it.
set -e
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /disk /lib/modules
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mv /modules "/lib/modules/$(uname -r)"
depmod
modprobe -a virtio_pci virtio_blk virtio_net
mount -t ext4 /dev/vda /disk
for directory in proc sys dev; do
    mkdir "/disk/$directory"
    mount -o rbind "/$directory" "/disk/$directory"
done
ifconfig lo up
ifconfig eth0 10.0.2.15 netmask 255.255.255.0
stty -echo
set +e

# within CGROUP COMMAND...
within() {
    sh -c 'echo $$ >"/sys/fs/cgroup/$0/cgroup.procs" && exec "$@"' "$@"
}

echo "status=0"
while read -r line; do
    eval "$line" </dev/null
    echo "status=$?"
done
poweroff -f
