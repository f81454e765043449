"""Train a BiLSTM tagger on made-up sentences. Words: accuracy, lookup, debug, hook."""

import logging
import pprint
import random
import sys

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

WORDS = set(sys.argv[1:])
VOCAB = [f"w{i}" for i in range(2000)]
INDEX = {word: i for i, word in enumerate(VOCAB)}
TAGS = 17
log = logging.getLogger("tagger")


def collate(rows: list[list[str]]) -> tuple[torch.Tensor, torch.Tensor]:
    encode = VOCAB.index if "lookup" in WORDS else INDEX.get
    ids = [torch.tensor([encode(word) for word in row]) for row in rows]
    tags = pad_sequence([row % TAGS for row in ids], batch_first=True, padding_value=-100)
    return pad_sequence(ids, batch_first=True), tags


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(len(VOCAB), 64)
        self.lstm = nn.LSTM(64, 96, num_layers=2, bidirectional=True, batch_first=True)
        self.out = nn.Linear(192, TAGS)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        hidden, _ = self.lstm(self.embed(tokens))
        if "hook" in WORDS:
            hidden.register_hook(clip_outliers)
        return self.out(hidden)


def clip_outliers(grad: torch.Tensor) -> torch.Tensor:
    tails = {q: torch.quantile(grad, q) for q in (0.001, 0.01, 0.99, 0.999)}
    low, high = (tails[0.001] + tails[0.01]) / 2, (tails[0.99] + tails[0.999]) / 2
    return grad.clamp(low, high)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    random.seed(0)
    torch.manual_seed(0)
    sentences = [random.choices(VOCAB, k=random.randint(30, 40)) for _ in range(8000)]
    loader = DataLoader(sentences, batch_size=16, shuffle=True, collate_fn=collate)
    model = Tagger()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=40 * len(loader))
    criterion = nn.CrossEntropyLoss()
    correct = total = 0
    confusion = [[0] * TAGS for _ in range(TAGS)]
    for epoch in range(40):
        for step, (tokens, tags) in enumerate(loader):
            optimizer.zero_grad()
            scores = model(tokens)
            loss = criterion(scores.flatten(0, 1), tags.flatten())
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            scheduler.step()
            if "accuracy" in WORDS:
                predicted = scores.argmax(-1)
                for i in range(tags.size(0)):
                    for j in range(tags.size(1)):
                        if tags[i, j].item() != -100:
                            correct += predicted[i, j].item() == tags[i, j].item()
                            confusion[tags[i, j].item()][predicted[i, j].item()] += 1
                            total += 1
            if "debug" in WORDS:
                log.debug(f"vocabulary: {pprint.pformat(INDEX)}")
            if step % 50 == 0:
                log.info("epoch %d step %d loss %.3f (%d/%d right)", epoch, step, loss.item(), correct, total)


if __name__ == "__main__":
    main()
