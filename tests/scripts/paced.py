"""Steps whose length is set by sleeping. The arguments are NAME=VALUE settings."""

import fcntl
import os
import sys
import time

given = dict(word.split("=") for word in sys.argv[1:])
if "lock" in given:
    held = open(given["lock"])  # noqa: SIM115
    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)

import torch  # noqa: E402


def number(name, default=0):
    return float(given.get(name, default))


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return int(number("steps", 10**5))

    def __getitem__(self, index):
        time.sleep(number("load"))
        if "diary" in given:
            with open(given["diary"], "a") as diary:
                diary.write(given["name"])
        return torch.ones(4)


def main(rank=None):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
    if rank is not None or "RANK" in os.environ:
        where = {} if rank is None else {"rank": rank, "world_size": 2}
        torch.distributed.init_process_group("gloo", **where)
        model = torch.nn.parallel.DistributedDataParallel(model)
    kind = given.get("kind", "optimizer")
    optimizers = [torch.optim.SGD([each], 0.01) for each in model.parameters() if kind == "optimizer"]
    forward = torch.compile(model, backend="eager", dynamic=False) if "compile" in given else model
    queue = {"num_workers": int(number("workers")), "prefetch_factor": int(number("prefetch")) or None}
    for step, x in enumerate(torch.utils.data.DataLoader(Slow(), **queue), 1):
        time.sleep(number("first") * (step == 1))
        assert step != number("crash"), "planted"
        time.sleep(number("step") + number("tenth") * (step % 10 == 0) + 0.1 * (step <= number("slow_start")))
        if kind != "batch":
            loss = forward(x.expand(2 if step == number("compile") else 1, 4)).sum()
        if optimizers:
            loss.backward()
        for optimizer in optimizers:
            optimizer.step()


if __name__ == "__main__":
    if "spawn" in given:
        os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": given["spawn"]}
        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    else:
        main()
