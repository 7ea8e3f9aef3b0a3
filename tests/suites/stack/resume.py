"""Learns y = 3x on every rank, and halts at a checkpoint until /shared/finish exists."""

import time
from pathlib import Path

import torch
import torch.distributed as dist

checkpoint = Path("/shared/checkpoint.pt")
dist.init_process_group("gloo")
model = torch.nn.Linear(1, 1, bias=False)
start = 0
if checkpoint.exists():
    start, weights = torch.load(checkpoint)
    model.load_state_dict(weights)
print("starting at step", start, flush=True)

parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(parallel.parameters(), lr=0.05)
x = torch.tensor([[dist.get_rank() + 1.0]])
for step in range(start + 1, 41):
    optimizer.zero_grad()
    (parallel(x) - 3 * x).square().sum().backward()
    optimizer.step()
    if step == 20:
        if dist.get_rank() == 0:
            torch.save((step, model.state_dict()), checkpoint)
            print("saved step", step, flush=True)
        while not Path("/shared/finish").exists():
            dist.barrier()
            time.sleep(0.2)
print(f"learned {model.weight.item():.2f}", flush=True)
dist.destroy_process_group()
