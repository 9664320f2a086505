# Fine-tune a language model with LoRA. See finetune.py for the commands.
version: 1
name: finetune
pip:
  - torch
  - transformers
  - accelerate
  - datasets
  - peft
tests:
  - python -c "import peft; from transformers import Trainer"
