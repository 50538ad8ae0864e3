"""Data-parallel training that goes on from its checkpoint when it is started again. It has nothing of stook's in it.

stook run --bundle GPU=1 --count 4 --preemptible -- python train.py
stook run --bundle GPU=2 --count 2 --preemptible -- torchrun train.py
"""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"), help="a file that every node can reach")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--pause", type=float, default=0, help="seconds after each step, to leave time to disturb it")
args = parser.parse_args()

on_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")
rank, size = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
model, first_step = torch.nn.Linear(8, 1).to(device), 0
if args.checkpoint.exists():
    first_step, weights = torch.load(args.checkpoint, map_location=device)
    model.load_state_dict(weights)
parallel = DistributedDataParallel(model)
optimizer = torch.optim.SGD(parallel.parameters(), lr=0.02)
print(f"rank {rank} of {size} starts at step {first_step}")

for step in range(first_step, args.steps):
    inputs = torch.randn(16, 8, generator=torch.Generator().manual_seed(step * size + rank)).to(device)
    loss = torch.nn.functional.mse_loss(parallel(inputs), inputs.sum(dim=1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0 and step % 10 == 9:
        # A kill must never leave half a checkpoint.
        torch.save((step + 1, model.state_dict()), args.checkpoint.with_suffix(".next"))
        args.checkpoint.with_suffix(".next").replace(args.checkpoint)
        print(f"step {step + 1}: loss {loss.item():.6f}")
    time.sleep(args.pause)

if rank == 0:
    print(f"done: the weights add up to {model.weight.sum().item():.6f}")
dist.barrier()
dist.destroy_process_group()
