"""A Ray cluster of two nodes on loopback, as a program.

Tasks that ask for the resource `held` go to the second node. A line of input kills that node, and frees the
resource on the head. The cluster ends when the input does.
"""

import os
import sys
from pathlib import Path


def environment(folder):
    # Without this file Ray asks the clouds' metadata services where it runs, even with statistics off.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return os.environ | {
        "HOME": str(folder),
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Keeps every address on loopback, on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # A loaded machine must not look like a dead node.
        "RAY_raylet_start_wait_time_s": "90",
        "RAY_agent_register_timeout_ms": "900000",
        "RAY_worker_register_timeout_seconds": "900",
        "RAY_health_check_timeout_ms": "120000",
    }


def main():
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    # The GPUs are only numbers that Ray hands out.
    node = {"num_cpus": 1, "num_gpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    cluster.add_node(
        **node, resources={"held": 1, "head": 1}, wait=False, include_dashboard=False, no_monitor=True
    )
    second = cluster.add_node(**node, resources={"held": 1}, wait=False)
    ray.init(address=cluster.address, log_to_driver=False)
    reserved = ray.util.placement_group([{"held": 1, "head": 1}])
    reserved.wait(900)
    Path(sys.argv[1]).write_text(cluster.address)
    if sys.stdin.readline():
        cluster.remove_node(second, allow_graceful=False)
        ray.util.remove_placement_group(reserved)
        sys.stdin.read()
    ray.shutdown()
    cluster.shutdown()


if __name__ == "__main__":
    main()
