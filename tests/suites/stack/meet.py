"""Adds up rank + 1 over all ranks, with the framework that the argument names."""

import os
import sys

import torch


def report(rank, size, total):
    print(f"rank {rank} of {size} sums to {int(total)}", flush=True)


def with_lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def training_step(self, batch):
            total = self.all_gather(self.global_rank + 1).sum()
            report(self.global_rank, self.trainer.world_size, total)
            return self.layer(batch).sum()

    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=1,
        num_nodes=int(os.environ["WORLD_SIZE"]),
        max_steps=1,
        barebones=True,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 1)))


def with_accelerate():
    import accelerate

    state = accelerate.Accelerator(cpu=True)
    total = state.gather(torch.tensor([state.process_index + 1])).sum()
    report(state.process_index, state.num_processes, total)


{"lightning": with_lightning, "accelerate": with_accelerate}[sys.argv[1]]()
