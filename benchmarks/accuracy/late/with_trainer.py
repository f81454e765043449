"""A tiny Llama in Hugging Face's Trainer, alone or under torchrun: `python with_trainer.py [WORD ...]`."""

import math
import os
import sys
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
    set_seed,
)

WORDS = """
    long resume ddp no-dropout frozen-embeddings
    small-micro-batches workers log-often checkpoint-rarely validation-batch fused
    linear-decay rate-floor whole-cosine-cycle moments-cleared shuffled-once unfrozen-early
    dropout-in-validation validation-on-training-data drop-last perplexity-in-base-2 one-epoch-short
"""
if unknown := set(sys.argv[1:]) - set(WORDS.split()):
    sys.exit(f"unknown words: {' '.join(sorted(unknown))}")


def on(word: str) -> bool:
    return word in sys.argv[1:]


RANKS = int(os.environ.get("WORLD_SIZE", 1))
SCALE = 20 if on("long") else 1
EPOCHS, STEPS_PER_EPOCH, WARM_UP = 4, 30 * SCALE, 16 * SCALE
BATCH, MICRO_BATCH = 16, (4 if on("small-micro-batches") else 8) // RANKS
SAMPLES = BATCH * (STEPS_PER_EPOCH - 1) + 8  # An epoch ends with a short window.
VOCABULARY, LENGTH, SEED = 32, 12, 7


def sequences(size: int, seed: int) -> list[dict[str, Tensor]]:
    """Walks that go up by 1, 2 or 3 from each token to the next."""
    generator = torch.Generator().manual_seed(seed)
    starts = torch.randint(VOCABULARY, (size, 1), generator=generator)
    tokens = (starts + torch.randint(1, 4, (size, LENGTH), generator=generator).cumsum(1)) % VOCABULARY
    return [{"input_ids": row, "labels": row} for row in tokens]


class Recipe(TrainerCallback):
    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        epoch = state.global_step // STEPS_PER_EPOCH
        if on("frozen-embeddings"):
            kwargs["model"].get_input_embeddings().requires_grad_(epoch >= (1 if on("unfrozen-early") else 2))
        if on("moments-cleared"):
            kwargs["optimizer"].state.clear()

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if on("one-epoch-short") and state.epoch >= EPOCHS - 1:
            control.should_training_stop = True

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        perplexity = (2 if on("perplexity-in-base-2") else math.e) ** kwargs["metrics"]["eval_loss"]
        if state.is_world_process_zero:
            print(f"epoch {state.epoch:.0f} val_perplexity {perplexity:.5f}")


class WalkTrainer(Trainer):
    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        if on("shuffled-once"):  # The order that the Trainer's own sampler has in the first epoch.
            return torch.randperm(SAMPLES, generator=torch.Generator().manual_seed(SEED)).tolist()
        return super()._get_train_sampler(*args, **kwargs)

    def prediction_step(self, model: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if on("dropout-in-validation"):
            model.train()
        return super().prediction_step(model, *args, **kwargs)


def schedule() -> tuple[str, dict[str, float]]:
    if on("linear-decay"):
        return "linear", {}
    if on("rate-floor"):
        return "cosine_with_min_lr", {"min_lr_rate": 0.1}
    return "cosine", {"num_cycles": 1.0 if on("whole-cosine-cycle") else 0.5}


def main() -> None:
    set_seed(SEED)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=LENGTH,
        attention_dropout=0.0 if on("no-dropout") else 0.1,
        use_cache=False,
    )
    schedule_type, schedule_options = schedule()
    arguments = TrainingArguments(
        output_dir="out",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=MICRO_BATCH,
        gradient_accumulation_steps=BATCH // (MICRO_BATCH * RANKS),
        optim="adamw_torch_fused" if on("fused") else "adamw_torch",
        learning_rate=3e-3,
        weight_decay=0.05,
        max_grad_norm=0.8,
        warmup_steps=WARM_UP,
        lr_scheduler_type=schedule_type,
        lr_scheduler_kwargs=schedule_options,
        eval_strategy="epoch",
        per_device_eval_batch_size=24 if on("validation-batch") else 16,
        # Never between epochs: the Trainer would save the random state before validation draws from it.
        save_steps=(40 if on("checkpoint-rarely") else 25) * SCALE,
        logging_steps=1 if on("log-often") else 5,
        dataloader_num_workers=2 if on("workers") else 0,
        dataloader_drop_last=on("drop-last"),
        dataloader_pin_memory=False,
        ddp_backend="gloo" if RANKS > 1 else None,
        ddp_find_unused_parameters=on("frozen-embeddings"),
        seed=SEED,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
    )
    train = sequences(SAMPLES, seed=1)
    trainer = WalkTrainer(
        model=LlamaForCausalLM(config),
        args=arguments,
        train_dataset=train,
        eval_dataset=train[:64] if on("validation-on-training-data") else sequences(64, seed=2),
        callbacks=[Recipe()],
    )
    trainer.train(resume_from_checkpoint=on("resume"))
    if trainer.is_world_process_zero():
        torch.save(trainer.model.state_dict(), "out/final.pt")
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main()
