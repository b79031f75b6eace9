"""A Ray cluster that contacts nothing. `./dev test ray` gives it a network with only loopback."""

import shutil
import socket

import pytest

from harness import short_directory


@pytest.fixture(scope="session")
def cluster():
    """Its address."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this by ./dev test ray"
    directory = short_directory()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(directory))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # On any system, this keeps the node's address on loopback.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.delenv("RAY_ADDRESS", raising=False)
        import ray
        from ray._private import accelerators, node

        # Even without the dashboard or statistics, that server asks each cloud's metadata address.
        patch.setattr(node.Node, "start_api_server", lambda *arguments, **options: None)
        patch.setattr(accelerators, "get_all_accelerator_resource_names", set)
        # A real cluster's nodes do not inherit this program's choice of back end.
        for name in ("KERAS_BACKEND", "KERAS_ALLOW_UNOFFICIAL_BACKEND"):
            patch.delenv(name, raising=False)
        context = ray.init(
            "local",
            num_cpus=2,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=100 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(directory),
        )
        yield context.address_info["gcs_address"]
        ray.shutdown()
    shutil.rmtree(directory, ignore_errors=True)
