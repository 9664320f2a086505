"""Train until Slurm's signal comes. Lightning then saves, requeues the job, and later resumes."""

import os
import time
from pathlib import Path

import lightning
import torch

RUN = int(os.environ.get("SLURM_RESTART_COUNT", 0))


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

    def on_train_start(self):
        Path(f"run-{RUN}-rank-{self.global_rank}").write_text(str(self.global_step))

    def training_step(self, batch):
        # Lightning can hang if the signal finds its ranks in different collective calls.
        while RUN == 0 and self.global_step >= 3 and not self.trainer.received_sigterm:
            Path(f"training-{self.global_rank}").touch()
            time.sleep(0.1)
        self.trainer.should_stop = RUN > 0
        return self.layer(batch).sum()


trainer = lightning.Trainer(max_epochs=-1, logger=False, enable_progress_bar=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 1)))
