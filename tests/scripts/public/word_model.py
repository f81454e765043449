"""An LSTM language model in the style of PyTorch's word_language_model example."""

import argparse

import torch
from torch import nn
from torch.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=5)
parser.add_argument("--clip", type=float, default=0.25)
parser.add_argument("--dropout", type=float, default=0.2)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--batch_size", type=int, default=6)
parser.add_argument("--bptt", type=int, default=10)
parser.add_argument("--decoder_chunks", type=int, default=1, help="decode the sequence in this many pieces")
parser.add_argument("--seed", type=int, default=1111)
args = parser.parse_args()
torch.manual_seed(args.seed)
ntokens, nhid, nlayers = 50, 24, 2


class RNNModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop, self.encoder = nn.Dropout(args.dropout), nn.Embedding(ntokens, nhid)
        self.rnn, self.decoder = nn.LSTM(nhid, nhid, nlayers, dropout=args.dropout), nn.Linear(nhid, ntokens)
        nn.init.uniform_(self.encoder.weight, -0.1, 0.1)
        nn.init.uniform_(self.decoder.weight, -0.1, 0.1)
        nn.init.zeros_(self.decoder.bias)

    def forward(self, words, hidden):
        output, hidden = self.rnn(self.drop(self.encoder(words)), hidden)
        decoded = torch.cat([self.decoder(piece) for piece in self.drop(output).chunk(args.decoder_chunks)])
        return F.log_softmax(decoded.view(-1, ntokens), dim=1), hidden

    def init_hidden(self):
        weight = next(self.parameters())
        return tuple(weight.new_zeros(nlayers, args.batch_size, nhid) for _ in range(2))


def batchify(data):
    return data[: len(data) // args.batch_size * args.batch_size].view(args.batch_size, -1).t().contiguous()


def batches(source):
    for i in range(0, len(source) - 1, args.bptt):
        length = min(args.bptt, len(source) - 1 - i)
        yield source[i : i + length], source[i + 1 : i + 1 + length].view(-1)


@torch.no_grad()
def evaluate(source):
    model.eval()
    total, hidden = 0.0, model.init_hidden()
    for data, targets in batches(source):
        output, hidden = model(data, hidden)
        total += len(data) * criterion(output, targets).item()
    return total / (len(source) - 1)


def train(epoch):
    model.train()
    hidden = model.init_hidden()
    for batch, (data, targets) in enumerate(batches(train_data)):
        model.zero_grad()
        output, hidden = model(data, tuple(h.detach() for h in hidden))
        loss = criterion(output, targets)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), args.clip)
        for p in model.parameters():
            p.data.add_(p.grad, alpha=-lr)
        print(f"| epoch {epoch} | batch {batch} | lr {lr:.2f} | loss {loss.item()}")


corpus = torch.multinomial(1 / torch.arange(1, ntokens + 1), 680, replacement=True)
train_data, val_data = batchify(corpus[:530]), batchify(corpus[530:])
model, criterion = RNNModel(), nn.NLLLoss()
lr, best_val_loss = args.lr, None
for epoch in range(1, args.epochs + 1):
    train(epoch)
    val_loss = evaluate(val_data)
    print(f"| end of epoch {epoch} | valid loss {val_loss}")
    if best_val_loss is None or val_loss < best_val_loss:
        best_val_loss = val_loss
    else:
        lr /= 4.0
