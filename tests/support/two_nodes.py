"""Runs a two-node Ray cluster on loopback, prints its address, and ends when stdin closes."""

import sys
from unittest import mock

from rleval.system.offline import stay_offline

stay_offline()

if __name__ == "__main__":
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    # The API server would query cloud metadata addresses.
    with mock.patch("ray._private.node.Node.start_api_server"):
        cluster = Cluster()
        cluster.add_node(**node, include_dashboard=False)
        cluster.add_node(**node)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()
