"""Trains a Hugging Face language model in the style of transformers' run_clm_no_trainer.py."""

import argparse

import torch
from torch.utils.data import DataLoader
from transformers import AutoConfig, AutoModelForCausalLM, get_scheduler, set_seed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--precision", default="fp32")
parser.add_argument("--pretrained", action="store_true")
parser.add_argument("--epochs", type=int)
parser.add_argument("--model_type", default="llama")
parser.add_argument("--attention", default="sdpa")
parser.add_argument("--lr_scheduler_type", default="cosine")
args = parser.parse_args()
set_seed(42)

sizes = {"vocab_size": 48, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
if args.model_type != "gpt2":
    sizes.update(intermediate_size=32, num_key_value_heads=1)
config = AutoConfig.for_model(
    args.model_type, max_position_embeddings=32, initializer_range=0.1, use_cache=False, **sizes
)
model = AutoModelForCausalLM.from_config(config, attn_implementation=args.attention)
if args.pretrained:
    model.save_pretrained("./base")
    model = AutoModelForCausalLM.from_pretrained(
        "./base", attn_implementation=args.attention, local_files_only=True
    )

examples = []
for i, tokens in enumerate(torch.randint(1, 4, (56, 12)).cumsum(1) % 48):
    mask = torch.arange(12) < 8 + i % 5
    examples.append({"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.where(mask, -100)})
train_dataloader = DataLoader(examples[:48], shuffle=True, batch_size=6)
eval_dataloader = DataLoader(examples[48:], batch_size=4)

groups = [
    {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.1},
    {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0.0},
]
optimizer = torch.optim.AdamW(groups, lr=5e-3)
steps = args.epochs * len(train_dataloader)
lr_scheduler = get_scheduler(args.lr_scheduler_type, optimizer, num_warmup_steps=3, num_training_steps=steps)
half = torch.float16 if args.precision == "fp16" else torch.bfloat16
scaler = torch.amp.GradScaler("cpu", init_scale=1024.0, enabled=args.precision == "fp16")

for epoch in range(args.epochs):
    model.train()
    for batch in train_dataloader:
        with torch.autocast("cpu", half, enabled=args.precision != "fp32"):
            loss = model(**batch).loss
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        lr_scheduler.step()
        optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        eval_loss = torch.stack([model(**batch).loss for batch in eval_dataloader]).mean()
    print(f"epoch {epoch}: loss {loss.item():.5f} eval_loss: {eval_loss.item():.5f}")
model.save_pretrained("./output")
