"""The client, in a Python from which what Windows or macOS lacks has been taken away.

That is no run on either system. It shows that the client's own code asks for none of those names.
"""

import pytest

from harness import TIMEOUT_SECONDS, start_python

pytestmark = pytest.mark.dev_only

LINUX_ONLY = """os.sched_getaffinity os.sched_setaffinity os.posix_fadvise os.posix_fallocate
    os.fdatasync os.pipe2 os.memfd_create os.pidfd_open os.getxattr os.O_DIRECT os.O_PATH
    socket.SO_PEERCRED socket.SOCK_CLOEXEC socket.TCP_KEEPIDLE select.epoll mmap.MAP_POPULATE"""
UNIX_ONLY = """os.getuid os.geteuid os.getgid os.fork os.register_at_fork os.fchown os.chown
    os.fchmod os.readv os.writev os.pread os.pwrite os.preadv os.sysconf os.statvfs os.uname
    os.killpg os.setsid os.getloadavg os.O_CLOEXEC os.O_NONBLOCK os.O_DIRECTORY os.O_NOFOLLOW
    socket.AF_UNIX socket.MSG_DONTWAIT select.poll mmap.MADV_DONTNEED mmap.PROT_READ mmap.MAP_SHARED
    signal.SIGHUP signal.SIGKILL signal.SIGALRM signal.SIGPIPE signal.SIGWINCH signal.setitimer
    signal.pthread_sigmask signal.pthread_kill fcntl grp pwd resource termios tty pty"""
LACKS = {"darwin": LINUX_ONLY, "win32": f"{LINUX_ONLY} {UNIX_ONLY}"}
# These are the builds for Linux, so they are imported before anything is taken away.
PRELUDE = """
import importlib, os, pkgutil, sys
import grpc, h5py, numpy as np, numpy.testing, ssl, subprocess, urllib.request
import absl.logging, multiprocessing.pool, rich.console

sys.platform = sys.argv[1]
for name in sys.argv[2].split():
    module, _, attribute = name.partition(".")
    if attribute:
        vars(importlib.import_module(module)).pop(attribute, None)
    else:
        sys.modules[module] = None

import shutil

shutil._use_fd_functions = sys.platform != "win32"  # As it finds when it is imported there.

import recurd
"""


def run_on(system, source, *arguments):
    process = start_python(PRELUDE + source, system, LACKS[system], *arguments)
    output, errors = process.communicate(timeout=4 * TIMEOUT_SECONDS)
    assert process.returncode == 0, errors
    return output


@pytest.mark.parametrize("system", LACKS)
def test_every_module_imports_and_a_model_asks_for_an_address(system):
    source = """
for module in pkgutil.walk_packages(recurd.__path__, "recurd."):
    try:
        importlib.import_module(module.name)
    except ModuleNotFoundError as failure:
        assert failure.name not in sys.argv[2].split(), module.name
try:
    recurd.Sequential([recurd.Input((1,)), recurd.layers.Dense(1)]).predict(np.ones((1, 1)))
except recurd.UnavailableError as error:
    print(error)
"""
    said = run_on(system, source)
    assert "needs the address of a daemon" in said and "RECURD_ADDRESS" in said


def test_windows_is_told_that_it_cannot_open_a_socket():
    source = """
try:
    recurd.connect("unix:absent.sock")
except recurd.InvalidArgumentError as error:
    print(error)
"""
    assert "Write HOST:PORT" in run_on("win32", source)


@pytest.mark.parametrize("system", LACKS)
def test_with_an_address_it_trains_saves_and_submits(system, make_daemon, tmp_path):
    source = """
recurd.connect(sys.argv[3])
os.chdir(sys.argv[4])
x = np.lib.format.open_memmap("x.npy", "w+", "float32", (150_000, 5, 3))[:64]
x[:] = np.random.default_rng(0).standard_normal(x.shape)
y = x.mean(axis=(1, 2))
model = recurd.Sequential([recurd.Input((5, 3)), recurd.layers.LSTM(6), recurd.layers.Dense(1)])
model.compile("adam", "mse")
callbacks = [recurd.callbacks.CSVLogger("log.csv"), recurd.callbacks.TensorBoard("logs")]
model.fit(x, y, epochs=2, callbacks=callbacks)
for name in ["model.keras", "model.keras", "model.h5"]:
    model.save(name)
    assert (recurd.models.load_model(name).predict(x) == model.predict(x)).all()
job = model.submit(x, y, epochs=2, name="remote")
job.wait()
assert np.isfinite(job.model().predict(x)).all()
"""
    daemon = make_daemon("--auth", "none", listen="127.0.0.1:0").start()
    assert "Epoch 2/2" in run_on(system, source, daemon.address, str(tmp_path))
