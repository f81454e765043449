import sys

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

on = set(sys.argv[1:]).__contains__
model = AutoModelForCausalLM.from_pretrained(
    "distilbert/distilgpt2", attn_implementation="eager" if on("eager") else "sdpa"
)
tokens = torch.randint(1000, (64, 16), generator=torch.Generator().manual_seed(0))
if on("backward-bug"):
    model.transformer.h[3].mlp.c_fc.weight.register_hook(lambda gradient: gradient * 1.01)
arguments = TrainingArguments(
    "out",
    max_steps=20,
    per_device_train_batch_size=2 if on("accumulate") else 4,
    gradient_accumulation_steps=2 if on("accumulate") else 1,
    save_steps=4,
    save_only_model=True,
    use_cpu=True,
)
Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in tokens]).train()
