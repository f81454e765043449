"""Generates with a small pretrained model under Hugging Face's `generate`. Words choose its changes."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

on = set(sys.argv[2:]).__contains__
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left", pad_token="<|endoftext|>")
model = AutoModelForCausalLM.from_pretrained(
    sys.argv[1], dtype=torch.bfloat16 if on("bf16") else torch.float32
)
if on("bug"):  # Each cached token gets the position before its own.
    model.transformer.wpe.register_forward_pre_hook(
        lambda _, args: args[0] - 1 if args[0].size(1) == 1 else args[0]
    )
torch.manual_seed(0)
prompts = ["The capital of France is", "Once upon a time, in a land far away,"]
for texts in [prompts] if on("batch") else [[each] for each in prompts]:
    given = tokenizer(texts, return_tensors="pt", padding=True)
    made = model.generate(**given, max_new_tokens=6, do_sample=on("sampled"), use_cache=on("cache"))
    print(tokenizer.batch_decode(made))
