"""Train LoRA adapters for a language model on the lines of a text file.

    sifkit build sifkit.yaml --site mn5 -o finetune.sif
    sifkit job finetune.sif --site mn5 --account NAME --nodes 2 --gpus-per-node 4 --time 1h \
        --submit -- torchrun finetune.py MODEL text.txt

MODEL is a name on the Hugging Face Hub, or a folder if the nodes have no internet.
"""

import argparse

import torch
import transformers
from datasets import load_dataset
from peft import LoraConfig, get_peft_model

parser = argparse.ArgumentParser()
parser.add_argument("model")
parser.add_argument("text")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--output", default="adapters")
options = parser.parse_args()

settings = transformers.TrainingArguments(
    options.output,
    max_steps=options.steps,
    learning_rate=2e-4,
    bf16=torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False),
    ddp_find_unused_parameters=False,
    logging_steps=10,
    report_to="none",
)
tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
with settings.main_process_first(local=False):  # The other ranks then read its cache.
    lines = load_dataset("text", data_files=options.text, split="train")
    examples = lines.filter(lambda row: row["text"].strip()).map(
        lambda row: tokenizer(row["text"], truncation=True, max_length=512), remove_columns="text"
    )

model = transformers.AutoModelForCausalLM.from_pretrained(options.model)
trainer = transformers.Trainer(
    get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")),
    settings,
    train_dataset=examples,
    data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
)
trainer.train()
trainer.save_model()
