"""Small logs of our own in each text format. All have the losses of LOSSES at steps 1, 2, 3 and so on."""

# ruff: noqa: E501

LOSSES = [f"{6 - step / 7:.4f}" for step in range(1, 9)]
LINES = {
    "dllogger": "DLL 2026-01-02 03:04:{s:02}.250000 - Training Epoch: 0 Training Iteration: {s}  step_loss : {x}  lr : 0.1 ",
    "dllogger-json": 'DLLL {{"timestamp": "{s}.5", "type": "LOG", "step": [0, {s}], "data": {{"loss": {x}}}}}',
    "dllogger-bars": "Model | epoch 0 | step {s} |avg loss {x} |tokens/s 100.000 |walltime {s}.000 |",
    "mlperf": ':::MLLOG {{"time_ms": {s}000, "key": "train_loss", "value": {x}, "metadata": {{"step_num": {s}}}}}',
    "megatron": " [2026-01-02 03:04:{s:02}] iteration {s:8}/  100 | elapsed time per iteration (s): 1.00 | lm loss: {x}E+00 |",
    "torchtitan": "[rank0]:\x1b[31mstep: {s:2}  \x1b[38;2;1;2;3mloss: {x}  memory: 1.50GiB(2.00%)  tps: 10,500  mfu: N/A",
    "hf-output": " 10%|#  | {s}/80 [00:01<00:09]\r{{'loss': '{x}', 'grad_norm': nan, 'step': {s}, 'epoch': 0.{s}}}",
    "nanogpt": "iter {s}: loss {x}, time 1000.00ms, mfu -100.00%",
    "modded-nanogpt": "step:{s}/80 train_loss:{x} train_time:{s}000ms step_avg:nanms",
    "llmc": "s:{s} trl:{x} lr:0.000100 norm:1.50",
    "llmc-output": "step {s:4}/80 | loss {x} (+nanz)| norm 1.5 (+nanz)| lr 1.00e-04 | 1000.00 ms | 40.0% bf16 MFU | 900 tok/s",
    "imagenet-example": "Epoch: [0][{s}/80]\tTime 1.000 (1.100)\tSpeed 90.000 (80.000)\tLoss {x} (7.0000)\tPrec@1 1.000 (2.000)",
    "metric-logger": "Epoch: [0]  [{s:2}/80]  eta: 0:01:10  img/s: 90.5  loss: {x} (7.0000)  time: 1.0000  data: 0.1000",
    "timm": "Train: 0 [{s:4}/80 (  1%)]  Loss: {x} (7.00)  Time: 1.000s,   90.00/s  (1.100s,   80.00/s)  LR: 1.000e-04",
    "openmmlab": "12/31 23:59:{s:02} - mmengine - INFO - Iter(train) [{s:3}/80]  lr: 1.0e-02  eta: 1 day, 0:00:01  time: 1.0000  loss: {x}",
    "json-lines": '{{"Step": {s}, "train": {{"Loss": {x}}}, "step_time": 1}}',
    "torchtitan-losses": "{s} {x}",
    "csv": "{s},{x},1000",
}  # fmt: skip


def sample(name, losses=LOSSES, steps=None):
    lines = [
        LINES[name].format(s=step, x=loss) for step, loss in zip(steps or range(1, 999), losses, strict=False)
    ]
    return "step,loss,step_time_ms\n" * (name == "csv") + "".join(line + "\n" for line in lines)


def written(folder, content, name="a.log"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name
