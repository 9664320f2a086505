"""Teach a small model to tell two kinds of sentence apart, and show that there is no network."""

import socket
import sys

import greeter
import torch
from datasets import load_dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer

model_folder, data_folder = sys.argv[1:]
torch.manual_seed(0)
torch.set_num_threads(1)
tokenizer = AutoTokenizer.from_pretrained(model_folder)
model = AutoModelForSequenceClassification.from_pretrained(model_folder, num_labels=2)
examples = load_dataset(data_folder, split="train").map(
    lambda rows: tokenizer(rows["text"], padding=True), batched=True, remove_columns="text"
)
batch = {name: torch.tensor(values) for name, values in examples[:].items()}
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
for _ in range(8):
    loss = model(**batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print("loss", loss.item())
model.save_pretrained("tuned")
print("interfaces", [name for _, name in socket.if_nameindex()])
print("greeter", greeter.VERSION)
