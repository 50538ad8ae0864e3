"""Makes a job's bundles into a Ray cluster, and runs a command on its head. The job ends as that command does.

export RAY_AUTH_TOKEN=$(openssl rand -hex 32)
stook run --env RAY_AUTH_TOKEN --bundle CPU=4,GPU=2 --count 2 --strategy STRICT_SPREAD -- python in_ray.py COMMAND
"""

import os
import socket
import subprocess
import sys
import time

master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
host = os.environ["STOOK_HOSTS"].split(",")[int(os.environ["NODE_RANK"])]
gpus = [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu]


def start_ray(*flags: str) -> None:
    """Its daemons stay behind, and stook ends them with the rank."""
    share = f"--num-cpus={os.environ['STOOK_CPUS']}", f"--num-gpus={len(gpus)}"
    subprocess.run(["ray", "start", f"--node-ip-address={socket.gethostbyname(host)}", *share, *flags], check=True)


if os.environ["RANK"] == "0":
    with socket.create_server(("", 0)) as probe:
        port = probe.getsockname()[1]
    start_ray("--head", f"--port={port}", "--include-dashboard=false")
    with socket.create_server(("", master[1])) as server:
        workers = [server.accept()[0] for _ in range(int(os.environ["WORLD_SIZE"]) - 1)]
    for worker in workers:
        worker.sendall(f"{port}\n".encode())
    for worker in workers:
        worker.recv(1)
    sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"RAY_ADDRESS": f"{master[0]}:{port}"}))
else:
    while (head := socket.socket()).connect_ex(master):
        head.close()
        time.sleep(0.2)
    start_ray(f"--address={master[0]}:{int(head.makefile().readline())}")
    head.sendall(b".")
    # This returns when the head has ended.
    head.recv(1)
