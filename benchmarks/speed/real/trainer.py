"""Train a tiny Llama under the Trainer. Words: checkpointing, callback, adafactor, topk."""

import difflib
import sys
import tempfile
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments, set_seed

WORDS = set(sys.argv[1:])


class RankTrainer(Trainer):
    def compute_loss(self, model: Any, inputs: dict, return_outputs: bool = False, **kwargs: Any) -> Any:
        loss, outputs = super().compute_loss(model, inputs, return_outputs=True, **kwargs)
        if "topk" in WORDS:
            best = outputs.logits.detach()[:, :-1].argsort(dim=-1, descending=True)[..., :5]
            self.top5 = (best == inputs["labels"][:, 1:, None]).any(-1).float().mean()
        return (loss, outputs) if return_outputs else loss


class ConfigWatcher(TrainerCallback):
    def __init__(self) -> None:
        self.seen = ""

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        now = args.to_json_string() + kwargs["model"].config.to_json_string() + str(kwargs["model"])
        if self.seen and difflib.SequenceMatcher(None, self.seen, now).ratio() < 1:
            print(f"settings changed at step {state.global_step}")
        self.seen = now


def main() -> None:
    set_seed(0)
    config = LlamaConfig(
        vocab_size=1024,
        hidden_size=64,
        intermediate_size=192,
        num_hidden_layers=4,
        num_attention_heads=4,
        max_position_embeddings=64,
        use_cache=False,
    )
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(3, 1024, (8000, 48))]
    with tempfile.TemporaryDirectory() as output_dir:
        args = TrainingArguments(
            output_dir=output_dir,
            per_device_train_batch_size=4,
            max_steps=20_000,
            logging_steps=100,
            optim="adafactor" if "adafactor" in WORDS else "adamw_torch_fused",
            gradient_checkpointing="checkpointing" in WORDS,
            use_cpu=True,
            report_to=[],
            save_strategy="no",
        )
        callbacks = [ConfigWatcher()] if "callback" in WORDS else []
        RankTrainer(LlamaForCausalLM(config), args, train_dataset=rows, callbacks=callbacks).train()


if __name__ == "__main__":
    main()
