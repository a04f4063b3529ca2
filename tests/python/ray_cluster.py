"""Runs a job on a cluster of two nodes on this machine, twice, and kills a node during the second run.

Usage: ray_cluster.py JOB INPUT FIRST_OUTPUT SECOND_OUTPUT ARGUMENT...
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

job, requests, first, second, *arguments = sys.argv[1:]
NODE = {"num_cpus": 2, "num_gpus": 0, "object_store_memory": 200 << 20, "node_ip_address": "127.0.0.1"}

cluster = Cluster(initialize_head=True, head_node_args={**NODE, "include_dashboard": False})
doomed = cluster.add_node(**NODE)
ray.init(address=cluster.address)


def start(output):
    command = [sys.executable, job, requests, output, *arguments]
    return subprocess.Popen(command, env={**os.environ, "RAY_ADDRESS": cluster.address})


def answered():
    return sum(file.read_bytes().count(b"\n") for file in Path(second).glob("*"))


def doomed_node_works():
    actors = ray._private.state.actors().values()
    alive = [actor for actor in actors if actor["State"] == "ALIVE" and "Answerer" in actor["ActorClassName"]]
    return any(actor["Address"]["NodeID"] == doomed.node_id for actor in alive)


assert start(first).wait() == 0
process = start(second)
while not (answered() and doomed_node_works()):
    assert process.poll() is None, "the job ended before a node could be killed"
    time.sleep(0.05)
cluster.remove_node(doomed, allow_graceful=False)
print(f"killed a node after {answered()} answers")
assert process.wait() == 0
# In this order: a driver that outlives its node fails.
ray.shutdown()
cluster.shutdown()
