"""A GAN on 16 x 16 images in the style of PyTorch's DCGAN example. Like that one, it picks its own seed."""

import argparse
import random

import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--batchSize", type=int, default=8)
parser.add_argument("--niter", type=int, default=2, help="epochs")
parser.add_argument("--lr", type=float, default=0.0002)
parser.add_argument("--beta1", type=float, default=0.5)
parser.add_argument("--logits", action="store_true", help="fold the sigmoid into the loss")
parser.add_argument("--manualSeed", type=int)
opt = parser.parse_args()
if opt.manualSeed is None:
    opt.manualSeed = random.randint(1, 10000)
print("Random Seed:", opt.manualSeed)
random.seed(opt.manualSeed)
torch.manual_seed(opt.manualSeed)
nz, width = 12, 8


def weights_init(m):
    if isinstance(m, nn.Conv2d | nn.ConvTranspose2d):
        nn.init.normal_(m.weight, 0.0, 0.02)
    elif isinstance(m, nn.BatchNorm2d):
        nn.init.normal_(m.weight, 1.0, 0.02)
        nn.init.zeros_(m.bias)


netG = nn.Sequential(
    nn.ConvTranspose2d(nz, 2 * width, 4, 1, 0, bias=False),
    nn.BatchNorm2d(2 * width),
    nn.ReLU(True),
    nn.ConvTranspose2d(2 * width, width, 4, 2, 1, bias=False),
    nn.BatchNorm2d(width),
    nn.ReLU(True),
    nn.ConvTranspose2d(width, 3, 4, 2, 1, bias=False),
    nn.Tanh(),
).apply(weights_init)
netD = nn.Sequential(
    nn.Conv2d(3, width, 4, 2, 1, bias=False),
    nn.LeakyReLU(0.2, inplace=True),
    nn.Conv2d(width, 2 * width, 4, 2, 1, bias=False),
    nn.BatchNorm2d(2 * width),
    nn.LeakyReLU(0.2, inplace=True),
    nn.Conv2d(2 * width, 1, 4, 1, 0, bias=False),
    nn.Identity() if opt.logits else nn.Sigmoid(),
    nn.Flatten(0),
).apply(weights_init)

images = nn.functional.interpolate(torch.rand(64, 3, 4, 4) * 2 - 1, size=16, mode="bilinear")
dataloader = torch.utils.data.DataLoader(images, batch_size=opt.batchSize, shuffle=True)
criterion = nn.BCEWithLogitsLoss() if opt.logits else nn.BCELoss()
fixed_noise = torch.randn(opt.batchSize, nz, 1, 1)
optimizerD = torch.optim.Adam(netD.parameters(), lr=opt.lr, betas=(opt.beta1, 0.999))
optimizerG = torch.optim.Adam(netG.parameters(), lr=opt.lr, betas=(opt.beta1, 0.999))

for epoch in range(opt.niter):
    for i, real in enumerate(dataloader):
        netD.zero_grad()
        label = torch.full((len(real),), 1, dtype=real.dtype)
        errD_real = criterion(netD(real), label)
        errD_real.backward()
        fake = netG(torch.randn(len(real), nz, 1, 1))
        errD_fake = criterion(netD(fake.detach()), label.fill_(0))
        errD_fake.backward()
        optimizerD.step()

        netG.zero_grad()
        errG = criterion(netD(fake), label.fill_(1))
        errG.backward()
        optimizerG.step()
        print(f"[{epoch}][{i}] Loss_D: {(errD_real + errD_fake).item()} Loss_G: {errG.item()}")
    print(f"samples' spread: {netG(fixed_noise).detach().std().item():.4f}")
