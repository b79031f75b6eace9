"""Users on a unix socket are known by their login names."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fake_system import FakeSystem
from harness import TIMEOUT_SECONDS, wait_until
from lab import WireJob
from wire import Code, Wire, refused

pytestmark = pytest.mark.dev_only


@pytest.fixture
def system(make_daemon):
    system = FakeSystem(daemon := make_daemon())
    system.daemon = daemon.start()
    return system


def call(system, method, token=None, **fields):
    with Wire(system.daemon.address, token=token) as wire:
        return wire.call(method, **fields)


def job_names(system, token=None):
    return [job.name for job in call(system, "ListJobs", token).jobs]


def test_a_slow_name_service_holds_up_only_those_who_need_it(system):
    token = call(system, "CreateToken", user="remote").secret
    with ThreadPoolExecutor() as pool, system.calling_as(61001, "newcomer"):
        with system.having("slow-names"):
            assert system.take_calls().count("name pool") == 1
            waiting = pool.submit(call, system, "GetStatus")
            wait_until(system.take_calls, "it has asked the name service")
            other = pool.submit(call, system, "GetStatus", token)
            assert other.result(TIMEOUT_SECONDS).user == "remote"
            assert not waiting.done()
        assert waiting.result(TIMEOUT_SECONDS).user == "newcomer"


def test_a_call_is_told_when_the_name_service_hangs(system):
    with system.having("slow-names"), refused(Code.UNAVAILABLE, "name service", "10 s"):
        call(system, "GetStatus")


@pytest.fixture
def reused_name(system):
    """The name's first holder has left a job, and the daemon has been restarted since."""
    with system.calling_as(61001, "student"), Wire(system.daemon.address) as wire:
        WireJob(wire, "thesis").control("PAUSE")
    system.daemon.stop()
    system.daemon.start()
    with system.calling_as(61002, "student"), refused(Code.PERMISSION_DENIED, "61001", "61002"):
        job_names(system)


def test_a_reused_name_inherits_nothing(system, reused_name):
    call(system, "DeleteUserData", user="student")
    with system.calling_as(61002, "student"):
        assert job_names(system) == []
    with system.calling_as(61001, "student"), refused(Code.PERMISSION_DENIED):
        job_names(system)


def test_a_user_with_a_new_uid_gets_their_work_back_with_a_token(system, reused_name):
    token = call(system, "CreateToken", user="student").secret
    # Someone else who is lent the token does not take the name over.
    with system.calling_as(61003, "colleague"):
        assert job_names(system, token) == ["thesis"]
    with system.calling_as(61002, "student"):
        with refused(Code.PERMISSION_DENIED):
            job_names(system)
        assert job_names(system, token) == ["thesis"]
        assert job_names(system) == ["thesis"]
