"""Pretrains a Hugging Face Mixtral, with its load-balancing loss, in a loop of its own."""

import argparse

import torch
from transformers import AutoModelForCausalLM, MixtralConfig, get_scheduler, set_seed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--experts_implementation", choices=["eager", "batched_mm", "grouped_mm"])
parser.add_argument("--router_aux_loss_coef", type=float, default=0.02)
parser.add_argument("--bf16", action="store_true", help="compute under autocast")
parser.add_argument("--max_train_steps", type=int, default=16)
args = parser.parse_args()
set_seed(0)

config = MixtralConfig(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    num_local_experts=4,
    num_experts_per_tok=2,
    output_router_logits=True,
    router_aux_loss_coef=args.router_aux_loss_coef,
    use_cache=False,
)
model = AutoModelForCausalLM.from_config(config, experts_implementation=args.experts_implementation).train()
tokens = torch.randint(1, 4, (4 * args.max_train_steps, 16)).cumsum(1) % config.vocab_size
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.1)
scheduler = get_scheduler("linear", optimizer, num_warmup_steps=2, num_training_steps=args.max_train_steps)

for step, batch in enumerate(torch.utils.data.DataLoader(tokens, batch_size=4, shuffle=True)):
    with torch.autocast("cpu", torch.bfloat16, enabled=args.bf16):
        outputs = model(input_ids=batch, labels=batch)
    outputs.loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {outputs.loss.item()}, balance {outputs.aux_loss.item():.4f}")
