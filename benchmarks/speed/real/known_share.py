"""Train a tiny BERT, slowed by a known share. Usage: known_share.py [share] [max_steps] [eager]."""

import os
import sys
import tempfile
import time
from typing import Any

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)


class ExtraWork(TrainerCallback):
    def __init__(self, share: float) -> None:
        self.share = share
        self.matrix = torch.ones(48, 48)
        self.last_end: float | None = None

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        now = time.thread_time()
        if self.last_end is not None:
            deadline = now + self.share * (now - self.last_end)
            while time.thread_time() < deadline:
                torch.mm(self.matrix, self.matrix)
        self.last_end = time.thread_time()


def main() -> None:
    share = float(sys.argv[1]) if len(sys.argv) > 1 else 0.0
    max_steps = int(sys.argv[2]) if len(sys.argv) > 2 else 100_000
    set_seed(0)
    config = BertConfig(
        vocab_size=1000,
        hidden_size=96,
        intermediate_size=384,
        num_hidden_layers=3,
        num_attention_heads=4,
        max_position_embeddings=64,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        classifier_dropout=0.0,
        attn_implementation="eager" if sys.argv[3:4] == ["eager"] else "sdpa",
    )
    rows = [{"input_ids": ids, "labels": int(ids[0]) % 2} for ids in torch.randint(1, 1000, (8192, 64))]
    with tempfile.TemporaryDirectory() as output_dir:
        args = TrainingArguments(
            output_dir=output_dir,
            per_device_train_batch_size=9,
            max_steps=max_steps,
            seed=0,
            use_cpu=True,
            report_to=[],
            save_strategy="no",
            ddp_backend="gloo" if "WORLD_SIZE" in os.environ else None,
        )
        model = BertForSequenceClassification(config)
        Trainer(model, args, train_dataset=rows, callbacks=[ExtraWork(share)]).train()


if __name__ == "__main__":
    main()
