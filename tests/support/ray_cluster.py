"""A Ray cluster of two nodes on loopback, as a program. It ends when its input does."""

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
    }


def main():
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    # The GPUs are only numbers that Ray hands out.
    node = {"num_cpus": 1, "num_gpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    cluster.add_node(**node, include_dashboard=False, no_monitor=True)
    worker = cluster.add_node(**node, resources={"second": 1})
    Path(sys.argv[1]).write_text(cluster.address)
    for _ in sys.stdin:
        cluster.remove_node(worker, allow_graceful=False)
        worker = cluster.add_node(**node, resources={"second": 1})
    cluster.shutdown()


if __name__ == "__main__":
    main()
