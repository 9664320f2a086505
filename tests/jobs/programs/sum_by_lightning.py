"""Add up RANK + 1 over all ranks in a Lightning trainer that is told nothing about the job."""

import os

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

    def training_step(self, batch):
        rank, trainer = self.global_rank, self.trainer
        total = self.all_gather(torch.tensor(rank + 1)).sum()
        local = f"{self.local_rank}/{trainer.num_devices}"
        os.write(1, f"rank {rank}/{trainer.world_size} local {local} sum {total}\n".encode())
        return self.layer(batch).sum()


batches = torch.utils.data.DataLoader(torch.ones(4, 1))
lightning.Trainer(max_steps=1, barebones=True).fit(Model(), batches)
