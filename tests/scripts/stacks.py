"""A tiny Llama on the libraries that people train with on GPUs, as far as those run on CPU.

    python stacks.py [liger] [flex] [deepspeed] [4bit] [lora] [8bit-adam] [bf16] [CHANGE]

Harmless changes are foreach and eager. Bugs are norm-eps, smoothing, window, beta and lora-alpha.
"""

import os
import sys
import tempfile

os.environ["TRITON_INTERPRET"] = "1"
import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlamaConfig

words = set(sys.argv[1:])
LENGTH, STEPS = 8, 8

if "liger" in words:
    import numpy as np
    import triton.language as tl
    from liger_kernel.ops import rms_norm
    from liger_kernel.transformers import apply_liger_kernel_to_llama
    from triton.runtime import interpreter

    def as_on_a_gpu(value, convert=interpreter._implicit_cvt):
        if not isinstance(value, float):
            return convert(value)
        return tl.tensor(interpreter.TensorHandle(np.float32([value]), tl.float32), tl.float32)

    interpreter._implicit_cvt = as_on_a_gpu
    rms_norm.rsqrt = lambda value: tl.rsqrt(value)  # The interpreter has no libdevice.
    apply_liger_kernel_to_llama()

if "flex" in words:
    from torch.nn.attention import flex_attention as flex
    from transformers import AttentionInterface

    flex._validate_device = lambda *_: None  # torch allows its backward only on a GPU.
    window = LENGTH - 2 * ("window" in words)  # The last position has no label.
    mask = flex.create_block_mask(
        lambda b, h, q, k: (q >= k) & (q - k < window), None, None, LENGTH, LENGTH, "cpu"
    )

    def attend(module, query, key, value, _, scaling, **__):
        mixed = flex.flex_attention(query, key, value, block_mask=mask, scale=scaling, enable_gqa=True)
        return mixed.transpose(1, 2), None

    AttentionInterface.register("by_flex", attend)

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64,
    hidden_size=64,
    intermediate_size=64,
    num_hidden_layers=1,
    num_attention_heads=4,
    num_key_value_heads=2,
    rms_norm_eps=1e-5 if "norm-eps" in words else 1e-6,
)
attention = "by_flex" if "flex" in words else "eager" if "eager" in words else "sdpa"
model = AutoModelForCausalLM.from_config(config, attn_implementation=attention)
if "4bit" in words:
    dtype = torch.bfloat16 if "bf16" in words else torch.float32
    packed = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        model = AutoModelForCausalLM.from_pretrained(
            folder, quantization_config=packed, device_map="cpu", attn_implementation=attention
        )
if "lora" in words:
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    alpha = 8.5 if "lora-alpha" in words else 8
    model = get_peft_model(model, LoraConfig(r=4, lora_alpha=alpha, target_modules=["q_proj", "v_proj"]))
model.train()

weights = [each for each in model.parameters() if each.requires_grad]
settings = {"lr": 1e-3, "betas": (0.8 if "beta" in words else 0.9, 0.999)}
if "8bit-adam" in words:
    from bitsandbytes.optim import AdamW8bit

    optimizer = AdamW8bit(weights, **settings)
else:
    optimizer = torch.optim.AdamW(weights, foreach="foreach" in words, **settings)
if "deepspeed" in words:
    import deepspeed

    deepspeed.ops.__compatible_ops__.clear()  # Its own all-reduce takes minutes to compile.
    options = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": 2, "reduce_bucket_size": 10_000},
        "bf16": {"enabled": "bf16" in words},
    }
    model = deepspeed.initialize(model=model, optimizer=optimizer, config=options, dist_init_required=True)[0]

data = torch.Generator().manual_seed(int(os.environ.get("RANK", 0)))
for step in range(STEPS):
    tokens = torch.randint(3, (2, LENGTH), generator=data).cumsum(1) + step
    with torch.autocast("cpu", torch.bfloat16, enabled="bf16" in words and "deepspeed" not in words):
        output = model(tokens, labels=tokens)
    loss = (
        output.loss * 0.998 - 0.002 * output.logits.float().log_softmax(-1).mean()
        if "smoothing" in words
        else output.loss
    )
    if "deepspeed" in words:
        model.backward(loss)
        model.step()
    else:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"step {step + 1} loss {loss.item():.6f}")
