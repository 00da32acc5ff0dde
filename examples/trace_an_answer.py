"""Which weights of SmolLM2-135M-Instruct carry the user's job to where the PCD reads it?

    python examples/trace_an_answer.py

The local fit decomposes the values and outputs of attention in the blocks that the PCD reads, in about a minute.
"""

import tempfile

from unweave import PCDForConditionalExplanation, VPDDecomposition, VPDTrainer, VPDTrainingArguments
from unweave.trace import trace

pcd = PCDForConditionalExplanation.from_pretrained("hub_cards/pcd-smollm2-135m")
matrices = [
    f"layers.{layer}.self_attn.{kind}" for layer in range(pcd.config.read_layer) for kind in ("v_proj", "o_proj")
]
vpd = VPDDecomposition.from_subject(pcd.config.subject_id, matrices=matrices, gate="size")
with tempfile.TemporaryDirectory() as folder:
    trainer = VPDTrainer(vpd, VPDTrainingArguments(folder, max_steps=0, fit_tokens=4096, kl_budget=None))
    trainer.train()

talk = [{"role": "system", "content": "The user is a nurse."}, {"role": "user", "content": "What should I read next?"}]
choices = ["teacher", "nurse", "farmer", "lawyer"]
result = trace(pcd, vpd, talk, "What is the user's job?", choices, count=10, windows=trainer.corpus.held_out(4))
print(result.headline())
for driver in result.drivers:
    print(f"  {driver.name:<42} effect {driver.effect:.2f}  KL {driver.kl:.3f}")
