"""A Linux machine in QEMU, with cgroup v2, a virtio disk that holds the daemon, and a shell.

Its only network is one port, forwarded from this machine's loopback.
"""

import os
import re
import select
import shutil
import socket
import subprocess
from pathlib import Path

from harness import binary
from trial import TIMEOUT_SECONDS

PORT = 7000
# For the disk and the network, with what those need.
MODULES = ["virtio*", "failover", "net_failover"]


class Packages:
    """Debian's files, as tools/memory.sh unpacked them."""

    def __init__(self):
        assert "RECURD_GUEST_FILES" in os.environ, "./dev memory fetches the guest's files"
        self.root = Path(os.environ["RECURD_GUEST_FILES"])

    def find(self, pattern):
        """Releases differ in whether /bin and /lib are under /usr."""
        return [*self.root.glob(pattern), *self.root.glob(f"usr/{pattern}")]

    def start(self, program, *arguments, **options):
        environment = {
            "LD_LIBRARY_PATH": ":".join(map(str, self.find("lib/x86_64-linux-gnu"))),
            "QEMU_MODULE_DIR": str(self.root / "usr/lib/x86_64-linux-gnu/qemu"),
            "MKE2FS_CONFIG": str(self.root / "etc/mke2fs.conf"),
        }
        return subprocess.Popen([self.find(program)[0], *arguments], env=environment, **options)


def _make_initramfs(packages, tree, archive):
    (tree / "bin").mkdir(parents=True)
    (tree / "modules").mkdir()
    shutil.copy(packages.find("bin/busybox")[0], tree / "bin")
    Path(shutil.copy(Path(__file__).with_name("guest_init.sh"), tree / "init")).chmod(0o755)
    for name in MODULES:
        for file in packages.find(f"lib/modules/**/{name}.ko*"):
            shutil.copy(file, tree / "modules")
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
    with archive.open("wb") as output:
        command = [tree / "bin/busybox", "cpio", "-o", "-H", "newc"]
        subprocess.run(command, cwd=tree, input=names.encode(), stdout=output, check=True)


def _put_daemon(tree):
    """The daemon runs from here, so that its code is charged to its cgroup as well."""
    for directory in ("lib", "lib64"):
        (tree / directory).mkdir(parents=True)
    shutil.copy(binary(), tree / "recurd")
    for path in re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", binary()], text=True)):
        shutil.copy(path, tree / ("lib64" if "ld-linux" in path else "lib"))


def _make_disk(packages, tree, image):
    image.touch()
    assert packages.start("sbin/mke2fs", "-q", "-t", "ext4", "-d", tree, image, "8G").wait() == 0


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Guest:
    """`fill` makes the directory that becomes the disk."""

    def __init__(self, directory, fill=_put_daemon):
        packages, self._directory = Packages(), directory
        _make_initramfs(packages, directory / "initramfs", directory / "initramfs.cpio")
        fill(directory / "disk")
        _make_disk(packages, directory / "disk", directory / "disk.img")
        self.address = f"127.0.0.1:{_free_port()}"
        options = [
            # Emulated FMA is very slow, and this processor has none.
            "-accel tcg -cpu Nehalem -smp 2 -m 2G -nodefaults -display none -no-reboot",
            "-serial stdio -initrd initramfs.cpio -drive file=disk.img,format=raw,if=virtio",
            f"-netdev user,id=net,restrict=on,hostfwd=tcp:{self.address}-:{PORT}",
            "-device virtio-net-pci,netdev=net,romfile=",
        ]
        self._qemu = packages.start(
            "bin/qemu-system-x86_64",
            *" ".join(options).split(),
            *("-L", packages.root / "usr/share/qemu", "-L", packages.root / "usr/share/seabios"),
            *("-kernel", packages.find("boot/vmlinuz-*")[0]),
            *("-append", "console=ttyS0 quiet loglevel=1 panic=-1"),
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def close(self):
        self._qemu.kill()
        self._qemu.communicate()
        shutil.rmtree(self._directory)

    def wait_for_prompt(self):
        """The last command's exit status and output."""
        output = b""
        while not (end := re.search(rb"status=(\d+)\r\n", output)):
            assert select.select([self._qemu.stdout], [], [], TIMEOUT_SECONDS)[0], output
            more = self._qemu.stdout.read(4096)
            assert more, f"the guest has stopped: {output}"
            output += more
        return int(end[1]), output[: end.start()].decode(errors="replace").replace("\r", "")

    def attempt(self, command):
        self._qemu.stdin.write(f"{command}\n".encode())
        return self.wait_for_prompt()

    def run(self, command):
        status, output = self.attempt(command)
        assert status == 0, f"{command}: {output}"
        return output
