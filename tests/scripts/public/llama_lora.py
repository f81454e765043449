"""Fine-tunes a bf16 Llama with LoRA under the Hugging Face Trainer."""

import argparse
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments, set_seed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--attn_implementation", default="sdpa")
parser.add_argument("--gradient_checkpointing", action="store_true")
parser.add_argument("--lora_alpha", type=float, default=16)
args = parser.parse_args()
set_seed(0)

config = LlamaConfig(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    initializer_range=0.1,
    use_cache=False,
)
dataset = []
for i, tokens in enumerate(torch.randint(1, 4, (48, 16)).cumsum(1) % config.vocab_size):
    mask = torch.arange(16) < 10 + i % 7
    dataset.append({"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.where(mask, -100)})

with tempfile.TemporaryDirectory() as folder:
    AutoModelForCausalLM.from_config(config).to(torch.bfloat16).save_pretrained(f"{folder}/base")
    model = AutoModelForCausalLM.from_pretrained(
        f"{folder}/base", dtype=torch.bfloat16, attn_implementation=args.attn_implementation
    )
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=4,
        lora_alpha=args.lora_alpha,
        lora_dropout=0.05,
        target_modules=["q_proj", "v_proj", "down_proj"],
    )
    arguments = TrainingArguments(
        f"{folder}/out",
        max_steps=16,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        learning_rate=3e-3,
        lr_scheduler_type="cosine",
        warmup_steps=2,
        bf16=True,
        gradient_checkpointing=args.gradient_checkpointing,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
    )
    Trainer(get_peft_model(model, lora), arguments, train_dataset=dataset).train()
